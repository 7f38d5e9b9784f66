"""Classification by an RBF support vector machine, whose C and gamma are chosen inside each training part."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import StratifiedKFold, StratifiedShuffleSplit
from sklearn.svm import SVC

from knuckleflow.anatomy import Array
from knuckleflow.errors import InputError
from knuckleflow.identification.needs import FOLDS, SVM_IMAGES, SVM_MOST_IMAGES
from knuckleflow.identification.search import labelled

# The paper's ranges as powers of ten, and the steps of the coarse grid and of each finer one.
_LOG_C, _LOG_GAMMA, _COARSE, _FINER = (-7, 7), (-5, 3), 2, (1, 0.5)
_STEPS_PER_IMAGE = 50  # libsvm can take millions at the largest C, to no gain.
_COLUMNS = 4096


@dataclass(frozen=True)
class Split:
    """One training part's choice, and its answers for the other images."""

    c: float
    gamma: float
    probes: Array  # their positions among all the images
    truth: Array
    answers: Array

    @property
    def accuracy(self) -> float:
        return float((self.answers == self.truth).mean())


def squared_distances(features: Array) -> Array:
    """Between all rows, in float64: small ones would drown in float32's rounding."""
    products = np.zeros((len(features), len(features)))
    for start in range(0, features.shape[1], _COLUMNS):
        columns = features[:, start : start + _COLUMNS].astype(float)
        products += columns @ columns.T
    squares = products.diagonal()
    return np.asarray((squares[:, None] + squares - 2 * products).clip(min=0))


def _answers(kernel: Array, labels: Array, train: Array, test: Array, log_c: float) -> Array:
    machine = SVC(C=10**log_c, kernel="precomputed", max_iter=_STEPS_PER_IMAGE * len(train))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return np.asarray(machine.fit(kernel[np.ix_(train, train)], labels[train]).predict(kernel[np.ix_(test, train)]))


def _choose(squared: Array, labels: Array, seed: int) -> tuple[float, float]:
    """The logarithms of C and gamma that cross-validate best. Of equals, the smallest gamma and then C."""
    folds = list(StratifiedKFold(FOLDS, shuffle=True, random_state=seed).split(labels, labels))
    right: dict[tuple[float, float], int] = {}

    def best(log_cs: Array, log_gammas: Array) -> tuple[float, float]:
        for log_gamma in np.unique(log_gammas.clip(*_LOG_GAMMA)):
            kernel = np.exp(-(10.0**log_gamma) * squared)
            for log_c, (train, test) in product(
                [each for each in np.unique(log_cs.clip(*_LOG_C)) if (each, log_gamma) not in right], folds
            ):
                hits = int((_answers(kernel, labels, train, test, log_c) == labels[test]).sum())
                right[log_c, log_gamma] = right.get((log_c, log_gamma), 0) + hits
        return max(right, key=lambda pair: (right[pair], -pair[1], -pair[0]))

    chosen = best(*(np.arange(low, high + 1.0, _COARSE) for low, high in (_LOG_C, _LOG_GAMMA)))
    for step in _FINER:
        chosen = best(*(centre + step * np.arange(-1, 2) for centre in chosen))
    return chosen


def classify(
    features: Array,
    identities: Array,
    *,
    gallery: Array | None = None,
    splits: int = 5,
    seed: int = 0,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> list[Split]:
    """Train on the images of the mask `gallery` and test on the others, or without one on stratified 80/20 splits."""
    names, labels, *masks = labelled(features := np.asarray(features), identities, gallery)
    known, probes = map(np.flatnonzero, masks)
    least = SVM_IMAGES if gallery is None else FOLDS
    if (
        len(names) < 2
        or np.bincount(labels[known], minlength=len(names)).min() < least
        or not len(probes)
        or splits < 1
    ):
        raise InputError(
            f"an SVM needs two identities or more, {least} textured images of each to train on, and a test"
        )
    if len(labels) > SVM_MOST_IMAGES or not np.isfinite(features).all():
        raise InputError(f"an SVM takes up to {SVM_MOST_IMAGES:,} images, whose features must be finite")
    parts = [(known, probes)]
    if gallery is None:
        shuffled = StratifiedShuffleSplit(splits, test_size=0.2, random_state=seed).split(known, labels[known])
        parts = [(known[train], known[test]) for train, test in shuffled]
    squared, found = squared_distances(features), []
    for train, test in parts:
        log_c, log_gamma = _choose(squared[np.ix_(train, train)], labels[train], seed)
        answers = _answers(np.exp(-(10.0**log_gamma) * squared), labels, train, test, log_c)
        found.append(Split(float(10**log_c), float(10**log_gamma), test, names[labels[test]], names[answers]))
        progress(len(found), len(parts))
    return found
