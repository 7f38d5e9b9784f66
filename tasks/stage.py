"""What every kind of stage has in common. Caching, states and logging live in the flow that runs them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from knuckleflow.infra.child import Progress
from knuckleflow.store.digests import digest
from knuckleflow.store.identity import Identity
from knuckleflow.store.outputs import Ref
from knuckleflow.store.parts import Parts
from knuckleflow.store.root import Store

_TABLE = "table.parquet"


class Boxes(Protocol):
    """A detector's stored candidates, whose `image` is the image's hash."""

    @property
    def digest(self) -> str: ...

    def read(self) -> pa.Table: ...


@dataclass(frozen=True)
class StoredTable(Ref):
    """A stage's result that is one table."""

    @property
    def file(self) -> Path:
        return self.path / _TABLE

    def read(self) -> pa.Table:
        return pq.ParquetFile(self.file).read()


@dataclass(frozen=True)
class Shard:
    """One task's work. It writes to the store and returns nothing. Shards with the same key do the same work."""

    key: str
    work: Callable[[Progress], None]
    images: int


@dataclass(frozen=True)
class Plan:
    """What a stage still has to compute, or else its result."""

    shards: Sequence[Shard] = ()
    result: Any = None


@dataclass(frozen=True)
class Stage(ABC):
    """A node of a study's graph."""

    name: str
    store: Store
    inputs: tuple[str, ...]  # the names of the results that `plan` receives
    dataset: str  # whose index it reads

    @abstractmethod
    def plan(self, *inputs: Any) -> Plan:
        """Look in the store. This is called again when the shards are done, and must then give the result."""

    def check(self) -> None:  # noqa: B027
        """Raise `InputError` now for what would make the stage fail later."""

    @property
    def effort(self) -> float:
        """A rough cost in training steps, for estimating the time left."""
        return 1


def _write_table(store: Store, identity: Identity, table: pa.Table) -> None:
    with store.output(identity).writing() as folder:
        pq.write_table(table, folder / _TABLE)


def plan_table(store: Store, identity: Identity, compute: Callable[[], pa.Table]) -> Plan:
    """The plan of a stage that computes one table in one task."""
    if found := store.output(identity).find():
        return Plan(result=StoredTable(found.path, found.digest))
    return Plan([Shard(identity.key, lambda _: _write_table(store, identity, compute()), images=0)])


def keep_table(store: Store, kind: str, table: pa.Table) -> StoredTable:
    """Put a table that is already in hand into the store, under its own content."""
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink)
    identity = Identity(kind, 1, {}, {"content": digest(sink.getvalue().to_pybytes())})
    if not store.output(identity).find():
        _write_table(store, identity, table)
    result: StoredTable = plan_table(store, identity, lambda: table).result
    return result


def plan_rows(
    parts: Parts,
    rows: Sequence[str],
    shard_size: int,
    work: Callable[[list[int]], Callable[[Progress], None]],
    result: Callable[[str], object],
) -> Plan:
    """The plan of a per-image stage: shards of the rows that no part holds yet, or the result for the rows' digest.

    The digest ignores the rows' order and which parts hold them.
    """
    held = parts.digests()
    missing = [position for position, row in enumerate(rows) if row not in held]
    if not missing:
        return Plan(result=result(digest({row: held[row] for row in rows})))
    count = -(-len(missing) // shard_size)
    groups = [missing[start::count] for start in range(count)]
    return Plan(
        [Shard(digest([parts.identity.key, [rows[i] for i in group]]), work(group), len(group)) for group in groups]
    )
