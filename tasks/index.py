"""Index: look at a dataset's files. It runs before the flow starts, so that bad input stops a run before any work."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from knuckleflow.datasets.index import index_dataset
from knuckleflow.datasets.selection import Selection
from knuckleflow.errors import InputError
from knuckleflow.store.digests import digest
from knuckleflow.store.root import Store
from knuckleflow.study.schema import Dataset
from knuckleflow.tasks.stage import StoredTable, keep_table


@dataclass(frozen=True)
class Indexed:
    """A dataset's usable images and imported results, in the store."""

    images: Selection
    imported: dict[str, StoredTable]
    left_out: list[tuple[str, str]]
    notes: list[str]
    files_read: int
    seconds: float
    digest: str
    uses: list[Path]


def index(name: str, dataset: Dataset, store: Store, afresh: bool = False) -> Indexed:
    """Index a dataset and keep the tables in the store. `afresh` reads every image again."""
    start, memory = time.monotonic(), store.fingerprints(digest([str(dataset.images), dataset.layout]))
    if afresh:
        memory.unlink(missing_ok=True)
    try:
        found = index_dataset(dataset, memory)
    except InputError as error:
        raise InputError(f"dataset {name}: {error}") from error
    kept = keep_table(store, "index", found.images)
    images = Selection(dataset.images, kept.file, np.arange(len(found.images)))
    imported = {tool: keep_table(store, "import", table) for tool, table in found.imported.items()}
    uses, seconds = [memory, kept.path, *(table.path for table in imported.values())], time.monotonic() - start
    return Indexed(images, imported, found.left_out, found.notes, found.files_read, seconds, kept.digest, uses)
