"""Writes that a reader sees whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

TEMPORARY_NAMES, USED = ".*.tmp", ".used"


def temporary_beside(path: Path) -> Path:
    """An unused hidden name in the same folder, hence on the same file system."""
    return path.with_name(f".{uuid.uuid4().hex}.tmp")


def mark_used(folder: Path) -> None:
    """Tell `gc` that a folder of results is about to be read. A folder that isn't there needs no mark."""
    with suppress(OSError):
        (folder / USED).touch()


def flush(path: Path) -> None:
    """Force a file or folder to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a temporary path to write, which takes the place of `path` unless the block raises."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = temporary_beside(path)
    try:
        yield temporary
        flush(temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
