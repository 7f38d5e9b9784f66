"""The compiled loop behind the `crease` distance: blocks of bits, each at its best shift near one common shift."""

from typing import Any

import numpy as np
from numba import njit, uint64
from numba.extending import intrinsic
from numpy.lib.stride_tricks import sliding_window_view

from knuckleflow.anatomy import Array
from knuckleflow.descriptors.crease import COLUMNS, ROWS
from knuckleflow.errors import InputError

_BLOCK = 8  # cells a side: a row of them is one word
_ALONG, _ACROSS = 7, 6  # the most that two templates are shifted against each other, in cells
_STRETCH = 8  # what a block pays, in bits, for each cell that it strays from the common shift
_LANES, _PROBES = 32, 512  # Templates lie side by side, so that the loops over them become vector instructions.


def _starts(cells: int, reach: int) -> Array:
    margin = (reach + 1) // 2
    return np.linspace(margin, cells - _BLOCK - margin, round((cells - 2 * margin) / _BLOCK)).round().astype(np.intp)


_TOPS, _LEFTS = _starts(ROWS, _ALONG), _starts(COLUMNS, _ACROSS)


def _count_ones(_: Any, word: Any) -> Any:
    return uint64(uint64), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


_ones: Any = intrinsic(_count_ones)


@njit(cache=True, nogil=True)
def _block_costs(probe: Array, gallery: Array, top: int, left: int, costs: Array) -> None:
    """Each template takes half of a shift, which makes the distance symmetric."""
    for down in range(-_ALONG, _ALONG + 1):
        for right in range(-_ACROSS, _ACROSS + 1):
            own = probe[left + (right + 1) // 2, top + (down + 1) // 2 :]
            others, cost = gallery[left - right // 2, top - down // 2 :], costs[down + _ALONG, right + _ACROSS]
            a, b, c, d, e, f, g, h = own[0], own[1], own[2], own[3], own[4], own[5], own[6], own[7]
            for lane in range(_LANES):
                upper = _ones(a ^ others[0, lane]) + _ones(b ^ others[1, lane])
                upper += _ones(c ^ others[2, lane]) + _ones(d ^ others[3, lane])
                lower = _ones(e ^ others[4, lane]) + _ones(f ^ others[5, lane])
                cost[lane] = upper + lower + _ones(g ^ others[6, lane]) + _ones(h ^ others[7, lane])


@njit(cache=True, nogil=True, inline="always")
def _relax(costs: Array, relaxed: Array, step: int) -> None:
    """Let each shift take the cost of one `step` places before or after it, at a price."""
    later, relaxed_later = costs[step:], relaxed[step:]
    for i in range(len(costs)):
        relaxed[i] = costs[i]
    for i in range(len(later)):
        relaxed[i] = min(relaxed[i], np.int16(later[i] + _STRETCH))
    for i in range(len(later)):
        relaxed_later[i] = min(relaxed_later[i], np.int16(costs[i] + _STRETCH))


@njit(cache=True, nogil=True)
def _differing_bits(probes: Array, gallery: Array, bits: Array) -> None:
    costs = np.empty((2 * _ALONG + 1, 2 * _ACROSS + 1, _LANES), np.int16)
    relaxed, totals = np.empty_like(costs), np.empty_like(costs)
    flat, summed, shifts = costs.reshape(-1), totals.reshape(-1), totals.reshape(-1, _LANES)
    for number in range(len(probes)):
        summed[:] = 0
        for top in _TOPS:
            for left in _LEFTS:
                _block_costs(probes[number], gallery, top, left, costs)
                for row in range(len(costs)):
                    _relax(costs[row].reshape(-1), relaxed[row].reshape(-1), _LANES)
                _relax(relaxed.reshape(-1), flat, costs[0].size)
                for i in range(len(flat)):
                    summed[i] += flat[i]
        for shift in range(1, len(shifts)):
            for lane in range(_LANES):
                summed[lane] = min(summed[lane], shifts[shift, lane])
        bits[number] = summed[:_LANES]


def _words(templates: Array) -> Array:
    """The word that starts at each cell: (n, column, row)."""
    windows = sliding_window_view(templates.reshape(-1, ROWS, COLUMNS), _BLOCK, axis=2)
    return np.ascontiguousarray(windows.view(np.uint64)[..., 0].swapaxes(1, 2))


def registered_distances(first: Array, second: Array) -> Array:
    """For templates (n, length) and (m, length)."""
    if first.shape[1] != ROWS * COLUMNS:
        raise InputError(f"a crease template has {ROWS * COLUMNS} bytes, and these have {first.shape[1]}")
    padded = np.pad(second, [(0, -len(second) % _LANES), (0, 0)])
    bits = np.empty((len(padded) // _LANES, len(first), _LANES), np.int16)
    for start in range(0, len(first), _PROBES):
        probes = _words(first[start : start + _PROBES])
        for templates, found in zip(padded.reshape(-1, _LANES, ROWS * COLUMNS), bits, strict=True):
            gallery = np.ascontiguousarray(np.moveaxis(_words(templates), 0, 2))
            _differing_bits(probes, gallery, found[start : start + _PROBES])
    distances = bits.swapaxes(0, 1).reshape(len(first), len(padded))[:, : len(second)]
    return np.asarray(distances / np.float32(8 * _BLOCK**2 * len(_TOPS) * len(_LEFTS)))
