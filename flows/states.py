"""Keeping Prefect's states true to the store's records, when the process that should have set them can't."""

import logging
import time
from collections.abc import Collection, Iterator
from typing import Any
from uuid import UUID

from prefect import get_client, runtime
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowFilter, FlowRunFilter, TaskRunFilter
from prefect.client.schemas.objects import TERMINAL_STATES, State
from prefect.states import Cancelled, Completed, Crashed, Failed

from knuckleflow.flows.artifacts import best_effort
from knuckleflow.store.root import Store
from knuckleflow.store.runs import Run

FLOW = "knuckleflow"
HISTORY_SECONDS = 30
logger = logging.getLogger(__name__)
_PAGE, _ASK_SECONDS = 200, 5
_UNDER_WAY = {"type": {"any_": ["PENDING", "SCHEDULED", "RUNNING", "CANCELLING"]}}
_GONE = "Its process ended without a word."


class RunCancelled(InterruptedError):
    """Someone chose Cancel in the UI."""


class Cancellation:
    """Prefect can stop only a process that it started, so a flow that `run` started must ask."""

    def __init__(self) -> None:
        self._asked = time.monotonic()

    def check(self) -> None:
        """Raise `RunCancelled` if this flow run is. It asks every few seconds."""
        if time.monotonic() - self._asked < _ASK_SECONDS:
            return
        state = None
        with best_effort(), get_client(sync_client=True) as client:
            state = client.read_flow_run(runtime.flow_run.id).state
        self._asked = time.monotonic()
        if state and (state.is_cancelling() or state.is_cancelled()):
            raise RunCancelled("the run was cancelled in the Prefect UI")


def flow_state(run: Run) -> State[Any]:
    """The state of the flow of a run that is over."""
    if run.state == "cancelled":
        return Cancelled(message=run.record.error)
    if run.state == "interrupted":
        return Crashed(message=_GONE)
    return Failed(message=run.record.error) if run.state == "failed" else Completed(message=f"Results: {run.folder}")


def end_task(task_run: UUID, state: State[Any]) -> bool:
    """End a task run for a process that is gone. Gives whether the server took it."""
    with best_effort(), get_client(sync_client=True) as client:
        client.set_task_run_state(task_run, state, force=True)
        return True
    return False


def _open_tasks(client: SyncPrefectClient) -> Iterator[Any]:
    ours, unended = FlowFilter(name={"any_": [FLOW]}), TaskRunFilter(state=_UNDER_WAY)  # type: ignore[arg-type]
    for offset in range(0, 100 * _PAGE, _PAGE):
        yield from (
            page := client.read_task_runs(flow_filter=ours, task_run_filter=unended, offset=offset, limit=_PAGE)
        )
        if len(page) < _PAGE:
            return


def close_stale_runs(store: Store, ending: str | None = None) -> None:
    """End the flow runs and task runs that Prefect has as under way, where their run in this store is over.

    The flow run `ending` is about to set its own state.
    """
    with best_effort(), get_client(sync_client=True) as client:
        running = FlowRunFilter(state={"type": {"any_": ["RUNNING", "CANCELLING"]}})  # type: ignore[arg-type]
        flow_runs = client.read_flow_runs(flow_filter=FlowFilter(name={"any_": [FLOW]}), flow_run_filter=running)  # type: ignore[arg-type]
        tasks = list(_open_tasks(client))
        runs = [(run, run.live) for run in store.all_runs()]
        over = {(run.record.flow_run, run.record.attempt): run for run, live in runs if not live}
        live_attempts = {run.record.flow_run: run.record.attempt for run, live in runs if live}
        ended = {flow_run for flow_run, _ in over}
        for task in tasks:
            flow_run_id, attempt = str(task.flow_run_id), task.flow_run_run_count  # 0 until the task has begun
            if flow_run_id in ended and (flow_run_id not in live_attempts or 0 < attempt < live_attempts[flow_run_id]):
                client.set_task_run_state(task.id, Crashed(message=_GONE), force=True)
        for flow_run in flow_runs:
            if str(flow_run.id) != ending and (run := over.get((str(flow_run.id), flow_run.run_count))):
                client.set_flow_run_state(flow_run.id, flow_state(Run.read(run.folder)), force=True)


def await_history(task_runs: Collection[UUID]) -> None:
    """Task states reach the server as events, a little late. Stopping workers or server before then would lose them."""
    awaited, deadline = set(task_runs), time.monotonic() + HISTORY_SECONDS
    with best_effort(), get_client(sync_client=True) as client:
        while awaited and time.monotonic() < deadline:
            some = list(awaited)[:_PAGE]
            ended = TaskRunFilter(id={"any_": some}, state={"type": {"any_": list(TERMINAL_STATES)}})  # type: ignore[arg-type]
            found = {task.id for task in client.read_task_runs(task_run_filter=ended)}
            awaited -= found
            time.sleep(0 if len(found) == len(some) else 0.25)
