"""Encoded local projections. Equations are those of "Facial Recognition with Encoded Local Projections"."""

import math
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from knuckleflow.anatomy import Array
from knuckleflow.descriptors.base import Describer, Descriptor, one_by_one
from knuckleflow.descriptors.grids import Grid, cells, check_size, grey, histograms
from knuckleflow.descriptors.projections import encode, windows
from knuckleflow.descriptors.radon import ANGLES, anchored_matrices, by_amplitude, by_gradient
from knuckleflow.errors import InputError
from knuckleflow.study.settings import ONE_OR_MORE


class Elp(Descriptor):
    """A histogram for each projection of each sub-image: the paper's detached form."""

    distance, uses_gpu, named = "chi-squared", True, ("window",)
    merged: ClassVar[bool] = False

    window: int = Field(10, ge=4, le=12)
    stride: int = Field(1, ge=1)
    homogeneity: float = Field(0.95, gt=0, le=1)
    adjuncts: Annotated[tuple[Annotated[int, Field(gt=0, lt=ANGLES)], ...], ONE_OR_MORE] = (45, 90, 135)
    anchor: Literal["amplitude", "gradient"] = "amplitude"
    bits: int | None = Field(None, ge=1, le=16)
    grid: Grid = (3, 3)

    @property
    def _bins(self) -> int:
        return 1 << (self.window - 2)

    @property
    def length(self) -> int:
        return math.prod(self.grid) * self._bins * (1 if self.merged else 1 + len(self.adjuncts))

    @property
    def smallest(self) -> tuple[int, int]:
        return self.grid[0] * self.window, self.grid[1] * self.window

    def _textured(self, pixels: Array, bits: int) -> Array:
        """Equation 2 for windows (n, pixels)."""
        sums, squares = np.einsum("ij->i", pixels).astype(float), np.einsum("ij,ij->i", pixels, pixels)
        # Pixels lie no closer to their median than to their mean, so most windows need no median.
        textured = squares - sums**2 / pixels.shape[1] > ((1 - self.homogeneity) * 2**bits + 1) ** 2
        doubtful = np.sort(pixels[~textured], axis=1).astype(float)
        middle = (pixels.shape[1] - 1) / 2
        median = (doubtful[:, [math.floor(middle)]] + doubtful[:, [math.ceil(middle)]]) / 2
        textured[~textured] = 1 - np.sqrt(((doubtful - median) ** 2).sum(axis=1)) / 2**bits < self.homogeneity
        return np.asarray(textured)

    def _projections(self, pixels: Array, device: str | None) -> Array:
        """The anchor and adjunct projections (n, projections, bins) of windows (n, pixels)."""
        anchors = (by_amplitude if self.anchor == "amplitude" else by_gradient)(pixels, self.window, device)
        matrices = anchored_matrices(self.window, pixels.dtype, self.adjuncts)
        order = np.argsort(anchors, kind="stable")
        found = np.empty((len(pixels), matrices.shape[2]), pixels.dtype)
        for rows in np.split(order, 1 + np.flatnonzero(np.diff(anchors[order]))):
            found[rows] = pixels[rows] @ matrices[anchors[rows[0]]]
        return found.reshape(len(pixels), -1, self.window)

    def codes(self, image: Array, device: str | None = None) -> Array:
        """Each window's codes (sub-images, rows, columns, projections), or -1 where it is homogeneous."""
        check_size(pixels := grey(image), self.smallest)
        bits = self.bits or 8 * pixels.dtype.itemsize
        if bits > 8 * pixels.dtype.itemsize:
            raise InputError(f"`bits` is {bits}, and the image has 8; knuckle crops and colour files are read with 8")
        if int(pixels.max()) >> bits:
            raise InputError(f"`bits` is {bits}, and the image has a pixel of {pixels.max()}")
        shape, chunks = windows(cells(pixels, self.grid), self.window, self.stride)
        found = []
        for chunk in chunks:
            found.append(encode(self._projections(chunk, device)))
            found[-1][~self._textured(chunk, bits)] = -1
        return np.concatenate(found).reshape(*shape, -1)

    def __call__(self, image: Array, device: str | None = None) -> Array:
        codes = self.codes(image, device)
        if not self.merged:
            codes = np.where(codes < 0, -1, codes + self._bins * np.arange(codes.shape[-1]))
        return histograms(codes, self.length // len(codes)).ravel()

    def describer(self, precision: object) -> Describer:
        from knuckleflow.hardware import gpu_device

        return one_by_one(lambda image: self(image, gpu_device()))

    def code_maps(self, image: Array) -> dict[str, Array]:
        codes = self.model_copy(update={"grid": (1, 1)}).codes(image)[0]
        shown = np.where(codes < 0, np.nan, codes / (self._bins - 1))
        titles = ["anchor", *(f"anchor + {angle}°" for angle in self.adjuncts)]
        return dict(zip(titles, np.moveaxis(shown, -1, 0), strict=True))


class MergedElp(Elp):
    """One histogram for all projections of each sub-image."""

    merged = True


def elp(image: Array, *, merged: bool = False, device: str | None = None, **settings: Any) -> Array:
    """An image's ELP histograms, as float32 (length,). `settings` are the fields of `Elp`; `device` is torch's."""
    return (MergedElp if merged else Elp).of(settings)(image, device)


def elp_codes(image: Array, *, device: str | None = None, **settings: Any) -> Array:
    """The codes (rows, columns, projections) of a whole image's windows, or -1 where one is homogeneous."""
    return np.asarray(Elp.of(dict(**settings, grid=1)).codes(image, device)[0])
