"""The images of a dataset that one stage works on."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from knuckleflow.anatomy import KNUCKLES, Array
from knuckleflow.boxes import move_boxes
from knuckleflow.copies import COPIES
from knuckleflow.datasets.names import in_gallery
from knuckleflow.hands.pose import sides
from knuckleflow.images import Photo, photo_key
from knuckleflow.matching.roster import Roster
from knuckleflow.store.digests import digest

TRAIT = "trait "  # before the name of a metadata column in an index
Span = tuple[str, str]  # the hashes from the first, up to but not including the second
EVERY_HASH: Span = ("", "g")
_BLOCK = 16_384


@lru_cache(maxsize=24)
def _read_column(index: Path, name: str) -> pa.ChunkedArray:
    """An index is stored under its content, so it never changes."""
    return pq.ParquetFile(index).read([name])[name]


@dataclass(frozen=True)
class Selection:
    """Some rows of a stored index, in the order of their hashes. It is small enough to send to a worker."""

    folder: Path  # where the images are
    index: Path
    rows: Array
    mirror_left: bool = False
    copy: str | None = None  # one of `COPIES`
    sides: Array | None = None  # in place of the index's

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Array | slice) -> Self:
        """Narrow by a mask, positions or a slice."""
        return replace(self, rows=self.rows[chosen], sides=None if self.sides is None else self.sides[chosen])

    def blocks(self) -> Iterator[tuple[Self, Span]]:
        """Few enough images at a time to hold all their boxes. Together the spans have every hash there is."""
        cuts = [EVERY_HASH[0], *self[_BLOCK::_BLOCK].hashes(), EVERY_HASH[1]]
        return ((self[number * _BLOCK : (number + 1) * _BLOCK], span) for number, span in enumerate(pairwise(cuts)))

    def within(self, span: Span) -> Self:
        hashes = self._column("sha256")
        return self[slice(*(bisect_left(hashes, end, key=pa.StringScalar.as_py) for end in span))]

    def mirroring_left(self) -> Self:
        """The same images under M2."""
        return replace(self, mirror_left=True)

    def copied(self, copy: str) -> Self:
        """Changed copies of the same images. The mirror image of a right hand is a left hand."""
        other = {"left": "right", "right": "left"}
        sides = np.array([other.get(side) for side in self.column("side")]) if COPIES[copy].mirrored else self.sides
        return replace(self, copy=copy, sides=sides)

    def with_sides(self, hands: Array) -> Self:
        """The same images, where each unknown side is that of its hand in (n, 12, 4), if that shows one."""
        return replace(self, sides=np.where(self.has("side"), self.column("side"), sides(hands)))

    def _column(self, name: str) -> pa.ChunkedArray:
        if name == "side" and self.sides is not None:
            return pa.chunked_array([self.sides], pa.string())
        return _read_column(self.index, name).take(self.rows)

    def column(self, name: str) -> Array:
        """One column of the index, with None where a value is unknown."""
        return np.asarray(self._column(name))

    def has(self, name: str) -> Array:
        """The mask of the images for which a column is known."""
        return np.asarray(self._column(name).is_valid())

    def hashes(self) -> list[str]:
        """The images' SHA-256s, which stand for their names inside the store."""
        return list(self.column("sha256"))

    def identities(self) -> Array:
        """Each image's subject, with its side if that is known: a person's two hands are two identities."""
        pairs = zip(self.column("subject"), self.column("side"), strict=True)
        return np.array([f"{subject} {side}" if side else subject for subject, side in pairs])

    def owners(self) -> Array:
        """Each image's subject. Where that is unknown, the image stands for one."""
        return np.where(self.has("subject"), self.column("subject"), self.column("sha256")).astype(str)

    def traits(self) -> dict[str, Array]:
        """The metadata columns that results are broken down by."""
        names = [name for name in pq.read_schema(self.index).names if name.startswith(TRAIT)]
        return {name.removeprefix(TRAIT): self.column(name).astype(str) for name in names}

    def roster(self, gallery: str | None) -> Roster:
        """Whose the images are, with a glob for any gallery."""
        return Roster(
            self.column("subject").astype(str),
            self.column("side").astype(str),
            np.array([in_gallery(image, gallery) for image in self.column("image")]) if gallery else None,
            self.traits(),
        )

    def _mirrored(self) -> list[bool]:
        return list(((self.column("side") == "left") & self.mirror_left).tolist())

    def photos(self) -> list[Photo]:
        """The images as models see them: under M2, left hands are mirrored."""
        rows = zip(self.column("image"), self.hashes(), self._mirrored(), strict=True)
        return [Photo(self.folder / image, sha256, mirrored, self.copy) for image, sha256, mirrored in rows]

    def row_keys(self) -> list[str]:
        """Those of `photos`, which take longer to make."""
        return [photo_key(*each, self.copy) for each in zip(self.hashes(), self._mirrored(), strict=True)]

    def truth(self) -> Array:
        """The labelled boxes (n, 12, 4), NaN where there is none."""
        hands = np.full((len(self), len(KNUCKLES), 4), np.nan)
        hands[self.has("boxes")] = np.asarray(pc.list_flatten(self._column("boxes"))).reshape(-1, len(KNUCKLES), 4)
        if self.copy:
            for hand, *size in zip(hands, self.column("width"), self.column("height"), strict=True):
                hand[:] = move_boxes(hand, COPIES[self.copy].geometry(*size)[0])
        return hands

    def labels_digest(self) -> str:
        """The digest of the images' contents and boxes, whatever their names."""
        return digest([self.hashes(), digest(self.truth().tobytes())])
