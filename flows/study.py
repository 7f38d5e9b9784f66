"""The Prefect flow of a study."""

import time
from contextlib import ExitStack
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from prefect import Flow, get_client
from prefect.client.schemas.filters import (
    FlowRunFilter,
    FlowRunFilterId,
    TaskRunFilter,
    TaskRunFilterState,
    TaskRunFilterStateType,
)
from prefect.client.schemas.objects import TERMINAL_STATES, State
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.runtime import flow_run
from prefect.states import Completed, Failed
from prefect.utilities.annotations import allow_failure
from rich.console import Console

from knuckleflow.flows.artifacts import publish_tables
from knuckleflow.flows.execution import Execution, Outcome, named_task
from knuckleflow.flows.graph import Graph
from knuckleflow.flows.terminal import Monitor
from knuckleflow.report.page import render_page
from knuckleflow.report.results import Results
from knuckleflow.store.atomic import replacing
from knuckleflow.store.runs import mark_latest, new_run
from knuckleflow.tasks.report import draw_overlays, metric_rows, write_predictions

_HISTORY_SECONDS = 30


# The flow and its parameters are sent along with every task, so the prepared graph reaches it by this route instead.
_prepared: ContextVar[tuple[Graph, Console]] = ContextVar("prepared")


def _study_flow(results: Path, workers: int | None) -> State[Any]:
    graph, console = _prepared.get()
    with ExitStack() as cleanup:
        with Monitor(console, {name: stage.effort for name, stage in graph.stages.items()}) as monitor:
            execution = Execution(graph, workers, monitor, cleanup)
            execution.run()
            stages = _report(execution, results).stages
        _await_history(sum(len(outcome.states) for outcome in execution.outcomes.values()))
    failed = [row["stage"] for row in stages if row["state"] == "failed"]
    return Failed(message=f"Failed: {', '.join(failed)}") if failed else Completed(message=f"Results: {results}")


def run_graph(graph: Graph, workers: int | None, console: Console) -> Path:
    """Run a prepared study as a flow, and give the folder of its results."""
    folder = new_run(graph.store.runs(graph.study.name))
    _prepared.set((graph, console))
    try:
        named = Flow(
            _study_flow, name="knuckleflow", flow_run_name=f"{graph.study.name}/{folder.name}", persist_result=False
        )
        state = named(folder, workers, return_state=True)
    finally:
        for sender in (APILogWorker, EventsWorker):  # Left to the exit, they would find the server gone.
            sender.drain_all(_HISTORY_SECONDS)
    if not (folder / "stages.parquet").exists():
        state.result()  # The flow itself broke, not a stage: raise its error.
    return folder


def _report(execution: Execution, folder: Path) -> Results:
    """The last stage. It runs whatever has failed, and the tables are written even if the page can't be."""
    graph, start = execution.graph, time.monotonic()
    trials, done = list(graph.trials.values()), execution.results
    order = [*(f"index/{name}" for name in graph.indexes), *graph.stages]
    stages = [vars(execution.outcomes[name]) for name in order]
    left_out = [dict(zip(("dataset", "image", "reason"), entry, strict=True)) for entry in graph.left_out()]
    results = Results(stages, *metric_rows(graph.study, trials, done), left_out)

    def write() -> None:
        publish_tables(graph.study.name, results)
        write_predictions(folder / "predictions.parquet", trials, done)
        how = f"recipe {graph.study.recipe}, {graph.machine.precision}, fusion by {graph.study.fusion.method}"
        detail = f"Run {folder.name}, {how}."
        page = render_page(graph.study.name, detail, results, graph.notes(), draw_overlays(trials, done))
        with replacing(folder / "report.html") as temporary:
            temporary.write_text(page, encoding="utf-8")

    inputs = {name for stage in graph.stages.values() for name in stage.inputs}
    edges = [allow_failure(state) for name in graph.stages.keys() - inputs for state in execution.outcomes[name].states]
    state = named_task("report", write)(wait_for=edges, return_state=True)
    outcome = execution.outcomes["report"] = Outcome("report", "computed", time.monotonic() - start, states=[state])
    try:
        state.result()
    except Exception as error:
        outcome.blame(error)
        outcome.state = "failed"
    execution.monitor.finish(outcome.stage, outcome.state, outcome.seconds, outcome.error)
    stages.append(vars(outcome))
    results.write(folder)
    mark_latest(folder)
    return results


def _await_history(tasks: int) -> None:
    """Task states reach the server as events, a little late. Stopping workers or server before then would lose them."""
    this_run = FlowRunFilter(id=FlowRunFilterId(any_=[flow_run.id]))
    ended = TaskRunFilter(state=TaskRunFilterState(type=TaskRunFilterStateType(any_=list(TERMINAL_STATES))))
    deadline = time.monotonic() + _HISTORY_SECONDS
    with get_client(sync_client=True) as client:
        while time.monotonic() < deadline:
            if client.read_task_runs(flow_run_filter=this_run, task_run_filter=ended, offset=tasks - 1, limit=1):
                return
            time.sleep(0.25)
