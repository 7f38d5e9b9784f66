"""Index: look at a dataset's files. It runs before the flow starts, so that bad input stops a run before any work."""

import json
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from knuckleflow.datasets.index import Index, index_dataset
from knuckleflow.datasets.selection import Selection
from knuckleflow.datasets.sources import Sources
from knuckleflow.errors import InputError
from knuckleflow.infra.version import code_version
from knuckleflow.store.digests import digest
from knuckleflow.store.identity import Identity, library_versions
from knuckleflow.store.root import Store
from knuckleflow.study.schema import Dataset
from knuckleflow.tasks.stage import StoredTable, keep_table, kept_table

_FILE = "listing.json"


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


@dataclass(frozen=True)
class Listing:
    """An index whose tables are in the store, under these digests."""

    count: int
    images: str
    imported: dict[str, str]
    left_out: list[tuple[str, str]]
    notes: list[str]

    def indexed(self, dataset: Dataset, store: Store) -> Indexed | None:
        """None if a table has gone, or is damaged."""
        kept = kept_table(store, "index", self.images)
        imported = {tool: table for tool, each in self.imported.items() if (table := kept_table(store, "import", each))}
        if not kept or len(imported) < len(self.imported):
            return None
        images = Selection(dataset.images, kept.file, np.arange(self.count))
        uses = [*memories_of(dataset, store), kept.path, *(table.path for table in imported.values())]
        return Indexed(
            images, imported, [(image, why) for image, why in self.left_out], self.notes, 0, 0, kept.digest, uses
        )


def memories_of(dataset: Dataset, store: Store) -> tuple[Path, Path]:
    """Where the fingerprints of a dataset's images are remembered, and its labels as this code reads them."""
    images = [str(dataset.images), dataset.layout]
    return store.fingerprints(digest(images)), store.fingerprints(digest([images, str(dataset.boxes), code_version()]))


def _listing(found: Index, store: Store) -> Listing:
    return Listing(
        count=len(found.images),
        images=keep_table(store, "index", found.images),
        imported={tool: keep_table(store, "import", table) for tool, table in found.imported.items()},
        left_out=found.left_out,
        notes=found.notes,
    )


def _opened(listing: Listing, dataset: Dataset, store: Store) -> Indexed:
    if not (indexed := listing.indexed(dataset, store)):
        raise FileNotFoundError(f"the index of {dataset.images} has gone from the store; run the study again")
    return indexed


def keep(found: Index, dataset: Dataset, store: Store) -> Indexed:
    """Put an index's tables into the store."""
    return _opened(_listing(found, store), dataset, store)


def index(name: str, dataset: Dataset, store: Store, afresh: bool = False) -> Indexed:
    """Index a dataset, unless none of its files has changed since it last was. `afresh` reads every file again."""
    start, memories, sources = time.monotonic(), memories_of(dataset, store), Sources(dataset)
    inputs = {"files": sources.digest, "code": code_version(), "libraries": library_versions()}
    output = replace(store, forced=time.time_ns() if afresh else 0).output(Identity("listing", 1, {}, inputs))
    indexed = output.find() and Listing(**json.loads((output.folder / _FILE).read_bytes())).indexed(dataset, store)
    if not indexed:
        for memory in memories if afresh else ():
            memory.unlink(missing_ok=True)
        try:
            found = index_dataset(dataset, *memories)
        except InputError as error:
            raise InputError(f"dataset {name}: {error}") from error
        indexed = replace(_opened(listing := _listing(found, store), dataset, store), files_read=found.files_read)
        # A file that changed while it was read has another status now, so this listing is never found again.
        if sources.explain(found):
            with output.writing() as folder:
                (folder / _FILE).write_text(json.dumps(vars(listing)))
    return replace(indexed, seconds=time.monotonic() - start, uses=[*indexed.uses, output.folder])
