"""Running a graph's stages as Prefect tasks. The store alone decides what is done; Prefect's cache is off."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect.client.schemas.objects import State
from prefect.logging import get_run_logger
from prefect.states import Completed, Failed
from prefect.utilities.annotations import allow_failure
from prefect_dask.client import PrefectDaskClient

from knuckleflow.errors import StageError
from knuckleflow.flows.dispatch import Dispatcher, Ended, Job, named_task
from knuckleflow.flows.journal import Journal, Outcome, within
from knuckleflow.flows.preflight import Prepared
from knuckleflow.flows.reasons import why
from knuckleflow.flows.states import Cancellation
from knuckleflow.flows.terminal import Monitor
from knuckleflow.tasks.stage import Plan, Stage

_ENDINGS: dict[str, Callable[..., State[Any]]] = {
    "computed": Completed,
    "cached": partial(Completed, name="Cached"),
    "skipped": partial(Completed, name="Skipped"),
    "failed": Failed,
    "blocked": partial(Failed, name="UpstreamFailed"),
}


class Execution:
    """One loop over a graph: a stage's key, and so its shards, are known only once its inputs exist."""

    def __init__(
        self,
        prepared: Prepared,
        started: int,
        folder: Path,
        journal: Journal,
        monitor: Monitor,
        connect: Callable[[], PrefectDaskClient],
    ) -> None:
        """`started` is the time in ns before which a forced stage's results don't count."""
        self.prepared, self.graph, self.folder, self.journal, self.monitor = (
            prepared,
            prepared.graph,
            folder,
            journal,
            monitor,
        )
        self.results: dict[str, Any] = dict(self.graph.given)
        self.task_runs: set[UUID] = set()
        self._unconsidered = prepared.choice.stages(self.graph, started)
        self._states: dict[str, list[State[Any]]] = defaultdict(list)  # They give the UI its edges.
        self._shown: set[str] = set()  # the stages whose error a task in the UI has
        self._dispatcher = Dispatcher(self.graph.study, connect, self._hear)
        unchosen = self.graph.stages.keys() - prepared.choice.chosen
        self.outcomes = journal.outcomes = {
            name: Outcome(name, "skipped" if name in unchosen else "waiting") for name in self.graph.names()
        }
        for name, stage in self._unconsidered.items():
            self.outcomes[name].forced = stage.store.forced

    def run(self) -> None:
        """Run every stage that can be. A failure blocks only what depends on it."""
        for name, indexed in self.graph.indexes.items():
            outcome = self.outcomes[f"index/{name}"]
            outcome.seconds, outcome.images_computed = indexed.seconds, indexed.files_read
            outcome.uses = within(self.graph.store, indexed.uses)
            (outcome.output,) = within(self.graph.store, [indexed.images.index.parent])
            self._record(outcome, "computed", [])
        cancellation = Cancellation()
        while True:
            for stage in list(self._unconsidered.values()):
                self._consider(stage)
            if not self._dispatcher.jobs:
                return
            while not any([self._collect(ended) for ended in self._dispatcher.ended()]):  # noqa: C419  (Each is needed.)
                cancellation.check()

    def run_here(self, name: str, work: Callable[[], None], upstream: Iterable[str]) -> None:
        """Run a stage in the flow's process, whatever has failed before it."""
        outcome, start = self.outcomes[name], time.monotonic()
        outcome.state = "running"
        try:
            self._show(name, work, upstream).result()
        except Exception as error:
            outcome.blame(error)
        outcome.seconds = time.monotonic() - start
        self._finish(outcome, "failed" if outcome.error else "computed")

    def _keep(self, stage: str, state: State[Any]) -> None:
        self._states[stage].append(state)
        if task_run := state.state_details.task_run_id:
            self.task_runs.add(task_run)

    def _show(self, name: str, work: Callable[[], Any], upstream: Iterable[str]) -> State[Any]:
        edges = [allow_failure(state) for before in upstream for state in self._states[before]]
        self._keep(name, state := named_task(name, work)(wait_for=edges, return_state=True))
        return state

    def _record(self, outcome: Outcome, state: str, upstream: Iterable[str]) -> None:
        """Show a stage that needs no worker as one task, which ends at once."""
        # The state is made inside the task: the server ignores one that is older than the task's start.
        self._show(outcome.stage, partial(_ENDINGS[state], message=outcome.error), upstream)
        self._finish(outcome, state)

    def _finish(self, outcome: Outcome, state: str) -> None:
        outcome.state = state
        if state == "failed":
            from_task = outcome.stage in self._shown  # Then the log has its traceback already.
            self.journal.log(
                self.folder, outcome.stage, f"The stage failed: {outcome.error if from_task else outcome.traceback}"
            )
        self.monitor.finish(outcome.stage, state, outcome.seconds, outcome.error)

    def _hear(self, job: Job, kind: str, content: Any) -> None:
        if kind == "progress":
            return self.monitor.advance(job.stage.name, job.shard.key, content)
        if kind == "warning":
            self.monitor.say(content)
            get_run_logger().warning("%s", content)
        return self.journal.log(self.folder, job.stage.name, content)

    def _upstream(self, stage: Stage) -> list[str]:
        return [
            name for name in (*(f"index/{each}" for each in stage.datasets), *stage.inputs) if name in self.outcomes
        ]

    def _plan(self, stage: Stage) -> Plan | None:
        """Give a stage's plan if it has shards. Otherwise its result or its error is noted."""
        try:
            plan = stage.plan(*(self.results[name] for name in stage.inputs))
        except Exception as error:
            self.outcomes[stage.name].blame(error)
            return None
        self.outcomes[stage.name].note(plan, stage.store)
        if not plan.shards:
            self.results[stage.name] = plan.result
        return plan if plan.shards else None

    def _consider(self, stage: Stage) -> None:
        outcome, upstream = self.outcomes[stage.name], self._upstream(stage)
        if broken := [name for name in upstream if self.outcomes[name].state in ("failed", "blocked")]:
            outcome.error, state = f"needs {', '.join(broken)}", "blocked"
        elif any(name in self._unconsidered or self.outcomes[name].state == "running" for name in upstream):
            return
        elif not all(name in self.results for name in stage.inputs):
            state = "skipped"
        elif not (plan := self._plan(stage)):
            state = "failed" if outcome.error else "cached"
        elif stage.name not in self.prepared.choice.chosen:
            state = "skipped"
        else:
            # Another stage may be doing the same work, as M1 and M2 do on right hands. Then look again after it.
            if {shard.key for shard in plan.shards}.isdisjoint(job.shard.key for job in self._dispatcher.jobs.values()):
                self._submit(stage, plan)
            return
        del self._unconsidered[stage.name]
        self._record(outcome, state, upstream)

    def _submit(self, stage: Stage, plan: Plan) -> None:
        del self._unconsidered[stage.name]
        outcome, count = self.outcomes[stage.name], len(plan.shards)
        outcome.state, outcome.why = "running", why(stage, plan, self.prepared.history.planned.get(stage.name))
        self.journal.log(self.folder, stage.name, f"It runs because {outcome.why}")
        self.monitor.expect(stage.name, count)
        edges = [state for name in self._upstream(stage) for state in self._states[name]]
        for number, shard in enumerate(plan.shards, start=1):
            name = stage.name if count == 1 else f"{stage.name} ({number} of {count})"
            self._dispatcher.submit(Job(stage, shard, name, edges))

    def _collect(self, ended: Ended) -> bool:
        """Gives whether a stage has ended."""
        stage = ended.job.stage
        outcome = self.outcomes[stage.name]
        outcome.seconds += ended.seconds
        outcome.images_computed += ended.images
        if ended.state:
            self._keep(stage.name, ended.state)
        if ended.error:
            outcome.blame(ended.error)
            self._shown |= {stage.name} if ended.shown else set()
        if any(job.stage is stage for job in self._dispatcher.jobs.values()):
            return False
        if not outcome.error and self._plan(stage):
            outcome.blame(StageError("its output is missing from the store, or damaged"))
        if outcome.error and stage.name not in self._shown:
            self._record(outcome, "failed", self._upstream(stage))
        else:
            self._finish(outcome, "failed" if outcome.error else "computed")
        return True
