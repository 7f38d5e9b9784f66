"""Projecting the windows of an image by matrix products, and coding the projections: what both ELPs share.

Weights are whole numbers, so every sum is exact, and no device or order of summation changes a code.
"""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from knuckleflow.anatomy import Array

SCALE = 2048
_CHUNK = 16_384


def bin_weights(rho: Array, bins: int) -> Array:
    """Whole weights (pixels, angles, bins) for sample points at `rho` (points, pixels, angles), counted in bins.

    Each point is shared linearly between the two nearest bins.
    """
    shares = (1 - np.abs(rho[..., None] - np.arange(bins))).clip(min=0)
    return np.asarray(np.rint(SCALE * shares.mean(axis=0)))


def windows(planes: Array, side: int, stride: int) -> tuple[tuple[int, ...], Iterator[Array]]:
    """The shape of the map of windows in (cells, height, width), and those windows (n, side x side), some at a time.

    They are float32 for 8 bits, whose sums stay below 2^24, and float64 for 16.
    """
    planes = planes.astype(np.float32 if planes.dtype.itemsize == 1 else np.float64)
    views = sliding_window_view(planes, (side, side), axis=(1, 2))[:, ::stride, ::stride]
    count, rows, columns = views.shape[:3]
    groups = np.array_split(np.arange(count * rows), min(count * rows, 1 + count * rows * columns // _CHUNK))
    return (count, rows, columns), (views[group // rows, group % rows].reshape(-1, side * side) for group in groups)


def encode(projections: Array) -> Array:
    """Equation 5 on (n, projections, bins): a bit is 1 where the next difference is greater. The first is highest."""
    differences = np.diff(np.ascontiguousarray(np.moveaxis(projections, -1, 0)), axis=0)
    codes = np.zeros(projections.shape[:-1], np.int16)
    for rises in differences[1:] > differences[:-1]:
        codes += codes + rises
    return codes
