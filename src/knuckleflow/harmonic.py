"""The compiled loop behind the chi-squared distance."""

import numpy as np
from numba import njit

from knuckleflow.anatomy import Array

_ROWS, _BINS = 512, 256  # A tile of this size stays in a core's cache.


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
def harmonic_sums(first: Array, second: Array) -> Array:
    """The sum of xy / (x + y) over the bins, for each row of `first` and each of `second`. It skips where x is 0."""
    sums = np.zeros((len(first), len(second)))
    tile, partial = np.zeros((_BINS, _ROWS), np.float32), np.empty(_ROWS, np.float32)
    filled = np.empty(_BINS + 1, np.intp)
    for top in range(0, len(second), _ROWS):
        rows = min(_ROWS, len(second) - top)
        padded = min(_ROWS, (rows + 63) // 64 * 64)  # Whole vectors are quicker than a remainder.
        for left in range(0, first.shape[1], _BINS):
            bins = min(_BINS, first.shape[1] - left)
            for j in range(rows):
                for k in range(bins):
                    tile[k, j] = second[top + j, left + k]
            for i in range(len(first)):
                count = 0
                for k in range(bins):
                    filled[count] = k
                    count += first[i, left + k] > 0
                partial[:] = 0
                for k in filled[:count]:
                    x, y = first[i, left + k], tile[k]
                    for j in range(padded):
                        partial[j] += x * y[j] / (x + y[j])
                for j in range(rows):
                    sums[i, top + j] += partial[j]
    return sums
