"""Upright ELP, for aligned images: fixed angles in place of the anchor, at several scales."""

import math
from functools import cache
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from knuckleflow.anatomy import Array
from knuckleflow.descriptors.base import Describer, Descriptor, one_by_one
from knuckleflow.descriptors.grids import Grid, cells, check_size, grey, histograms
from knuckleflow.descriptors.projections import bin_weights, encode, windows
from knuckleflow.study.settings import ONE_OR_MORE

_ANGLES, _BINS = (0, 45, 90, 135), 10
_CODES = 1 << (_BINS - 2)


@cache
def disc_matrix(side: int, dtype: np.dtype[Any]) -> Array:
    """Weights (pixels, angles x bins) of the disc inside a window, whose diameter the bins span."""
    row, column = np.divmod(np.arange(side * side)[:, None], side)
    x, y, theta = column - (side - 1) / 2, (side - 1) / 2 - row, np.deg2rad(_ANGLES)
    rho = (x * np.cos(theta) + y * np.sin(theta)) * _BINS / side + (_BINS - 1) / 2
    weights = bin_weights(rho[None], _BINS) * (np.hypot(x, y) <= side / 2)[..., None]
    return np.asarray(weights.reshape(side * side, -1), dtype=dtype)


class UprightElp(Descriptor):
    """Square roots of detached histograms, for each window and grid. Two images' cosine is the mean over those."""

    distance = "cosine"

    windows: Annotated[tuple[Annotated[int, Field(ge=10, le=64)], ...], ONE_OR_MORE] = Field((10, 14, 20), min_length=1)
    grids: Annotated[tuple[Grid, ...], ONE_OR_MORE] = Field(((3, 3), (6, 6)), min_length=1)

    @property
    def length(self) -> int:
        return len(self.windows) * sum(map(math.prod, self.grids)) * len(_ANGLES) * _CODES

    @property
    def smallest(self) -> tuple[int, int]:
        rows, columns = (max(counts) for counts in zip(*self.grids, strict=True))
        return max(self.windows) - 1 + rows, max(self.windows) - 1 + columns

    def codes(self, pixels: Array, side: int) -> Array:
        """The codes (angles, rows, columns) of the windows of one size."""
        # A bin of a disc over 16 pixels wide can pass 2^24, and 16 bits get float64.
        shape, chunks = windows(pixels[None].astype(np.uint16) if side > 16 else pixels[None], side, stride=1)
        found = []
        for chunk in chunks:
            matrix = disc_matrix(side, chunk.dtype)
            means = chunk @ matrix / matrix.sum(axis=0, dtype=float)
            found.append(encode(means.reshape(-1, len(_ANGLES), _BINS)))
        return np.concatenate(found).T.reshape(-1, *shape[1:])

    def __call__(self, image: Array) -> Array:
        check_size(pixels := grey(image), self.smallest)
        blocks = []
        for side in self.windows:
            codes = self.codes(pixels, side) + _CODES * np.arange(len(_ANGLES))[:, None, None]
            for grid in self.grids:
                shares = histograms(cells(codes, grid).swapaxes(0, 1), len(_ANGLES) * _CODES)
                blocks.append(np.sqrt(shares.ravel() / len(shares)))  # of length 1
        return np.asarray(np.concatenate(blocks) / math.sqrt(len(blocks)))

    def describer(self, precision: object) -> Describer:
        return one_by_one(self)

    def code_maps(self, image: Array) -> dict[str, Array]:
        check_size(image, self.smallest)
        codes = self.codes(grey(image), self.windows[0]) / (_CODES - 1)
        return {f"{angle}°": plane for angle, plane in zip(_ANGLES, codes, strict=True)}


def upright_elp(image: Array, **settings: Any) -> Array:
    """An image's upright ELP, as a float32 unit vector (length,). `settings` are the fields of `UprightElp`."""
    return UprightElp.of(settings)(image)
