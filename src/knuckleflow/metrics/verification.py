"""Error rates from genuine and impostor distances. A pair matches when its distance is at most the threshold."""

import numpy as np

from knuckleflow.anatomy import Array

FALSE_MATCH_RATES = {"fnmr_100": 0.01, "fnmr_1000": 0.001, "fnmr_10000": 0.0001}  # one in so many


def eer_and_auc(genuine: Array, impostor: Array) -> tuple[float, float]:
    """The equal error rate and the area under the ROC curve.

    The curve joins the operating points of all distinct thresholds by straight lines, so tied scores make a slope.
    The EER is where it crosses FMR = FNMR. Only thresholds at and just below a genuine distance can be corners.
    """
    if not len(genuine) or not len(impostor):
        raise ValueError("error rates need both genuine and impostor distances")
    genuine, impostor = np.sort(genuine), np.sort(impostor)
    thresholds = np.unique(genuine)

    def accepted(distances: Array) -> Array:
        below, at = np.searchsorted(distances, thresholds, "left"), np.searchsorted(distances, thresholds, "right")
        return np.column_stack([below, at]).ravel() / len(distances)

    eer, auc = curve_figures(accepted(impostor), accepted(genuine))
    return float(eer), float(auc)


def curve_figures(false_match: Array, true_match: Array) -> tuple[Array, Array]:
    """The EER and AUC of ROC curves from (0, 0) through some rising operating points (..., n) to (1, 1)."""
    ends = [*[(0, 0)] * (false_match.ndim - 1), (1, 1)]
    false_match, true_match = (np.pad(each, ends, constant_values=(0, 1)) for each in (false_match, true_match))
    excess = false_match + true_match - 1
    crossing = (excess >= 0).argmax(axis=-1, keepdims=True) + np.array([-1, 0])
    (before, after), (low, high) = (np.take_along_axis(each, crossing, -1).T for each in (excess, false_match))
    return np.asarray(low + (high - low) * before / (before - after)).T, np.trapezoid(true_match, false_match)


def false_non_match(false_match: Array, true_match: Array, rate: float) -> Array:
    """The false non-match rate at the loosest threshold whose false match rate is at most `rate`. NaN stays."""
    return np.asarray(1 - (true_match * np.heaviside(rate - false_match, 1)).max(axis=-1))


class DistanceCounts:
    """Histograms of genuine and impostor distances, in a fixed 16 MB however many there are.

    A bin is a float32 without its last nine bits: distances that differ by more than one part in 16,000 stay apart.
    """

    _DROPPED, _RANGE = 9, np.array([2.0**-32, 2.0**32], np.float32)

    def __init__(self) -> None:
        self._first, last = self._RANGE.view(np.int32) >> self._DROPPED
        self._counts = np.zeros((2, last - self._first + 1), np.int64)

    def add(self, genuine: Array, impostor: Array) -> None:
        """Count more distances."""
        for counts, distances in zip(self._counts, (genuine, impostor), strict=True):
            bins = np.asarray(distances, np.float32).clip(*self._RANGE).view(np.int32) >> self._DROPPED
            counts += np.bincount(bins - self._first, minlength=len(counts))

    def eer(self) -> float:
        """As `eer_and_auc` gives it, with the distances in a bin taken as tied."""
        true_match, false_match = self._counts.cumsum(axis=1) / self._counts.sum(axis=1, keepdims=True)
        return float(curve_figures(false_match, true_match)[0])
