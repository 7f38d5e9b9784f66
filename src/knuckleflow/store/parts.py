"""A per-image stage's results: Parquet parts that only ever accumulate.

Each row has a `row` key, a `value` and the `digest` of that value. A part is named FORCED-TIME-SHA256, so it can be
checked alone. Of the copies of a row, the one forced last wins, and otherwise the oldest.
"""

import json
import time
from collections.abc import Collection, Mapping, Sequence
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
    files: Sequence[Path]

    def read(self, rows: Sequence[str]) -> pa.ChunkedArray:
        """The values of `rows`, in that order, each from one part only."""
        tables = []
        for path in self.files:
            if damage := part_damage(path):
                raise FileNotFoundError(f"{path} {damage}; run the study again")
            tables.append(pq.ParquetFile(path).read())
        table, wanted = pa.concat_tables(tables), pa.array([row + self.digests[row] for row in rows], pa.string())
        return table["value"].take(pc.index_in(wanted, pc.binary_join_element_wise(table["row"], table["digest"], "")))


def find_rows(folder: Path, rows: Mapping[str, str | None], forced: int = 0) -> Held:
    """Those of `rows` that a sound part holds, with the digest given for it if one is.

    Parts from before the time `forced` don't count.
    """
    mark_used(folder)
    lacking, digests, files = set(rows), {}, []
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
                files.append(path)
    return Held(digests, files)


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
        pq.write_table(table.replace_schema_metadata({"manifest": json.dumps(self.identity.manifest(device))}), sink)
        data = sink.getvalue().to_pybytes()
        with replacing(self.folder / f"{self.forced}-{time.time_ns()}-{digest(data)}.parquet") as temporary:
            temporary.write_bytes(data)
