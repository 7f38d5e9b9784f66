"""A shard as its worker runs it: locked against other runs, watched, and reporting back to its flow."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distributed import get_worker
from filelock import FileLock, Timeout
from prefect.client.schemas.objects import State
from prefect.logging import get_run_logger
from prefect.states import Cancelled

from knuckleflow.errors import portable
from knuckleflow.flows.artifacts import ProgressArtifact
from knuckleflow.infra.child import run_in_child
from knuckleflow.infra.workers import check_code
from knuckleflow.tasks.stage import Shard

TOPIC = "knuckleflow"
logger = logging.getLogger(__name__)


class _Abandoned(BaseException):
    """No flow waits for this task any more."""


class _Forward(logging.Handler):
    """Sends what the library logs on this thread to the task's log in Prefect, and to its flow."""

    def __init__(self, tell: Callable[[str, Any], None]) -> None:
        super().__init__()
        self.tell, self.thread, self.task = tell, threading.get_ident(), get_run_logger()

    def emit(self, record: logging.LogRecord) -> None:
        if threading.get_ident() == self.thread:
            self.task.log(record.levelno, "%s", self.format(record))
            self.tell("log", self.format(record))


@contextmanager
def _logs_forwarded(tell: Callable[[str, Any], None]) -> Iterator[None]:
    library, handler = logging.getLogger("knuckleflow"), _Forward(tell)
    library.setLevel(logging.INFO)
    library.addHandler(handler)
    try:
        yield
    finally:
        library.removeHandler(handler)


@dataclass(frozen=True)
class Errand:
    """The function of a shard's Prefect task. It gives the seconds that it worked, and the images that it computed."""

    key: str  # Dask's name for the task
    stage: str
    shard: Shard
    lock: Path
    isolated: bool
    code: str

    def _tell(self, kind: str, content: Any = None) -> None:
        get_worker().log_event(TOPIC, [self.key, kind, content])

    def _check(self) -> None:
        """Dask can't interrupt a task, but it marks one that was cancelled, or whose flow has died."""
        task = get_worker().state.tasks.get(self.key)
        if task is None or task.state == "cancelled":
            raise _Abandoned

    def _work(self) -> int:
        told, bar = 0.0, ProgressArtifact(self.stage)

        def progress(done: int, total: int) -> None:
            nonlocal told
            self._check()
            if time.monotonic() - told >= 1 or done == total:
                told = time.monotonic()
                self._tell("progress", done / total)
                bar.show(done / total)

        return run_in_child(self.shard.work, progress, self._check) if self.isolated else self.shard.work(progress)

    def _locked(self) -> tuple[float, int]:
        lock = FileLock(self.lock)
        while not lock.is_locked:
            self._check()
            with suppress(Timeout):
                lock.acquire(timeout=1)
        try:
            start, address = time.monotonic(), get_worker().address
            self._tell("started", address)
            logger.info("Started on %s", address)
            images = self._work()
            return time.monotonic() - start, images
        finally:
            lock.release()
            self._tell("ended")
            if torch := sys.modules.get("torch"):
                torch.cuda.empty_cache()  # The worker's next training runs in a child, on the same GPU.

    def __call__(self) -> tuple[float, int] | State[Any]:
        try:
            with _logs_forwarded(self._tell):
                check_code(self.code)  # A worker may have joined after the run checked them.
                return self._locked()
        except _Abandoned:
            return Cancelled(message="Its run stopped it, or has ended.")
        except Exception as error:
            failure = portable(error)
        self._tell("log", "\n".join([f"Failed: {failure}", *getattr(failure, "__notes__", ())]))
        raise failure
