"""Distances between every row of one array of features and every row of another."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from knuckleflow.anatomy import Array
from knuckleflow.errors import InputError

Distance = Literal["cosine", "chi-squared", "crease"]


def _features(first: Array, second: Array | None, dtype: type = np.float32) -> tuple[Array, Array]:
    first = np.ascontiguousarray(first, dtype)
    second = first if second is None else np.ascontiguousarray(second, dtype)
    if first.ndim != 2 or second.ndim != 2 or first.shape[1] != second.shape[1]:
        raise InputError(
            f"features must be (n, length) and (m, length), and these are {first.shape} and {second.shape}"
        )
    return first, second


def lengths(features: Array) -> Array:
    """The Euclidean length of each row, or 1 for a row of zeros."""
    found = np.sqrt(np.vecdot(features, features)).astype(np.float32)
    if not np.isfinite(found).all():
        raise InputError("features must be finite numbers")
    return np.where(found > 0, found, 1)


def cosine(first: Array, second: Array | None = None) -> Array:
    """One less the cosine, as float32 (n, m). A row of zeros is at 1 from everything."""
    first, second = _features(first, second)
    distances: Array = first @ second.T
    distances *= -1 / lengths(first)[:, None]
    distances *= 1 / lengths(second)
    distances += 1
    return np.maximum(distances, 0, out=distances)


def chi_squared(first: Array, second: Array | None = None) -> Array:
    """The sum of (x - y)² / (x + y) over the bins of histograms, as float32 (n, m). A bin that both lack adds 0."""
    from knuckleflow.harmonic import harmonic_sums  # Loading it takes half a second.

    first, second = _features(first, second)
    masses = [each.sum(axis=1, dtype=float) for each in (first, second)]
    if not all(np.isfinite(mass).all() for mass in masses) or min(first.min(initial=0), second.min(initial=0)) < 0:
        raise InputError("chi-squared needs histograms, whose values are finite and not negative")
    # (x - y)² / (x + y) = x + y - 4xy / (x + y), and the last term is 0 wherever x is.
    return np.asarray(masses[0][:, None] + masses[1] - 4 * harmonic_sums(first, second), dtype=np.float32).clip(min=0)


def crease(first: Array, second: Array | None = None) -> Array:
    """The share of bits in which `crease` templates differ once they are registered, as float32 (n, m)."""
    from knuckleflow.descriptors.registration import registered_distances

    return registered_distances(*_features(first, second, np.uint8))


DISTANCES: dict[Distance, Callable[[Array, Array], Array]] = {
    "cosine": cosine,
    "chi-squared": chi_squared,
    "crease": crease,
}
