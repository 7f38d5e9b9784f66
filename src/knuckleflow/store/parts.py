"""A per-image stage's results: Parquet parts that only ever accumulate.

Each row has a `row` key, a `value` and the `digest` of that value. A part is named by
its time of writing and its SHA-256, so it can be checked alone and the oldest copy of a row always wins.
"""

import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from knuckleflow.store.atomic import replacing
from knuckleflow.store.digests import digest, file_digest
from knuckleflow.store.identity import Identity


@dataclass(frozen=True)
class Parts:
    """The place in the store of one identity's rows."""

    folder: Path
    identity: Identity

    def _sound(self) -> Iterator[Path]:
        for path in sorted(self.folder.glob("*-*.parquet")):
            if path.stem.endswith(file_digest(path)):
                yield path

    def digests(self) -> dict[str, str]:
        """The digest of every stored row, by its key."""
        held: dict[str, str] = {}
        for path in reversed(list(self._sound())):
            columns = pq.ParquetFile(path).read(["row", "digest"]).to_pydict()
            held.update(zip(columns["row"], columns["digest"], strict=True))
        return held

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
        with replacing(self.folder / f"{time.time_ns()}-{digest(data)}.parquet") as temporary:
            temporary.write_bytes(data)

    def read(self, rows: Sequence[str]) -> pa.ChunkedArray:
        """The values of `rows`, in that order, each from one part only."""
        wanted = pa.array(rows, pa.string())
        tables = []
        for path in self._sound():
            part = pq.ParquetFile(path)
            if pc.any(needed := pc.is_in(part.read(["row"])["row"], wanted)).as_py():
                tables.append(part.read(["row", "value"]).filter(needed))
        table = pa.concat_tables(tables) if tables else pa.table({"row": wanted[:0]})
        first = pc.index_in(wanted, table["row"])
        if first.null_count:
            raise FileNotFoundError(f"{self.folder} lost {first.null_count} rows during the run; run the study again")
        return table["value"].take(first)
