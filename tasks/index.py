"""Index: look at a dataset's files. It runs before the flow starts, so that bad input stops a run before any work."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from knuckleflow.datasets.index import Index, index_dataset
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


def memory_of(dataset: Dataset, store: Store) -> Path:
    """Where the fingerprints of a dataset's images are remembered."""
    return store.fingerprints(digest([str(dataset.images), dataset.layout]))


def index(name: str, dataset: Dataset, store: Store, afresh: bool = False) -> Indexed:
    """Index a dataset and keep the tables in the store. `afresh` reads every image again."""
    start, memory = time.monotonic(), memory_of(dataset, store)
    if afresh:
        memory.unlink(missing_ok=True)
    try:
        found = index_dataset(dataset, memory)
    except InputError as error:
        raise InputError(f"dataset {name}: {error}") from error
    return replace(keep(found, dataset, store), seconds=time.monotonic() - start)


def keep(found: Index, dataset: Dataset, store: Store) -> Indexed:
    """Put an index's tables into the store."""
    kept = keep_table(store, "index", found.images)
    images = Selection(dataset.images, kept.file, np.arange(len(found.images)))
    imported = {tool: keep_table(store, "import", table) for tool, table in found.imported.items()}
    uses = [memory_of(dataset, store), kept.path, *(table.path for table in imported.values())]
    return Indexed(images, imported, found.left_out, found.notes, found.files_read, 0, kept.digest, uses)
