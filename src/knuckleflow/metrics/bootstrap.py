"""A bootstrap over subjects."""

from collections.abc import Callable, Hashable, Mapping
from typing import TypeVar

import numpy as np

from knuckleflow.anatomy import Array

RESAMPLES, LEAST_SUBJECTS = 2000, 5
_CHUNK, _MOST_GROUPS = 100, 2000
K = TypeVar("K", bound=Hashable)
# Gives each figure (resamples,), for how often each subject was drawn (resamples, subjects). NaN is undefined.
Statistic = Callable[[Array], Mapping[K, Array]]


def subject_groups(subjects: Array) -> Array:
    """The number of what each image is drawn with: its subject, or past 2,000 subjects a group of them."""
    return np.asarray(np.unique(subjects, return_inverse=True)[1] % _MOST_GROUPS)


def margins(statistic: Statistic[K], subjects: int) -> dict[K, tuple[float, float]]:
    """How far each figure's 95% interval reaches below and above it.

    The percentiles are widened as in Hesterberg's expanded interval, or a few subjects would give too narrow a one.
    """
    from scipy.special import ndtr, stdtrit

    rng, chunks = np.random.default_rng(0), []
    with np.errstate(invalid="ignore", divide="ignore"):
        for _ in range(RESAMPLES // _CHUNK):
            draws = [np.bincount(rng.integers(subjects, size=subjects), minlength=subjects) for _ in range(_CHUNK)]
            chunks.append(statistic(np.array(draws, dtype=float)))
        observed = statistic(np.ones((1, subjects)))
    tail, found = ndtr(-np.sqrt(subjects / (subjects - 1)) * stdtrit(subjects - 1, 0.975)), {}
    for key, value in observed.items():
        spread = np.concatenate([chunk[key] for chunk in chunks]) - value
        if np.isfinite(spread).any():
            low, high = np.nanquantile(spread, [tail, 1 - tail])
            found[key] = float(low), float(high)
    return found


def paired_margins(before: Statistic[K], after: Statistic[K], subjects: int) -> dict[K, tuple[float, float]]:
    """The `margins` of `after` less `before`. Both see the same draws."""

    def differences(weights: Array) -> dict[K, Array]:
        old, new = before(weights), after(weights)
        return {key: new[key] - old[key] for key in new if key in old}

    return margins(differences, subjects)
