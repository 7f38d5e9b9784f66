"""The images of a dataset that one stage works on."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from knuckleflow.anatomy import KNUCKLES, Array
from knuckleflow.images import Photo
from knuckleflow.store.digests import digest


@dataclass(frozen=True)
class Selection:
    """Some rows of a stored index, in the order of their hashes. It is small enough to send to a worker."""

    folder: Path  # where the images are
    index: Path
    rows: Array
    mirror_left: bool = False

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Array | slice) -> Self:
        """Narrow by a mask, positions or a slice."""
        return replace(self, rows=self.rows[chosen])

    def mirroring_left(self) -> Self:
        """The same images under M2."""
        return replace(self, mirror_left=True)

    def _column(self, name: str) -> pa.ChunkedArray:
        return pq.ParquetFile(self.index).read([name])[name].take(self.rows)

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

    def photos(self) -> list[Photo]:
        """The images as models see them: under M2, left hands are mirrored."""
        rows = zip(self.column("image"), self.hashes(), self.column("side"), strict=True)
        return [Photo(self.folder / image, sha256, self.mirror_left and side == "left") for image, sha256, side in rows]

    def truth(self) -> Array:
        """The labelled boxes (n, 12, 4), NaN where there is none."""
        hands = np.full((len(self), len(KNUCKLES), 4), np.nan)
        hands[self.has("boxes")] = np.asarray(pc.list_flatten(self._column("boxes"))).reshape(-1, len(KNUCKLES), 4)
        return hands

    def labels_digest(self) -> str:
        """The digest of the images' contents and boxes, whatever their names."""
        return digest([self.hashes(), digest(self.truth().tobytes())])
