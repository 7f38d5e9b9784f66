"""Telling, without reading them, whether the files that a dataset rests on have changed."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from knuckleflow.datasets.index import Index
from knuckleflow.datasets.layouts import hand_info
from knuckleflow.datasets.names import UNLISTED, list_files
from knuckleflow.formats.yolo import class_files
from knuckleflow.images import SUFFIXES
from knuckleflow.store.digests import digest, file_status
from knuckleflow.study.schema import Dataset


def _below(folder: Path, endings: Iterable[str], notes: list[str]) -> Iterator[str]:
    """The folders come too: their status shows a file that was away for a while."""
    names = list_files(folder, endings, notes)
    folders = {each for own in {name.rpartition("/")[0] for name in names} for each in (Path(own), *Path(own).parents)}
    return (f"{folder}/{name}" for name in (*sorted(folders), *names))


def _files(dataset: Dataset, notes: list[str]) -> Iterator[str]:
    yield from _below(dataset.images, SUFFIXES, notes)
    named = [dataset.metadata, dataset.boxes, *dataset.predictions.values(), *dataset.keypoints.values()]
    found: list[Path | None] = [hand_info(dataset.images), *(class_files(dataset.boxes) if dataset.boxes else ())]
    for path in filter(None, named + found):
        yield from _below(path, [""], notes) if path.is_dir() else [str(path)]


def _status(path: str) -> str:
    try:
        return f"{path} {file_status(path)}"
    except OSError as error:
        return str(error)


class Sources:
    """Its `digest` covers a dataset's settings, and the name and status of every file that its index may read."""

    def __init__(self, dataset: Dataset) -> None:
        self._notes: list[str] = []
        self.digest = digest([dataset.model_dump_json(), list(map(_status, _files(dataset, self._notes))), self._notes])

    def explain(self, index: Index) -> bool:
        """Whether an index that was made since will hold for as long as the digest does: it met no passing fault."""
        return index.all_read and all(note in self._notes for note in index.notes if note.startswith(UNLISTED))
