"""A paired bootstrap over subjects."""

from collections.abc import Callable, Hashable, Mapping
from typing import TypeVar

import numpy as np
from scipy.special import ndtr, stdtrit

from knuckleflow.anatomy import Array

RESAMPLES, LEAST_SUBJECTS = 2000, 5
_CHUNK = 100
K = TypeVar("K", bound=Hashable)
# Gives each figure (resamples,), for how often each subject was drawn (resamples, subjects). NaN is undefined.
Statistic = Callable[[Array], Mapping[K, Array]]


def paired_margins(before: Statistic[K], after: Statistic[K], subjects: int) -> dict[K, tuple[float, float]]:
    """How far each figure's 95% interval for `after` less `before` reaches below and above that difference.

    Both see the same draws. The percentiles are widened as in Hesterberg's expanded interval, without which a few
    subjects give too narrow a one.
    """

    def differences(weights: Array) -> dict[K, Array]:
        with np.errstate(invalid="ignore", divide="ignore"):
            old, new = before(weights), after(weights)
        return {key: new[key] - old[key] for key in new if key in old}

    rng = np.random.default_rng(0)
    chunks = []
    for _ in range(RESAMPLES // _CHUNK):
        draws = [np.bincount(rng.integers(subjects, size=subjects), minlength=subjects) for _ in range(_CHUNK)]
        chunks.append(differences(np.array(draws, dtype=float)))
    tail = ndtr(-np.sqrt(subjects / (subjects - 1)) * stdtrit(subjects - 1, 0.975))
    margins = {}
    for key, observed in differences(np.ones((1, subjects))).items():
        spread = np.concatenate([chunk[key] for chunk in chunks]) - observed
        if np.isfinite(spread).any():
            low, high = np.nanquantile(spread, [tail, 1 - tail])
            margins[key] = float(low), float(high)
    return margins
