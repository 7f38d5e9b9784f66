"""The Prefect flow of a study."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from prefect import Flow, get_client
from prefect.client.schemas.objects import FlowRun, State
from prefect.context import FlowRunContext
from prefect.logging import get_run_logger
from prefect_dask.client import PrefectDaskClient
from pydantic import PositiveInt

from knuckleflow.errors import InputError
from knuckleflow.flows.artifacts import best_effort
from knuckleflow.flows.execution import Execution
from knuckleflow.flows.graph import Graph
from knuckleflow.flows.journal import Journal, within
from knuckleflow.flows.preflight import Prepared, machine_for, prepare
from knuckleflow.flows.reporting import report
from knuckleflow.flows.request import Request
from knuckleflow.flows.states import FLOW, RunCancelled, await_history, close_stale_runs, flow_state
from knuckleflow.flows.terminal import Monitor, new_console
from knuckleflow.infra.cluster import admitted, local_cluster, outside_cluster
from knuckleflow.infra.server import server_settings
from knuckleflow.infra.version import code_version
from knuckleflow.infra.workers import Expected
from knuckleflow.store.root import Store
from knuckleflow.store.runs import Record, Run, recording
from knuckleflow.study.loading import load_study

# `run` has read the study before any server starts. Parameters travel with every task, so that comes by this route.
already_prepared: ContextVar[Prepared | None] = ContextVar("prepared", default=None)


def _study_name(request: Request, store: Store) -> str:
    """A night whose study file can't be read is still recorded, with that file's earlier runs."""
    with suppress(InputError):
        return load_study(Path(request.study), request.recipe).name
    earlier = (run.folder.parent.name for run in store.all_runs() if run.record.request.get("study") == request.study)
    return next(earlier, Path(request.study).stem.strip(".") or "study")


def _continued(prepared: Prepared, flow_run: FlowRun) -> str | None:
    """The night that a Retry or a narrowed rerun sets out to finish. It is compared with what that night was."""
    runs, request = prepared.history.runs, prepared.request
    earlier = [run for run in runs if run.record.flow_run == str(flow_run.id)]
    if not earlier and (request.failed or request.only):
        earlier = [run for run in runs[:1] if request.failed or run.state != "completed"]
    return earlier[0].night if earlier else None


@contextmanager
def _cluster(prepared: Prepared, say: Callable[[str], None]) -> Iterator[tuple[Graph, Callable[[], PrefectDaskClient]]]:
    """Gives the graph for the workers' hardware, and a way to reach them."""
    graph, settings = prepared.graph, prepared.graph.study.cluster
    with ExitStack() as cleanup:
        if settings.local:
            yield graph, lambda: cleanup.enter_context(local_cluster(settings.workers, graph.machine.gpus))
            return
        client = cleanup.enter_context(outside_cluster(settings))
        expected = Expected(code_version(), graph.store.root, graph.sample_files(), server_settings())
        precision, gpus = cleanup.enter_context(admitted(client, expected, settings.wait, say))
        machine = machine_for(graph.study, prepared.request, precision, int(gpus))
        yield (
            graph if machine == graph.machine else Graph(graph.study, graph.store, graph.indexes, machine),
            lambda: client,
        )


def _carry_out(prepared: Prepared, run: Run, journal: Journal, flow_run: FlowRun) -> None:
    record, study = run.record, prepared.graph.study
    record.study, record.continues = (
        study.model_dump(mode="json", by_alias=True, exclude={"cluster"}),
        _continued(prepared, flow_run),
    )
    record.inputs = prepared.graph.input_digests()
    record.uses = within(prepared.graph.store, (given.path for given in prepared.graph.given.values()))
    # A Retry keeps the first attempt's start, so what that attempt has forced is not forced again.
    started = int((flow_run.start_time or record.started).timestamp() * 1e9)
    efforts = {name: stage.effort for name, stage in prepared.graph.stages.items()}
    with Monitor(new_console(), efforts) as monitor:

        def say(text: str) -> None:
            monitor.say(text)
            get_run_logger().warning("%s", text)

        with _cluster(prepared, say) as (graph, connect):
            record.precision = graph.machine.precision
            run.save()
            execution = Execution(replace(prepared, graph=graph), started, run.folder, journal, monitor, connect)
            execution.run()
            results = report(
                execution, prepared.history.baselines(study.baseline, prepared.request.study, study.recipe, run.night)
            )
            failures = [f"{row['stage']}: {row['error']}" for row in results.stages if row["state"] == "failed"]
            record.state = "failed" if failures else "partial" if results.skipped else "completed"
            record.error = "\n".join(failures) or None
            run.mark_latest()
            await_history(execution.task_runs)


def _study_flow(
    study: str,
    store: str,
    recipe: Literal["full", "light", "smoke"] | None = None,
    cluster: str | None = None,
    workers: PositiveInt | None = None,
    only: list[str] = [],  # noqa: B006  (The UI's form shows the default, and nothing changes it.)
    force: list[str] = [],  # noqa: B006
    failed: bool = False,
) -> State[Any]:
    """Run a study, computing only what the store lacks.

    Args:
        study: The path of the study file. It is read afresh, and so are its folders.
        store: The path of the store.
        recipe: In place of the study's own.
        cluster: The address of a running Dask scheduler.
        workers: How many workers to start.
        only: Run only the stages that match these globs, and whatever they lack upstream.
        force: Compute the stages that match these globs again.
        failed: Run only what failed or was blocked last time.
    """
    request = Request.of(study, store, only, force, recipe=recipe, cluster=cluster, workers=workers, failed=failed)
    context, prepared, journal = FlowRunContext.get(), already_prepared.get(), Journal()
    assert context and context.flow_run
    flow_run, opened = context.flow_run, Store.open(Path(store))
    name = prepared.graph.study.name if prepared else _study_name(request, opened)
    record = Record(
        request=request.parameters(), flow_run=str(flow_run.id), attempt=flow_run.run_count, code=code_version()
    )
    try:
        with recording(opened.runs(name), record, journal.save) as run:
            with best_effort(), get_client(sync_client=True) as client:
                client.update_flow_run(flow_run.id, name=f"{name}/{run.name}")
            close_stale_runs(opened)
            try:
                _carry_out(prepared or prepare(request), run, journal, flow_run)
            except RunCancelled as error:
                record.state, record.error = "cancelled", str(error)
    finally:
        close_stale_runs(opened, ending=str(flow_run.id))
    return flow_state(run)


# Prefect sends the flow along with every task. With a name of its own, the function goes by reference.
flow = Flow(_study_flow, name=FLOW, persist_result=False)
