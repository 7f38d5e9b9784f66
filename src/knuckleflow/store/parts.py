"""A per-image stage's results: Parquet parts that only ever accumulate.

Each row has a `row` key, a `value` and the `digest` of that value. A part is named FORCED-TIME-SHA256, so it can be
checked alone. Of the copies of a row, the one forced last wins, and otherwise the oldest.
"""

import json
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from knuckleflow.store.atomic import mark_used, replacing
from knuckleflow.store.digests import digest, file_damage
from knuckleflow.store.identity import Identity

PART_NAMES = "[0-9]*-[0-9]*-*.parquet"


def part_damage(path: Path) -> str | None:
    """What is wrong with a part, if anything."""
    return file_damage(path, path.stem.rpartition("-")[2])


def _forced(path: Path) -> int:
    return int(path.name.partition("-")[0])


@dataclass(frozen=True)
class Held:
    """Stored rows: the digest of each, and the parts that hold them. Parts written later don't change what is read."""

    digests: Mapping[str, str]
    places: Mapping[str, Path]

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys(self.places.values()))

    def only(self, rows: Collection[str]) -> "Held":
        return Held({row: self.digests[row] for row in rows}, {row: self.places[row] for row in rows})

    def each(self, rows: Sequence[str]) -> Iterator[tuple[list[int], Iterator[pa.Scalar]]]:
        """Part by part, some positions in `rows` and their values."""
        for places, values, found in self._parts(rows):
            yield places, map(values.__getitem__, found.to_pylist())

    def read(self, rows: Sequence[str]) -> pa.ChunkedArray:
        """The values of `rows`, in that order."""
        order, chunks = [], []
        for places, values, found in self._parts(rows):
            order += places
            chunks += values.take(found).chunks
        return pa.chunked_array(chunks).take(pc.sort_indices(order))

    def _parts(self, rows: Sequence[str]) -> Iterator[tuple[list[int], pa.ChunkedArray, pa.Array]]:
        wanted = defaultdict(list)
        for place, row in enumerate(rows):
            wanted[self.places[row]].append(place)
        for path, places in wanted.items():
            if damage := part_damage(path):
                raise FileNotFoundError(f"{path} {damage}; run the study again")
            table = pq.ParquetFile(path).read()
            yield places, table["value"], pc.index_in([rows[place] for place in places], table["row"])


def find_rows(folder: Path, rows: Mapping[str, str | None], forced: int = 0) -> Held:
    """Those of `rows` that a sound part holds, with the digest given for it if one is.

    Parts from before the time `forced` don't count.
    """
    mark_used(folder)
    lacking, digests, places = set(rows), {}, {}
    for path in sorted(folder.glob(PART_NAMES), key=lambda path: (-_forced(path), path.name)):
        if not lacking or _forced(path) < forced:
            break
        with suppress(OSError, ValueError, KeyError, pa.ArrowException):  # A damaged part holds nothing.
            columns = pq.ParquetFile(path).read(["row", "digest"]).to_pydict()
            stored = zip(columns["row"], columns["digest"], strict=True)
            found = {row: held for row, held in stored if row in lacking and rows[row] in (None, held)}
            if found and not part_damage(path):
                digests.update(found)
                lacking.difference_update(found)
                places.update(dict.fromkeys(found, path))
    return Held(digests, places)


@dataclass(frozen=True)
class Parts:
    """The place in the store of one identity's rows."""

    folder: Path
    identity: Identity
    forced: int = 0

    def find(self, rows: Collection[str]) -> Held:
        """Those of `rows` that need no computing."""
        return find_rows(self.folder, dict.fromkeys(rows), self.forced)

    def append(self, rows: Sequence[str], values: pa.Array, device: str = "cpu") -> None:
        """Store one value for each row key."""
        digests = [
            digest(pa.record_batch([values.take([i])], ["value"]).serialize().to_pybytes()) for i in range(len(rows))
        ]
        table = pa.table(
            {"row": pa.array(rows, pa.string()), "digest": pa.array(digests, pa.string()), "value": values}
        )
        sink = pa.BufferOutputStream()
        table = table.replace_schema_metadata({"manifest": json.dumps(self.identity.manifest(device))})
        pq.write_table(table, sink, compression="none")  # Features and hashes hardly compress, and are read often.
        data = sink.getvalue().to_pybytes()
        with replacing(self.folder / f"{self.forced}-{time.time_ns()}-{digest(data)}.parquet") as temporary:
            temporary.write_bytes(data)
