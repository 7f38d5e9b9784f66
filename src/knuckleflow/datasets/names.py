"""Matching the image names in label files to the images in a folder."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from knuckleflow.errors import InputError
from knuckleflow.images import SUFFIXES


def list_files(folder: Path, suffixes: Iterable[str]) -> list[str]:
    """The sorted relative paths below a folder that have one of the suffixes. Hidden ones are skipped."""
    endings = tuple(suffixes)
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.name.lower().endswith(endings))
    return sorted(path.as_posix() for path in paths if not any(part.startswith(".") for part in path.parts))


def _parts(name: str) -> tuple[str, ...]:
    return PurePosixPath(unicodedata.normalize("NFC", name.strip()).replace("\\", "/").casefold()).parts


class ImageNames:
    """Finds an image by the end of its path, in any letter case, with or without its suffix."""

    def __init__(self, images: Iterable[str]) -> None:
        self._images = set(images)
        self._by_name: dict[str, list[tuple[tuple[str, ...], str]]] = defaultdict(list)
        for image in sorted(self._images):
            *folders, name = _parts(image)
            for spelling in {name, name.rpartition(".")[0]}:
                self._by_name[spelling].append((tuple(reversed(folders)), image))

    def find(self, name: str) -> str | None:
        """The image that a name means, or None. A name that fits several equally well is an error."""
        if name in self._images:
            return name
        *folders, last = _parts(name) or ("",)
        stem, _, suffix = last.rpartition(".")
        candidates = self._by_name.get(last) or (self._by_name.get(stem) if f".{suffix}" in SUFFIXES else None)
        # Either path may have leading folders that the other lacks, but those that both have must agree.
        fitting = [
            (min(len(own), len(folders)), image)
            for own, image in candidates or ()
            if all(a == b for a, b in zip(own, reversed(folders), strict=False))
        ]
        best = [image for shared, image in fitting if shared == max(fitting)[0]]
        if len(best) > 1:
            raise InputError(f"'{name}' could be {best[0]} or {best[1]}; give its path below the images folder")
        return best[0] if best else None
