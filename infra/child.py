"""Child processes that die with their parent. Unlike `multiprocessing`'s, a daemonic Dask worker may start them."""

import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

import cloudpickle

from knuckleflow.errors import StageError, portable

Progress = Callable[[int, int], None]
T = TypeVar("T")
_POLL_SECONDS = 0.5


@contextmanager
def child_process(function: Callable[[], object], **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """Run a function in a new interpreter until the block ends. `options` go to `Popen`."""
    # Its own session keeps Ctrl-C from it: the parent decides when it ends. -P keeps the working folder from imports.
    command = [sys.executable, "-P", "-m", __name__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, **options) as process:
        try:
            assert process.stdin
            cloudpickle.dump(function, process.stdin)
            process.stdin.flush()
            yield process
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # It may have started processes of its own.


class _Reporting:
    """Runs work in the child, and sends its progress, log records and outcome up a pipe."""

    def __init__(self, work: Callable[[Progress], object], descriptor: int) -> None:
        self.work, self.descriptor = work, descriptor

    def put_nowait(self, record: logging.LogRecord) -> None:
        self.pipe.send(("log", record))

    def __call__(self) -> None:
        self.pipe = Connection(self.descriptor)
        os.set_inheritable(self.descriptor, False)
        library = logging.getLogger("knuckleflow")
        library.setLevel(logging.INFO)
        library.addHandler(QueueHandler(self))  # type: ignore[arg-type]  # It only ever puts.
        try:
            result = self.work(lambda done, total: self.pipe.send(("progress", (done, total))))
        except Exception as error:
            self.pipe.send(("failed", portable(error)))
        else:
            self.pipe.send(("done", result))


def run_in_child(work: Callable[[Progress], T], progress: Progress, check: Callable[[], None] = lambda: None) -> T:
    """Do work in a child, so that a crash is an ordinary failure and all its GPU memory comes back.

    `check` is called twice a second or more. If it raises, the child is killed.
    """
    ours, theirs = Pipe()
    with ours, theirs, child_process(_Reporting(work, theirs.fileno()), pass_fds=[theirs.fileno()]) as process:
        theirs.close()
        while True:
            check()
            if not ours.poll(_POLL_SECONDS) and process.poll() is None:
                continue
            try:
                if not ours.poll():  # It has ended, and a process that it started holds the pipe open.
                    raise EOFError
                kind, content = ours.recv()
            except (EOFError, ConnectionError):
                message = f"its process ended with status {process.wait()}; -9 often means no memory"
                raise StageError(message, passing=True) from None
            if kind == "done":
                result: T = content
                return result
            if kind == "failed":
                raise content
            if kind == "log":
                logging.getLogger(content.name).handle(content)
            else:
                progress(*content)


def _exit_with_parent() -> None:
    os.read(0, 1)  # Returns when the parent's end of the pipe closes, however the parent ended.
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    _function = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _function()
