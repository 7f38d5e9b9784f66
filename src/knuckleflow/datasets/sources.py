"""Telling, without reading them, whether the files that a dataset rests on have changed."""

from collections.abc import Iterator
from pathlib import Path

from knuckleflow.datasets.layouts import hand_info
from knuckleflow.datasets.names import list_files
from knuckleflow.formats.yolo import class_files
from knuckleflow.images import SUFFIXES
from knuckleflow.store.digests import digest, file_status
from knuckleflow.study.schema import Dataset


def _files(dataset: Dataset, notes: list[str]) -> Iterator[str]:
    yield from (f"{dataset.images}/{name}" for name in list_files(dataset.images, SUFFIXES, notes))
    named = [dataset.metadata, dataset.boxes, *dataset.predictions.values(), *dataset.keypoints.values()]
    found: list[Path | None] = [hand_info(dataset.images), *(class_files(dataset.boxes) if dataset.boxes else ())]
    for path in filter(None, named + found):
        yield from (f"{path}/{name}" for name in list_files(path, [""], notes)) if path.is_dir() else [str(path)]


def _status(path: str) -> str:
    try:
        return f"{path} {file_status(path)}"
    except OSError as error:
        return str(error)


def sources_digest(dataset: Dataset) -> str:
    """The digest of a dataset's settings, and of the name and status of every file that its index may read."""
    notes: list[str] = []
    return digest([dataset.model_dump_json(), list(map(_status, _files(dataset, notes))), notes])
