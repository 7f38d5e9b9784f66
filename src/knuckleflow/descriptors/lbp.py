"""Local binary patterns, as scikit-image codes them: uniform and rotation invariant."""

import math
from typing import Any

import numpy as np
from pydantic import Field

from knuckleflow.anatomy import Array
from knuckleflow.descriptors.base import Describer, Descriptor, one_by_one
from knuckleflow.descriptors.grids import Grid, cells, check_size, grey, histograms


class Lbp(Descriptor):
    """`points` on a circle of `radius` pixels. Each sub-image is coded alone, after cutting."""

    distance, named = "chi-squared", ("points", "radius")

    points: int = Field(8, ge=2, le=64)
    radius: float = Field(1, ge=0.5, le=64)
    grid: Grid = (3, 3)

    @property
    def length(self) -> int:
        return math.prod(self.grid) * (self.points + 2)

    @property
    def smallest(self) -> tuple[int, int]:
        circle = 2 * math.ceil(self.radius) + 1
        return self.grid[0] * circle, self.grid[1] * circle

    def _codes(self, pixels: Array) -> Array:
        from skimage.feature import local_binary_pattern

        return np.asarray(local_binary_pattern(pixels, self.points, self.radius, "uniform"), dtype=np.intp)

    def __call__(self, image: Array) -> Array:
        check_size(pixels := grey(image), self.smallest)
        return histograms(np.stack([self._codes(cell) for cell in cells(pixels, self.grid)]), self.points + 2).ravel()

    def describer(self, precision: object) -> Describer:
        return one_by_one(self)

    def code_maps(self, image: Array) -> dict[str, Array]:
        return {"codes": self._codes(grey(image)) / (self.points + 1)}


def lbp(image: Array, **settings: Any) -> Array:
    """An image's LBP histograms, as float32 (length,). `settings` are the fields of `Lbp`."""
    return Lbp.of(settings)(image)
