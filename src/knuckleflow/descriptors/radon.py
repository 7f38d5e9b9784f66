"""The Radon transform of a window as a matrix, and the search for the anchor among its 180 angles."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from knuckleflow.anatomy import Array
from knuckleflow.descriptors.projections import bin_weights

ANGLES = 180
_CACHED = 200_000  # So many products stay in a core's cache.
_TIERS = (0.015, 0.04, 0.09, 0.18, 0.33, 0.65, 1)  # shares of the bins, the heaviest first


@cache
def radon_matrix(side: int, dtype: np.dtype[Any]) -> Array:
    """Equation 1 as weights (pixels, angles x bins). Each pixel is four points, and y points up."""
    origin, theta = (side + 1) // 2 - 1, np.deg2rad(np.arange(ANGLES))
    row, column = np.divmod(np.arange(side * side)[:, None], side)
    quarters = [(column - origin + dx, origin - row + dy) for dx in (-0.25, 0.25) for dy in (-0.25, 0.25)]
    rho = np.array([x * np.cos(theta) + y * np.sin(theta) for x, y in quarters])
    return bin_weights(rho + origin, side).reshape(side * side, -1).astype(dtype)


@cache
def anchored_matrices(side: int, dtype: np.dtype[Any], adjuncts: tuple[int, ...]) -> Array:
    """For each anchor, the weights of its own and its adjunct projections: (angles, pixels, projections x bins)."""
    by_angle = radon_matrix(side, dtype).reshape(-1, ANGLES, side)
    chosen = by_angle[:, (np.arange(ANGLES)[:, None] + (0, *adjuncts)) % ANGLES]
    return np.ascontiguousarray(chosen.swapaxes(0, 1)).reshape(ANGLES, side * side, -1)


def _products(pixels: Array, matrix: Array, device: str | None) -> Iterator[Any]:
    """The product, in blocks of rows as NumPy arrays, or whole as a tensor on a torch device."""
    if device:
        import torch

        # float64 is out of reach of autocast and TF32, which would round the sums.
        yield torch.from_numpy(pixels).to(device).double() @ torch.from_numpy(matrix).to(device).double()
    else:
        rows = _CACHED // matrix.shape[1]
        yield from (pixels[start : start + rows] @ matrix for start in range(0, len(pixels), rows))


def _first_maxima(blocks: Iterator[Any], device: str | None) -> Array:
    return np.concatenate([block.argmax(1).cpu().numpy() if device else block.argmax(1) for block in blocks])


@cache
def _tiers(side: int, dtype: np.dtype[Any]) -> tuple[list[tuple[Array, Array]], Array]:
    """Ever larger sets of bins, with their weights, and the greatest total weight of a bin outside each."""
    matrix = radon_matrix(side, dtype)
    totals = matrix.sum(axis=0, dtype=float)
    heaviest, counts = np.argsort(-totals), [round(share * len(totals)) for share in _TIERS]
    sets = [np.sort(heaviest[:count]) for count in counts]
    return [(bins, np.ascontiguousarray(matrix[:, bins])) for bins in sets], totals[heaviest[counts[:-1]]]


def by_amplitude(pixels: Array, side: int, device: str | None) -> Array:
    """Equation 4 for windows (n, pixels): the angle of the largest bin, and of those that tie the lowest."""
    if device:
        return _first_maxima(_products(pixels, radon_matrix(side, pixels.dtype), device), device) // side
    # A bin holds at most its total weight times the brightest pixel. Where that is less than some heavy bin holds, it
    # can't win. In photographs this leaves a fifth of the bins or fewer, and the answer is the same.
    tiers, outside = _tiers(side, pixels.dtype)
    reached = (tiers[0][1].T @ pixels.T).max(axis=0)
    needed = (outside[:, None] * pixels.max(axis=1) >= reached).sum(axis=0)
    anchors = np.empty(len(pixels), np.int16)
    for tier, (bins, matrix) in enumerate(tiers):
        if len(rows := np.flatnonzero(needed == tier)):
            anchors[rows] = bins[_first_maxima(_products(pixels[rows], matrix, None), None)] // side
    return anchors


def by_gradient(pixels: Array, side: int, device: str | None) -> Array:
    """Equation 3, read as the sum of absolute differences, since as printed it telescopes."""
    steps = np.diff(radon_matrix(side, np.dtype(float)).reshape(-1, ANGLES, side)).reshape(side * side, -1)
    blocks = _products(pixels, steps, device)  # in float64, because the sum can pass 2^24
    return _first_maxima((abs(block).reshape(len(block), ANGLES, -1).sum(2) for block in blocks), device)
