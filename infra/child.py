"""Child processes that die with their parent. Unlike `multiprocessing`'s, a daemonic Dask worker may start them."""

import logging
import os
import pickle
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection, Pipe
from typing import Any

Progress = Callable[[int, int], None]


class ChildFailed(RuntimeError):
    """The function that a child ran raised, or the child was killed."""


@contextmanager
def child_process(function: Callable[[], object], **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """Run a picklable function in a new interpreter until the block ends. `options` go to `Popen`."""
    # Its own session keeps Ctrl-C from it: the parent decides when it ends. -P keeps the working folder from imports.
    command = [sys.executable, "-P", "-m", __name__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, **options) as process:
        try:
            assert process.stdin
            pickle.dump(function, process.stdin)
            process.stdin.flush()
            yield process
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()


class _Reporting:
    """Runs work in the child, and sends its progress, log records and outcome up a pipe."""

    def __init__(self, work: Callable[[Progress], None], descriptor: int) -> None:
        self.work, self.descriptor = work, descriptor

    def put_nowait(self, record: logging.LogRecord) -> None:
        self.pipe.send(("log", record))

    def __call__(self) -> None:
        self.pipe = Connection(self.descriptor)
        library = logging.getLogger("knuckleflow")
        library.setLevel(logging.INFO)
        library.addHandler(QueueHandler(self))  # type: ignore[arg-type]  # It only ever puts.
        try:
            self.work(lambda done, total: self.pipe.send(("progress", (done, total))))
        except Exception as error:
            self.pipe.send(("failed", (f"{type(error).__name__}: {error}", traceback.format_exc())))
        else:
            self.pipe.send(("done", None))


def run_in_child(work: Callable[[Progress], None], progress: Progress) -> None:
    """Do work in a child, so that a crash is an ordinary failure and all its GPU memory comes back."""
    ours, theirs = Pipe()
    with ours, theirs, child_process(_Reporting(work, theirs.fileno()), pass_fds=[theirs.fileno()]) as process:
        theirs.close()
        while True:
            try:
                kind, content = ours.recv()
            except EOFError:
                raise ChildFailed(f"its process ended with status {process.wait()}; -9 often means no memory") from None
            if kind == "done":
                return
            if kind == "failed":
                error = ChildFailed(content[0])
                error.add_note(content[1])
                raise error
            if kind == "log":
                logging.getLogger(content.name).handle(content)
            else:
                progress(*content)


def _exit_with_parent() -> None:
    os.read(0, 1)  # Returns when the parent's end of the pipe closes, however the parent ended.
    os._exit(1)


if __name__ == "__main__":
    _function = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _function()
