"""Listing a folder's files, and matching the image names in label files to them."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from knuckleflow.datasets.record import Record
from knuckleflow.errors import InputError
from knuckleflow.images import SUFFIXES

UNLISTED = "the folder "  # starts the note on one that can't be read


def list_files(folder: Path, endings: Iterable[str], notes: list[str]) -> list[str]:
    """The sorted relative paths below a folder with one of the endings. Links are followed, hidden names skipped."""
    endings, found, visited = tuple(endings), [], set()

    def closed(error: OSError) -> None:
        notes.append(f"{UNLISTED}{error.filename} is left out: {error.strerror}")

    for place, folders, files in os.walk(folder, onerror=closed, followlinks=True):
        if "store.json" in files and Path(place) != folder:  # A store's pictures are no part of a dataset.
            folders.clear()
            continue
        visited.add(Path(place).resolve())
        folders[:] = sorted(name for name in folders if name[0] != "." and Path(place, name).resolve() not in visited)
        below = f"{Path(place).relative_to(folder).as_posix()}/".removeprefix("./")
        for path in (below + name for name in files if name[0] != "." and name.lower().endswith(endings)):
            if path.encode(errors="replace").decode() == path:
                found.append(path)
            else:
                notes.append(f"{path!a} is left out: its name is not UTF-8; rename it")
    return sorted(found)


def original_of(image: str) -> str | None:
    """The name of the photograph that Roboflow made an image from, if it did."""
    found = re.fullmatch(r"(?:.*/)?(.+)_([A-Za-z]{3,4})\.rf\.\w+\.\w+", image)
    return f"{found[1]}.{found[2]}" if found else None


def name_parts(name: str) -> tuple[str, ...]:
    """A path's parts, without the differences that file systems and people make in spelling it."""
    parts = unicodedata.normalize("NFC", name.strip()).replace("\\", "/").casefold().split("/")
    return tuple([part for part in parts if part not in ("", ".")])


class ImageNames:
    """Finds an image by the end of its path, in any letter case, with or without its suffix.

    What is worth telling the user while files are read against these names goes into `notes`. Faults that
    stop a run, but need not stop the reading, go into `errors`.
    """

    def __init__(self, records: Mapping[str, Record], notes: list[str]) -> None:
        self.records, self.notes = records, notes
        self.errors: list[str] = []
        self.unread = False  # whether a file couldn't be read, which may pass without a change to it

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[tuple[str, ...], Record]]]:
        found = defaultdict(list)
        for image, record in self.records.items():
            parts = name_parts(image)
            for spelling in {parts[-1], parts[-1].rpartition(".")[0]}:
                found[spelling].append((parts[-2::-1], record))
        return found

    @contextmanager
    def gathering(self) -> Iterator[None]:
        """Put the block's `InputError` into `errors`."""
        try:
            yield
        except InputError as error:
            self.errors.append(str(error))

    def candidates(self, name: str) -> list[Record]:
        """The images that fit a name best."""
        if name in self.records:
            return [self.records[name]]
        if not self.records:
            return []
        *folders, last = name_parts(name) or ("",)
        stem, _, suffix = last.rpartition(".")
        named = self._by_name.get(last) or (self._by_name.get(stem) if f".{suffix}" in SUFFIXES else None)
        if named and len(named) == 1 and not (folders and named[0][0]):
            return [named[0][1]]
        # Either path may have leading folders that the other lacks, but those that both have must agree.
        fitting = [
            ((min(len(own), len(folders)), len(own) == len(folders)), record)
            for own, record in named or ()
            if all(a == b for a, b in zip(own, reversed(folders), strict=False))
        ]
        best = max((fit for fit, _ in fitting), default=None)
        return [record for fit, record in fitting if fit == best]

    def match(self, names: Iterable[str], source: Path, *, complete: bool = True) -> list[Record | None]:
        """The usable image that each of a file's names means, if any."""
        return self.choose([(name, self.candidates(name)) for name in names], source, complete=complete)

    def choose(
        self, fits: Sequence[tuple[str, list[Record]]], source: Path, *, complete: bool = True
    ) -> list[Record | None]:
        """Names that fit several images are noted, and so are those that fit none, if the folder is `complete`."""
        if doubts := [f"'{name}' could be {fit[0].image} or {fit[1].image}" for name, fit in fits if len(fit) > 1]:
            if not any(len(fit) == 1 for _, fit in fits):
                raise InputError(f"{source}: {doubts[0]}; give each image's path below the images folder")
            self.notes.append(f"{source.name} has {len(doubts)} ambiguous names, which are skipped: {doubts[0]}")
        if complete and (absent := [name for name, fit in fits if not fit]):
            self.notes.append(
                f"{source.name} names {len(absent)} images that aren't in the folder, such as {absent[0]}"
            )
        return [fit[0] if len(fit) == 1 and not fit[0].problem else None for _, fit in fits]


def in_gallery(image: str, pattern: str) -> bool:
    """Whether a glob covers the end of an image's path, part by part. Letter case doesn't count."""
    name, glob = name_parts(image), name_parts(pattern)
    return len(name) >= len(glob) and all(map(fnmatchcase, reversed(name), reversed(glob)))
