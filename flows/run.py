"""The functions behind `knuckleflow run` and `knuckleflow demo`."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast
from uuid import UUID

from knuckleflow.flows.preflight import Prepared, prepare
from knuckleflow.flows.request import DEFAULT_STORE, Request
from knuckleflow.flows.terminal import new_console, show_left_out, show_results
from knuckleflow.report.results import Results
from knuckleflow.store.runs import LATEST, Run, read_runs


def _as_flow(prepared: Prepared) -> Run:
    # Imported late: Prefect takes seconds to load, and bad input shouldn't wait for it.
    from prefect import get_client
    from prefect.events.worker import EventsWorker
    from prefect.flow_engine import run_flow
    from prefect.logging.handlers import APILogWorker
    from prefect.states import Pending

    from knuckleflow.flows.deploy import on_demand
    from knuckleflow.flows.states import HISTORY_SECONDS, RunCancelled, close_stale_runs
    from knuckleflow.flows.study import already_prepared, flow
    from knuckleflow.infra.server import prefect_server, ui_address

    store, parameters = prepared.graph.store, prepared.request.parameters()
    with prefect_server(store.prefect_home), get_client(sync_client=True) as client:
        print(f"Prefect UI: {ui_address()}", flush=True)
        deployment = cast(UUID, on_demand(store).apply())
        flow_run = client.create_flow_run_from_deployment(deployment, parameters=parameters, state=Pending())
        token, error = already_prepared.set(prepared), None
        try:
            run_flow(flow, flow_run, parameters, return_type="state").result()  # type: ignore[union-attr]
        except Exception as raised:
            error = raised
        finally:
            already_prepared.reset(token)
            close_stale_runs(store)  # Prefect refuses a final state from a flow that was cancelled at its very end.
            for sender in (APILogWorker, EventsWorker):  # Left to the exit, they would find the server gone.
                sender.drain_all(HISTORY_SECONDS)
    for run in read_runs(store.runs(prepared.graph.study.name)):
        if run.record.flow_run == str(flow_run.id):
            if "changes.parquet" in run.record.files:  # With its tables written, it stands even if its server has gone.
                return run
            error = RunCancelled(run.record.error) if run.state == "cancelled" else error
    raise error or RuntimeError("the flow ended without results")


def run(
    study: str | Path,
    store: str | Path = DEFAULT_STORE,
    *,
    recipe: str | None = None,
    cluster: str | None = None,
    workers: int | None = None,
    only: Sequence[str] = (),
    force: Sequence[str] = (),
    failed: bool = False,
) -> Results:
    """Run a study, computing only what the store lacks, and show its progress and tables.

    Bad input raises `InputError` before any work. A stage that fails doesn't raise: it is in `Results.missing`.
    Workers are spawned, so a script must call this under `if __name__ == "__main__":`.
    """
    console = new_console()
    request = Request.of(study, store, only, force, recipe=recipe, cluster=cluster, workers=workers, failed=failed)
    with console.status("Looking at the files"):
        prepared = prepare(request)
    if failed and not (only or force) and prepared.history.undone() == []:
        console.print(f"Nothing failed in the last run, {prepared.history.runs[0].name}.")
        return Results.read(prepared.history.runs[0].folder)
    show_left_out(console, prepared.graph.left_out(), prepared.graph.notes())
    folder = _as_flow(prepared).folder
    results = Results.read(folder)
    show_results(console, results, folder.with_name(LATEST))
    if results.missing:
        console.print(f"Run what is missing: {request.command('--failed')}", soft_wrap=True)
    return results


def demo(folder: str | Path = "knuckleflow-demo", *, recipe: str | None = None, workers: int | None = None) -> Results:
    """Draw two sets of hands and a study into a folder, unless they are there, and run it with a store inside."""
    from knuckleflow.demo.study import write_demo

    return run(write_demo(Path(folder)), Path(folder) / "store", recipe=recipe, workers=workers)
