"""Where the results of a finished comparison of hands lie, so that they can be used without its study."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, TypeAdapter

from knuckleflow import registry
from knuckleflow.descriptors.base import Descriptor
from knuckleflow.matching.roster import Roster
from knuckleflow.matching.templates import Stored
from knuckleflow.store.digests import file_damage
from knuckleflow.store.outputs import Ref
from knuckleflow.store.parts import find_rows
from knuckleflow.study.settings import Decoding, Handedness

FILE = "matchers.json"


def checked(store: Path, file: Ref) -> Path:
    """The place of a file that is as it was recorded."""
    if damage := file_damage(store / file.path, file.digest):
        raise FileNotFoundError(f"{store / file.path} {damage}; run the study again")
    return store / file.path


def stored_table(store: Path, file: Ref) -> pa.Table:
    """Read a table that is as it was recorded."""
    return pq.ParquetFile(checked(store, file)).read()


class Matcher(BaseModel):
    """A descriptor, and the folder of its features."""

    kind: str
    settings: dict[str, Any]
    weights: Ref | None
    parts: Path

    @property
    def descriptor(self) -> Descriptor:
        found: Descriptor = registry.load(registry.DESCRIPTORS, self.kind).of(self.settings)
        return found


class Finished(BaseModel):
    """Paths in the store are relative to it."""

    dataset: str
    train: str | None
    handedness: Handedness
    detector: str
    matcher: str
    protocol: str | None
    stage: str
    subjects: int
    decoding: Decoding
    model: Ref | None
    plugins: Path
    index: Path
    matchers: list[Matcher]
    survey: Ref
    figures: Ref

    def templates(self, store: Path, images: pa.Table) -> list[Stored]:
        """The features of some rows of its evidence."""
        found = []
        for number, matcher in enumerate(self.matchers):
            rows, digests = (images[f"{name} {number}"].to_pylist() for name in ("row", "digest"))
            held, descriptor = (
                find_rows(store / matcher.parts, dict(zip(rows, digests, strict=True))),
                matcher.descriptor,
            )
            if len(held.digests) < len(rows):
                raise FileNotFoundError("its features are no longer in the store")
            found.append(Stored(descriptor.distance, descriptor.dtype, descriptor.length, held, dict(enumerate(rows))))
        return found


FinishedList = TypeAdapter(list[Finished])


def roster_of(images: pa.Table) -> Roster:
    """Whose some rows of the evidence are."""
    gallery = np.asarray(images["gallery"]) if "gallery" in images.column_names else None
    return Roster(np.asarray(images["subject"]), np.asarray(images["side"]), gallery)
