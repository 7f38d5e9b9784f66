"""Judging likelihood ratios. They are counted by their log10, to the nearest hundredth."""

import numpy as np

from knuckleflow.anatomy import Array

MOST, _PER_UNIT = 8, 100
LOG_RATIOS = np.arange(-MOST * _PER_UNIT, MOST * _PER_UNIT + 1) / _PER_UNIT
GENUINE_COSTS, IMPOSTOR_COSTS = np.log2(1 + 10**-LOG_RATIOS), np.log2(1 + 10**LOG_RATIOS)


def steps(log_ratios: Array) -> Array:
    """The nearest positions in `LOG_RATIOS`."""
    return np.asarray(np.rint((log_ratios + MOST) * _PER_UNIT), np.intp)


def cllr(genuine: Array, impostor: Array) -> float:
    """The log likelihood ratio cost of two histograms: 0 for certainty that is right, and 1 for ratios of 1."""
    return float(np.average(GENUINE_COSTS, weights=genuine) + np.average(IMPOSTOR_COSTS, weights=impostor)) / 2


def min_cllr(genuine: Array, impostor: Array) -> float:
    """The cost after the best recalibration that keeps the ratios' order. The rest of Cllr is miscalibration."""
    from scipy.optimize import isotonic_regression
    from scipy.special import entr

    seen = genuine + impostor > 0
    same, different = genuine[seen] / genuine.sum(), impostor[seen] / impostor.sum()
    chance = isotonic_regression(same / (same + different), weights=same + different).x.clip(0, 1)
    return float((same + different) @ (entr(chance) + entr(1 - chance)) / 2 / np.log(2))


def empirical_bounds(genuine: Array, impostor: Array) -> tuple[float, float]:
    """The ELUB bounds of some log10 ratios.

    Deciding at a threshold within them costs no more than ignoring the ratios, even if the next pair of each kind
    were to mislead. They reach no further than the ratios do.
    """
    missed, cleared = (np.searchsorted(np.sort(each), LOG_RATIOS, "right") for each in (genuine, impostor))
    odds = 10**LOG_RATIOS
    cost = (missed + 1) / (len(genuine) + 1) + odds * (1 - cleared / (len(impostor) + 1))
    both = np.append(genuine, impostor)
    useful = (cost <= np.minimum(odds, 1)) & (both.min() <= LOG_RATIOS) & (both.max() >= LOG_RATIOS)
    middle = len(LOG_RATIOS) // 2
    below, above = (np.logical_and.accumulate(side).sum() for side in (useful[middle - 1 :: -1], useful[middle + 1 :]))
    return -below / _PER_UNIT, above / _PER_UNIT
