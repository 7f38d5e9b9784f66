"""Freeing what no kept run needs, safely beside live runs.

A run marks a folder as used before it looks inside. The collector moves a thing away before it looks at that mark.
So either the run finds the thing gone and computes it, or the collector finds the mark and puts the thing back.
"""

import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from knuckleflow.store.atomic import TEMPORARY_NAMES, USED, temporary_beside
from knuckleflow.store.root import Store


def _changed(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return 0


def _last_use(path: Path) -> float:
    return max(_changed(path), _changed((path if path.is_dir() else path.parent) / USED))


def size_of(path: Path) -> int:
    """The bytes in a file, or under a folder."""
    size = 0
    for each in (path, *path.rglob("*")):
        with suppress(FileNotFoundError):
            size += each.lstat().st_size * each.is_file()
    return size


def _candidates(store: Store) -> Iterator[Path]:
    yield from store.results()
    yield from store.scratch()
    for place in ("stages/*", "parts/*/*", "runs/*", "runs/*/*"):
        yield from store.root.glob(f"{place}/{TEMPORARY_NAMES}")


def find_garbage(store: Store, needed: Collection[Path], cutoff: float) -> list[Path]:
    """What is neither needed, nor in a needed folder, nor written or used since the time `cutoff`."""
    return sorted(
        path
        for path in _candidates(store)
        if path not in needed and path.parent not in needed and _last_use(path) < cutoff
    )


def remove(path: Path, cutoff: float = float("inf")) -> bool:
    """Delete a file or folder, unless it has been used since `cutoff`. Gives whether it is gone."""
    try:
        moved = path.rename(temporary_beside(path))
    except FileNotFoundError:
        return True
    if _last_use(moved) >= cutoff:
        with suppress(OSError):  # It fails only if the result has been computed again in the meantime.
            moved.rename(path)
        return False
    (shutil.rmtree if moved.is_dir() and not moved.is_symlink() else Path.unlink)(moved)
    return True
