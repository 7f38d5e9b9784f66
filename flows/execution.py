"""Running a graph's stages as Prefect tasks. The store alone decides what is done; Prefect's cache is off."""

import sys
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from queue import SimpleQueue
from typing import Any

from distributed import Future, KilledWorker, get_worker
from prefect import Task, get_client
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.states import Completed, Crashed, Failed
from prefect.utilities.annotations import allow_failure
from prefect_dask.task_runners import DaskTaskRunner

from knuckleflow.errors import InputError
from knuckleflow.flows.artifacts import ProgressArtifact
from knuckleflow.flows.graph import Graph
from knuckleflow.flows.terminal import Monitor
from knuckleflow.infra.child import ChildFailed
from knuckleflow.infra.cluster import local_cluster
from knuckleflow.tasks.stage import Shard, Stage

_TOPIC = "knuckleflow-progress"
_KILLED = "it killed each worker that ran it; that often means too little memory"
_ENDINGS: dict[str, Callable[..., State[Any]]] = {
    "computed": Completed,
    "cached": partial(Completed, name="Cached"),
    "failed": Failed,
    "blocked": partial(Failed, name="UpstreamFailed"),
}


def named_task(name: str, function: Callable[[], Any]) -> "Task[[], Any]":
    """A task under a stage's name. It takes no parameters, so Prefect has no large data to search for futures."""

    def stage() -> Any:
        return function()

    return Task(stage, name=name.partition("/")[0], task_run_name=name, cache_policy=NO_CACHE, persist_result=False)


def _on_worker(stage: str, shard: Shard) -> Callable[[], float]:
    def work() -> float:
        worker, start, told, bar = get_worker(), time.monotonic(), 0.0, ProgressArtifact(stage)

        def progress(done: int, total: int) -> None:
            nonlocal told
            if time.monotonic() - told >= 1 or done == total:
                told = time.monotonic()
                worker.log_event(_TOPIC, [stage, shard.key, done / total])
                bar.show(done / total)

        try:
            shard.work(progress)
        finally:
            if torch := sys.modules.get("torch"):
                torch.cuda.empty_cache()  # The worker's next training runs in a child, on the same GPU.
        return time.monotonic() - start

    return work


@dataclass
class Outcome:
    """How a stage went: a row of `stages.parquet`, and the states of its tasks, which give the UI its edges."""

    stage: str
    state: str = "running"
    seconds: float = 0.0
    images_computed: int = 0
    error: str | None = None
    traceback: str | None = None
    output: str | None = None
    states: list[State[Any]] = field(default_factory=list)

    def blame(self, error: BaseException) -> None:
        """Keep the first error."""
        if self.error is None:
            self.error = (
                str(error) if isinstance(error, ChildFailed | InputError) else f"{type(error).__name__}: {error}"
            )
            self.traceback = "".join(traceback.format_exception(error))


class Execution:
    """One loop over a graph: a stage's key, and so its shards, are known only once its inputs exist."""

    def __init__(self, graph: Graph, workers: int | None, monitor: Monitor, cleanup: ExitStack) -> None:
        self.graph, self.workers, self.monitor, self.cleanup = graph, workers, monitor, cleanup
        self.results: dict[str, Any] = dict(graph.given)
        self.outcomes: dict[str, Outcome] = {}
        self._running: dict[Future[Any], tuple[Stage, Shard]] = {}
        self._finished: SimpleQueue[Future[Any]] = SimpleQueue()

    @cached_property
    def _runner(self) -> DaskTaskRunner:
        """The cluster starts with the first shard, so an unchanged night has none."""
        runner = self.cleanup.enter_context(local_cluster(self.workers, self.graph.machine.gpus))
        runner.client.subscribe_topic(_TOPIC, lambda event: self.monitor.advance(*event[1]))
        return runner

    def run(self) -> None:
        """Run every stage that can be. A failure blocks only what depends on it."""
        for name, indexed in self.graph.indexes.items():
            self._record(Outcome(f"index/{name}", "computed", indexed.seconds, indexed.files_read), [])
        while True:
            for stage in self.graph.stages.values():
                if stage.name not in self.outcomes:
                    self._consider(stage)
            if not self._running:
                return
            self._collect(self._finished.get())

    def _upstream(self, stage: Stage) -> list[Outcome]:
        return [self.outcomes[name] for name in (f"index/{stage.dataset}", *stage.inputs) if name in self.outcomes]

    def _record(self, outcome: Outcome, upstream: list[Outcome]) -> None:
        """Show a stage that needs no worker as one task, which ends at once."""
        # The state is made inside the task: the server ignores one that is older than the task's start.
        ending = named_task(outcome.stage, partial(_ENDINGS[outcome.state], message=outcome.error))
        edges = [allow_failure(each) for before in upstream for each in before.states]
        outcome.states.append(ending(wait_for=edges, return_state=True))
        self.outcomes[outcome.stage] = outcome
        self.monitor.finish(outcome.stage, outcome.state, outcome.seconds, outcome.error)

    def _plan(self, stage: Stage, outcome: Outcome) -> list[Shard]:
        """Give a stage's missing shards. If there are none, its result or its error is noted."""
        try:
            plan = stage.plan(*(self.results[name] for name in stage.inputs))
        except Exception as error:
            outcome.blame(error)
            return []
        if not plan.shards:
            self.results[stage.name] = plan.result
            outcome.output = str(plan.result.path.relative_to(stage.store.root))
        return list(plan.shards)

    def _consider(self, stage: Stage) -> None:
        upstream = self._upstream(stage)
        if broken := [each.stage for each in upstream if each.state in ("failed", "blocked")]:
            outcome = Outcome(stage.name, "blocked", error=f"needs {', '.join(broken)}")
            return self._record(outcome, upstream)
        if not all(name in self.results for name in stage.inputs):
            return None
        outcome = Outcome(stage.name)
        shards = self._plan(stage, outcome)
        if not shards:
            outcome.state = "failed" if outcome.error else "cached"
            return self._record(outcome, upstream)
        if {shard.key for shard in shards} & {shard.key for _, shard in self._running.values()}:
            return None  # Another stage is doing the same work, as M1 and M2 do on right hands. Look again after it.
        self.outcomes[stage.name] = outcome
        self.monitor.expect(stage.name, len(shards))
        edges: Any = [state for before in upstream for state in before.states]
        for number, shard in enumerate(shards, start=1):
            name = stage.name if len(shards) == 1 else f"{stage.name} ({number} of {len(shards)})"
            future = self._runner.submit(named_task(name, _on_worker(stage.name, shard)), {}, edges).wrapped_future
            self._running[future] = stage, shard
            future.add_done_callback(self._finished.put)
        return None

    def _collect(self, future: "Future[Any]") -> None:
        stage, shard = self._running.pop(future)
        outcome = self.outcomes[stage.name]
        try:
            state = future.result()
            outcome.states.append(state)
            outcome.seconds += state.result()
            outcome.images_computed += shard.images
        except KilledWorker:
            outcome.blame(ChildFailed(_KILLED))
            # No process is left to end this task run, so it would stay Running.
            with suppress(Exception), get_client(sync_client=True) as client:
                client.set_task_run_state(future.task_run_id, Crashed(message=_KILLED), force=True)  # type: ignore[attr-defined]
        except Exception as error:
            outcome.blame(error)
        future.release()  # Or Dask would run it again if its worker died.
        if any(other is stage for other, _ in self._running.values()):
            return
        if not outcome.error and self._plan(stage, outcome):
            outcome.blame(FileNotFoundError("its output is missing from the store, or damaged"))
        outcome.state = "failed" if outcome.error else "computed"
        self.monitor.finish(stage.name, outcome.state, outcome.seconds, outcome.error)
