"""The hands that were read from labels, remembered so that unchanged labels aren't read again."""

import json
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from knuckleflow.anatomy import KNUCKLES, Array
from knuckleflow.datasets.hands import Met
from knuckleflow.store.atomic import replacing


class Readings:
    """Only sound labels are remembered, in the file `memory`, each with what was met in reading it."""

    def __init__(self, memory: Path | None) -> None:
        self._memory, self._faulty, self._sound = memory, Met(), Counter[str]()
        self._known: dict[str, tuple[Array, str]] = {}
        self._used: dict[str, tuple[Array, str]] = {}
        with suppress(OSError, KeyError, pa.ArrowException):
            if memory:
                table = pq.ParquetFile(memory, page_checksum_verification=True).read()
                hands = np.frombuffer(b"".join(table["hand"].to_pylist())).reshape(-1, len(KNUCKLES), 4)
                self._known = dict(
                    zip(table["key"].to_pylist(), zip(hands, table["met"].to_pylist(), strict=True), strict=True)
                )

    def hand(self, key: str, read: Callable[[Met], Array]) -> Array:
        """What `read` gives. `key` must cover all that it depends on."""
        if not (found := self._known.get(key)):
            try:
                found = read(met := Met()), json.dumps(list((+met).items()))
            except Exception:
                self._faulty.update(met)
                raise
        self._used[key] = found
        self._sound[found[1]] += 1
        return found[0]

    def met(self) -> Met:
        """All that was met in the labels that were asked for."""
        met = Met()
        for text, times in self._sound.items():
            met.update({tuple(what): count * times for what, count in json.loads(text)})
        return met + self._faulty

    def save(self) -> None:
        """Forget the labels that were not asked for."""
        if self._memory and self._used and self._used.keys() != self._known.keys():
            hands, met = zip(*self._used.values(), strict=True)
            table = pa.table({"key": list(self._used), "hand": [hand.tobytes() for hand in hands], "met": met})
            with replacing(self._memory) as temporary:
                pq.write_table(table, temporary, write_page_checksum=True, compression="none", use_dictionary=["met"])
