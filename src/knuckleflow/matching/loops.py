"""The compiled loops that run once for every pair."""

import numpy as np
from numba import njit

from knuckleflow.anatomy import Array

Finder = tuple[Array, Array, Array, np.float32, np.float32]
_LANES, _NONE = 32, 255


@njit(cache=True, nogil=True)
def add_evidence(distances: Array, models: Array, terms: Array, evidence: Array, total: Array, shared: Array) -> None:
    """Weigh one knuckle's distances (matchers, n, m) into `evidence`, and add it to the `total` of pairs that have it.

    `terms` (matchers, models, 4) are those of `min(max(a - b * distance, low), high)`.
    """
    for i in range(len(models)):
        own = evidence[i]
        own[:] = 0
        for matcher in range(len(distances)):
            row, term = distances[matcher, i], terms[matcher]
            for j in range(len(row)):
                model = np.uint8(models[i, j])
                value = term[model, 0] - term[model, 1] * row[j]
                value = term[model, 2] if value < term[model, 2] else value  # NaN stays.
                own[j] += term[model, 3] if value > term[model, 3] else value
        for j in range(len(own)):
            known = own[j] == own[j]
            total[i, j] += own[j] if known else np.float32(0)
            shared[i, j] += known


@njit(cache=True, nogil=True)
def _find_bins(distances: Array, finder: Finder, cells: Array, bins: Array) -> None:
    """A cell seldom holds more than one threshold's two edges, so this seldom branches."""
    edges, _, starts, lowest, scale = finder
    last = np.float32(len(starts) - 2)
    for j in range(len(distances)):
        place = (distances[j] - lowest) * scale
        cells[j] = np.int32(min(place, last) if place > 0 else np.float32(0))
    for j in range(len(distances)):
        found = np.uint32(starts[cells[j]])
        found = np.uint32(found + (edges[found] < distances[j]))
        found = np.uint32(found + (edges[found] < distances[j]))
        bins[j] = found
        if edges[found] < distances[j]:
            bins[j] = found + np.searchsorted(
                edges[np.intp(found) : np.intp(starts[np.intp(cells[j]) + 1]) + 1], distances[j]
            )


@njit(cache=True, nogil=True)
def count(
    distances: Array,
    pairs: Array,
    finder: Finder,
    values: tuple[Array, Array],
    groups: tuple[Array, Array],
    by_value: Array,
    by_group: Array,
) -> None:
    """Count each pair's distance under each value that its images share, and coarsely under each image's group."""
    rows, columns = distances.shape
    levels, everyone = finder[1], by_value[0]
    cells, bins, known = np.empty(columns, np.uint32), np.empty(columns, np.uint16), np.empty(columns, np.uint8)
    coarse, own = np.empty((rows, columns), np.uint8), np.empty((_LANES, _NONE + 1), np.uint32)
    for i in range(rows):
        row, level = distances[i], coarse[i]
        _find_bins(row, finder, cells, bins)
        for j in range(columns):
            known[j] = pairs[i, j] & (row[j] == row[j])
        own[:4] = 0
        for j in range(columns):
            everyone[bins[j]] += known[j]
            level[j] = levels[bins[j]] | np.uint8(known[j] - 1)  # or `_NONE`
            own[j & 3, level[j]] += 1
        for lane in range(4):
            by_group[groups[0][i]] += own[lane, : by_group.shape[1]]
        for trait in range(1, values[0].shape[1]):
            value = values[0][i, trait]
            if value >= 0:
                for j in range(columns):
                    by_value[value, bins[j]] += known[j] & (values[1][j, trait] == value)
    for left in range(0, columns, _LANES):  # These few columns' counts stay in a core's cache.
        own[:] = 0
        for i in range(rows):
            some = coarse[i, left : left + _LANES]
            for lane in range(len(some)):
                own[lane, some[lane]] += 1
        for lane in range(min(_LANES, columns - left)):
            by_group[groups[1][left + lane]] += own[lane, : by_group.shape[1]]
