"""Sending shards to a Dask cluster as Prefect tasks, and watching over them until they end."""

import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from queue import Empty, SimpleQueue
from typing import Any

from distributed import KilledWorker
from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.states import Crashed
from prefect_dask.client import PrefectDaskClient

from knuckleflow.errors import StageError
from knuckleflow.flows.choice import matches
from knuckleflow.flows.errand import TOPIC, Errand
from knuckleflow.flows.states import end_task
from knuckleflow.infra.cluster import present_workers
from knuckleflow.infra.version import code_version
from knuckleflow.infra.workers import GPU
from knuckleflow.study.schema import Study
from knuckleflow.tasks.stage import Shard, Stage

_KILLED = "it killed each worker that ran it; that often means too little memory"
_MOST_SUBMISSIONS = 10
_MOST_FAILED_SHARDS = 3  # After this many, the rest of a stage would most likely fail too.
_RETRY_SECONDS = [3.0, 15.0, 60.0, 300.0]
_GRACE_SECONDS = 10  # A worker that is merely restarting is not worth a message.


def _is_passing(_task: Any, _run: Any, state: State[Any]) -> bool:
    return isinstance(state.data, StageError) and state.data.passing


def named_task(name: str, function: Callable[[], Any], retries: int = 0) -> "Task[[], Any]":
    """A task under a stage's name. It takes no parameters, so Prefect has no large data to search for futures."""

    def stage() -> Any:
        return function()

    return Task(
        stage,
        name=name.partition("/")[0],
        task_run_name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=retries,
        retry_delay_seconds=_RETRY_SECONDS,
        retry_condition_fn=_is_passing,
    )


@dataclass
class Job:
    """A shard on its way."""

    stage: Stage
    shard: Shard
    name: str
    edges: list[State[Any]]
    future: Any = None
    submissions: int = 0
    gpu: bool = False  # whether it asked for one
    worker: str | None = None  # where it is at work
    unended: int = 0  # how often it has started without being heard to end


@dataclass(frozen=True)
class Ended:
    """A job's end. An error is `shown` if a task in the Prefect UI has it."""

    job: Job
    state: State[Any] | None = None
    seconds: float = 0.0
    images: int = 0
    error: Exception | None = None
    shown: bool = True


class Dispatcher:
    """Dask's threads only put news on a queue, so all that follows happens on the flow's."""

    def __init__(
        self, study: Study, connect: Callable[[], PrefectDaskClient], hear: Callable[[Job, str, Any], None]
    ) -> None:
        """`hear` is given each job's `progress`, `log` and `warning`."""
        self.study, self._connect, self._hear = study, connect, hear
        self.jobs: dict[str, Job] = {}
        self._news: SimpleQueue[tuple[str, str, Any]] = SimpleQueue()
        self._worked: dict[str, float] = defaultdict(float)  # seconds in which a stage had a task at work
        self._starved: dict[bool, float] = defaultdict(float)  # seconds without a worker, by whether it needs a GPU
        self._failures: Counter[str] = Counter()
        self._watched = time.monotonic()
        self._has_gpus = False

    @cached_property
    def _client(self) -> PrefectDaskClient:
        """A local cluster starts with the first shard, so an unchanged night has none."""
        client = self._connect()
        client.subscribe_topic(TOPIC, lambda event: self._news.put(tuple(event[1])))
        self._look(client)
        self._watched = time.monotonic()
        return client

    def _look(self, client: PrefectDaskClient) -> Mapping[str, Mapping[str, Any]]:
        """The workers that are there now. Once one has offered a GPU, networks ask for one."""
        workers = present_workers(client)
        self._has_gpus |= any(worker["resources"].get(GPU) for worker in workers.values())
        return workers

    def _time_limit(self, stage: Stage) -> float | None:
        return min((limit for glob, limit in self.study.time_limits.items() if matches(stage.name, glob)), default=None)

    def submit(self, job: Job) -> None:
        """Send a job off. Even if that fails, `ended` will yield it."""
        stage, key = job.stage, f"{job.name}-{uuid.uuid4().hex}"
        isolated = stage.isolated or self._time_limit(stage) is not None  # Only a process can really be stopped.
        errand = Errand(key, stage.name, job.shard, stage.store.lock(job.shard.key), isolated, code_version())
        client = self._client
        self.jobs[key], job.submissions, job.gpu = job, job.submissions + 1, self._has_gpus and stage.uses_gpu
        try:
            job.future = client.submit(
                named_task(job.name, errand, self.study.retries),
                parameters={},
                wait_for=job.edges,
                return_type="state",
                key=key,
                resources={GPU: 1} if job.gpu else None,
            )
            job.future.add_done_callback(lambda _: self._news.put((key, "done", None)))
        except Exception as error:
            self._news.put((key, "lost", error))

    def ended(self) -> Iterator[Ended]:
        """Wait a moment for news, and yield the jobs that have ended."""
        with suppress(Empty):
            key, kind, content = self._news.get(timeout=1)
            if job := self.jobs.get(key):  # Other runs on the cluster have news too.
                if kind in ("done", "lost"):
                    yield from self._collect(self.jobs.pop(key), content)
                elif kind == "started":
                    job.worker, job.unended = content, job.unended + 1
                elif kind == "ended":
                    job.worker, job.unended = None, max(0, job.unended - 1)
                else:
                    self._hear(job, kind, content)
        if self.jobs and time.monotonic() - self._watched >= 1:
            yield from self._watch()

    def _collect(self, job: Job, lost: Exception | None) -> Iterator[Ended]:
        state = None
        try:
            if lost:
                raise lost
            state = job.future.result()
            seconds, images = state.result()
            ended = Ended(job, state, seconds, images)
        except KilledWorker:
            # Dask blames every task that was queued on a dying worker, and not only the one that was at work.
            if job.unended < 2 and job.submissions < _MOST_SUBMISSIONS:
                job.worker = None
                return self.submit(job)
            ended = Ended(
                job, error=StageError(_KILLED), shown=end_task(job.future.task_run_id, Crashed(message=_KILLED))
            )
            self._failures[job.stage.name] += _MOST_FAILED_SHARDS
        except Exception as error:
            ended = Ended(job, state, error=error, shown=state is not None)
            self._failures[job.stage.name] += 1
        job.future = None  # Dask would run a task again if its worker died while the future was held.
        yield ended
        if self._failures[job.stage.name] >= _MOST_FAILED_SHARDS:
            yield from self._stop(lambda other: other.stage is job.stage, "other shards of it failed")

    def _stop(self, doomed: Callable[[Job], bool], reason: str) -> Iterator[Ended]:
        for key, job in list(self.jobs.items()):
            if doomed(job):
                with suppress(Exception):  # The scheduler may be gone.
                    job.future.cancel()
                yield Ended(self.jobs.pop(key), error=StageError(reason), shown=False)

    def _watch(self) -> Iterator[Ended]:
        """Stop stages that are out of time, and jobs that no worker can take."""
        elapsed, self._watched = time.monotonic() - self._watched, time.monotonic()
        try:
            workers = self._look(self._client)
        except Exception:
            workers = {}
        at_work = [job for job in self.jobs.values() if job.worker in workers]
        for name, stage in {job.stage.name: job.stage for job in at_work}.items():
            self._worked[name] += elapsed
            if (limit := self._time_limit(stage)) and self._worked[name] > limit:
                reason = f"it was stopped at its time limit of {limit:g} s"
                yield from self._stop(lambda job, name=name: job.stage.name == name, reason)  # type: ignore[misc]
        busy = {job.worker for job in at_work}
        free = [worker for address, worker in workers.items() if worker["status"] == "running" or address in busy]
        for gpu, job in {job.gpu: job for job in self.jobs.values()}.items():
            before = self._starved[gpu]
            self._starved[gpu] = (
                0 if any(not gpu or worker["resources"].get(GPU) for worker in free) else before + elapsed
            )
            lack = f"no worker{f' with a {GPU} resource' * gpu} is there, or each is paused for lack of memory"
            if before <= _GRACE_SECONDS < self._starved[gpu]:
                self._hear(job, "warning", f"Waiting: {lack}")
            if self._starved[gpu] > self.study.cluster.wait:
                reason = f"for {self.study.cluster.wait:g} s, {lack}"
                yield from self._stop(lambda job, gpu=gpu: job.gpu == gpu, reason)  # type: ignore[misc]
