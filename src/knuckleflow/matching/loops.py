"""The compiled loops that run once for every pair."""

import numpy as np
from numba import njit

from knuckleflow.anatomy import Array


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
def count(
    distances: Array,
    pairs: Array,
    bins: tuple[Array, Array, Array, np.float32, np.float32],
    values: tuple[Array, Array],
    groups: tuple[Array, Array],
    by_value: Array,
    by_group: Array,
) -> None:
    """Count each pair's distance under each value that its images share, and coarsely under each image's group."""
    edges, levels, starts, lowest, scale = bins
    cells = np.empty(distances.shape[1], np.uint32)
    for i in range(len(distances)):
        row, own, last = distances[i], by_group[groups[0][i]], np.float32(len(starts) - 2)
        for j in range(len(row)):
            place = (row[j] - lowest) * scale
            cells[j] = np.int32(min(place, last) if place > 0 else np.float32(0))
        for j in range(len(row)):
            if not pairs[i, j] or row[j] != row[j]:
                continue
            low, high = starts[cells[j]], starts[cells[j] + np.uint32(1)]
            while low < high:
                middle = np.uint32((low + high) >> 1)
                low, high = (np.uint32(middle + 1), high) if edges[middle] < row[j] else (low, middle)
            own[levels[low]] += 1
            by_group[groups[1][j], levels[low]] += 1
            by_value[0, low] += 1
            for trait in range(1, values[0].shape[1]):
                if values[0][i, trait] >= 0:
                    by_value[values[0][i, trait], low] += values[0][i, trait] == values[1][j, trait]
