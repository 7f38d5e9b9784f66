"""What every kind of stage has in common. Caching, locking, states and logging live in the flow that runs them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from knuckleflow.anatomy import Array
from knuckleflow.datasets.selection import EVERY_HASH, Selection, Span
from knuckleflow.hands.decoding import decoded
from knuckleflow.infra.child import Progress
from knuckleflow.store.digests import digest, file_damage, file_digest
from knuckleflow.store.identity import Identity
from knuckleflow.store.outputs import Output, Ref
from knuckleflow.store.parts import Held, Parts
from knuckleflow.store.root import Store
from knuckleflow.study.settings import Decoding

_TABLE = "table.parquet"


class Boxes(Protocol):
    """A detector's stored candidates, whose `image` is the image's hash."""

    @property
    def digest(self) -> str: ...

    def read(self, span: Span = EVERY_HASH) -> pa.Table: ...


def hands_of(boxes: Boxes, images: Selection, decoding: Decoding) -> tuple[Array, Array]:
    """Some images' hands (n, 12, 4) and their scores."""
    blocks = (decoded(boxes.read(span), some.hashes(), decoding) for some, span in images.blocks())
    hands, scores = map(np.concatenate, zip(*blocks, strict=True))
    return hands, scores


@dataclass(frozen=True)
class StoredTable(Ref):
    """A stage's result that is one table. Its digest is the file's."""

    @property
    def file(self) -> Path:
        return self.path / _TABLE

    @property
    def stored_file(self) -> Ref:
        return Ref(self.file, self.digest)

    def metadata(self) -> dict[bytes, bytes]:
        return dict(pq.read_schema(self.file).metadata)

    def read(self, span: Span = EVERY_HASH) -> pa.Table:
        if damage := file_damage(self.file, self.digest):
            raise FileNotFoundError(f"{self.file} {damage}; run the study again")
        if span == EVERY_HASH:
            return pq.ParquetFile(self.file).read()
        return pq.read_table(self.file, filters=[("image", ">=", span[0]), ("image", "<", span[1])], partitioning=None)


@dataclass(frozen=True)
class Shard:
    """One task's work. Shards with the same key do the same work.

    It writes to the store whatever is still lacking when it starts, and gives the number of images that took.
    """

    key: str
    work: Callable[[Progress], int]
    images: int


@dataclass(frozen=True)
class Plan:
    """What a stage still has to compute, or else its result."""

    identity: Identity
    folder: Path
    uses: Sequence[Path]  # what `gc` must keep for it
    shards: Sequence[Shard] = ()
    result: Any = None


@dataclass(frozen=True)
class Stage(ABC):
    """A node of a study's graph."""

    name: str
    store: Store
    inputs: tuple[str, ...]  # the names of the results that `plan` receives
    datasets: tuple[str, ...]  # whose indexes it reads

    kind: ClassVar[str]  # the start of its name
    uses_gpu: ClassVar[bool] = False
    isolated: ClassVar[bool] = False  # whether its shards run in a child of their worker

    @abstractmethod
    def plan(self, *inputs: Any) -> Plan:
        """Look in the store. This is called again when the shards are done, and must then give the result."""

    def check(self) -> None:  # noqa: B027
        """Raise `InputError` now for what would make the stage fail later."""

    @property
    def effort(self) -> float:
        """A rough cost in training steps, for estimating the time left."""
        return 1


Tabulate = Callable[[Progress], "pa.Table | Iterator[pa.Table]"]  # a table, whole or piece by piece


def _write_table(output: Output, compute: Tabulate, progress: Progress) -> int:
    if not output.find():
        pieces = iter([found] if isinstance(found := compute(progress), pa.Table) else found)
        first = next(pieces)
        with output.writing() as folder, pq.ParquetWriter(folder / _TABLE, first.schema) as writer:
            for piece in chain([first], pieces):
                writer.write_table(piece)
    return 0


def _stored(output: Output) -> StoredTable:
    return StoredTable(output.folder, file_digest(output.folder / _TABLE))


def plan_table(store: Store, identity: Identity, compute: Tabulate) -> Plan:
    """The plan of a stage that computes one table in one task."""
    output = store.output(identity)
    plan = partial(Plan, identity, output.folder, [output.folder])
    if output.find():
        return plan(result=_stored(output))
    return plan([Shard(identity.key, partial(_write_table, output, compute), images=0)])


def plan_tables(store: Store, identity: Identity, computes: Sequence[Tabulate]) -> Plan:
    """The plan of a stage that computes several tables, each in a task and an output of its own."""
    plans = [
        plan_table(
            store, replace(identity, parameters={**identity.parameters, "shard": [number, len(computes)]}), compute
        )
        for number, compute in enumerate(computes)
    ]
    shards = [shard for plan in plans for shard in plan.shards]
    results = None if shards else [plan.result for plan in plans]
    return Plan(identity, plans[0].folder, [plan.folder for plan in plans], shards, results)


def _by_content(store: Store, kind: str, content: str) -> Output:
    return store.output(Identity(kind, 1, {}, {"content": content}))


def keep_table(store: Store, kind: str, table: pa.Table) -> str:
    """Put a table that is already in hand into the store. Gives its digest, which it is kept under."""
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink)
    output = _by_content(store, kind, content := digest(data := sink.getvalue().to_pybytes()))
    if not output.find():
        with output.writing() as folder:
            (folder / _TABLE).write_bytes(data)
    return content


def kept_table(store: Store, kind: str, content: str) -> StoredTable | None:
    """What `keep_table` kept, if it is still there and whole."""
    output = _by_content(store, kind, content)
    return _stored(output) if output.find() else None


Compute = Callable[[list[Any], Progress], pa.Array]


def _write_rows(parts: Parts, items: dict[str, Any], compute: Compute, progress: Progress) -> int:
    from knuckleflow.hardware import device

    held = parts.find(items).digests
    if lacking := {row: item for row, item in items.items() if row not in held}:
        parts.append(list(lacking), compute(list(lacking.values()), progress), device().type)
    return len(lacking)


def plan_rows(
    parts: Parts,
    rows: Sequence[str],
    items: Callable[[Array], Iterable[Any]],
    shard_size: Callable[[int], int],
    compute: Compute,
    result: Callable[[Held, str], object],
) -> Plan:
    """The plan of a per-image stage: shards of the rows that no part holds yet, or the result for the rows' digest.

    `items` gives what `compute` needs for some positions in `rows`. The digest ignores the rows' order and their parts.
    """
    held = parts.find(rows)
    missing = np.flatnonzero([row not in held.digests for row in rows])
    if not len(missing):
        return Plan(parts.identity, parts.folder, held.files, result=result(held, digest(held.digests)))
    shards, size = [], shard_size(len(missing))
    # Cut so that a run which starts later finds the same shards among those that are left.
    for some in np.split(missing, range(size, len(missing), size)):
        own = dict(zip((rows[place] for place in some), items(some), strict=True))
        work = partial(_write_rows, parts, own, compute)
        shards.append(Shard(digest([parts.identity.key, list(own)])[:32], work, len(own)))
    return Plan(parts.identity, parts.folder, [parts.folder], shards)
