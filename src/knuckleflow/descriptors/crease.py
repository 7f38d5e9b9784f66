"""The pattern of a knuckle's creases, as one bit for each place and filter: whether a ridge lies there."""

from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field

from knuckleflow.anatomy import Array
from knuckleflow.descriptors.base import Describer, Descriptor, one_by_one
from knuckleflow.descriptors.crops import Crop
from knuckleflow.descriptors.grids import check_size, grey

if TYPE_CHECKING:
    from knuckleflow.hardware import Precision

ROWS, COLUMNS = 32, 24  # cells along and across the finger, of a byte each
_CELL = 2  # pixels a side
# Each filter's angle from the line across the finger, near which most creases run, and its wavelength in pixels.
_ANGLES = np.array([0, 0, 0.35, -0.35, 0.7, -0.7, 1.25, -1.25])
_WAVELENGTHS = np.array([5.25, 9.8, 5.95, 5.95, 8.4, 8.4, 7, 7])
_WIDTH, _LENGTH, _REACH = 0.4, 0.6, 12  # a filter's envelope across and along a crease in wavelengths, and its radius
_DARK, _FLAT = 1 / 32, 1e-4  # Brightness is taken in logs from this share of white. A weaker response is none.


@cache
def _filters() -> Array:
    """Even Gabor filters (pixel, pixel, 8) that ignore brightness."""
    down, right = np.mgrid[-_REACH : _REACH + 1, -_REACH : _REACH + 1][..., None] / _WAVELENGTHS
    across, along = down * np.cos(_ANGLES) + right * np.sin(_ANGLES), right * np.cos(_ANGLES) - down * np.sin(_ANGLES)
    envelope, wave = np.exp(-((across / _WIDTH) ** 2 + (along / _LENGTH) ** 2) / 2), np.cos(2 * np.pi * across)
    return np.asarray(envelope * (wave - np.average(wave, axis=(0, 1), weights=envelope)), np.float32)


def crease_template(image: Array) -> Array:
    """The bytes (768,) of a grey or RGB picture of a knuckle, whose finger runs along its longer side, or else up."""
    import cv2

    check_size(pixels := grey(image), (ROWS, ROWS))
    pixels = (pixels.T if pixels.shape[1] > pixels.shape[0] else pixels) / np.iinfo(pixels.dtype).max
    light = np.log(cv2.resize(pixels, (_CELL * COLUMNS, _CELL * ROWS), interpolation=cv2.INTER_AREA) + _DARK)
    padded = np.pad((light - light.mean()).astype(np.float32), _REACH, "edge")
    windows = sliding_window_view(padded, _filters().shape[:2])[::_CELL, ::_CELL]
    return np.packbits(np.tensordot(windows, _filters()) > _FLAT)


class Crease(Descriptor):
    """Its distance registers two templates, so it forgives a crop that is off or a finger that bends."""

    distance, dtype = "crease", "uint8"

    size: int = Field(2 * ROWS, ge=ROWS, le=1024)
    crop: Crop = "aligned"

    @property
    def length(self) -> int:
        return ROWS * COLUMNS

    @property
    def smallest(self) -> tuple[int, int]:
        return ROWS, ROWS

    def describer(self, precision: "Precision") -> Describer:
        return one_by_one(crease_template)

    def detail(self, features: Array) -> Array:
        """The share of bits that change from one row to the next."""
        return np.asarray(np.bitwise_count(features[..., COLUMNS:] ^ features[..., :-COLUMNS]).mean(axis=-1) / 8)

    def code_maps(self, image: Array) -> dict[str, Array]:
        bits = np.unpackbits(crease_template(image)).reshape(ROWS, COLUMNS, -1)
        return {"fine creases": bits[..., 0], "coarse creases": bits[..., 1]}
