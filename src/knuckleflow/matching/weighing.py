"""One score for a pair of hands from their knuckles' distances, scaled to be a log likelihood ratio.

A knuckle's evidence is how far its distance lies below impostors', in their standard deviations. It is capped both
ways, so that a covered knuckle can't veto a match, nor a ring that both wear make one. A missing knuckle adds nothing.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from knuckleflow.anatomy import JOINTS, KNUCKLES, Array
from knuckleflow.metrics.ratios import MOST, empirical_bounds

LEAST_KNUCKLES = 4  # that a pair may share in a fit, and must share for a ratio of its own
_CAPS = np.array([-3.0, 6.0])
_CORRELATION = 0.3  # Knuckles of one photograph aren't independent: n count as n / (1 + this * (n - 1)).
_COVERED, _RIDGE, _LEAST_WEIGHT = 0.08, 0.05, 0.01


@dataclass(frozen=True)
class Sample:
    """Pairs to fit on: their distances (pairs, matchers, 12), and who they are of."""

    genuine: Array
    hands: Array
    impostor: Array
    couples: Array  # a number for each two people


def _damping(shared: Array, correlation: Array | float) -> Array:
    return np.asarray(1 + correlation * (shared - 1))


def _spoilt(evidence: Array, others: Array, rng: np.random.Generator) -> Array:
    """Copies of pairs with knuckles missing or covered, so that the scale is right for those too."""
    covered = rng.random((len(evidence), 1, len(KNUCKLES))) < _COVERED
    evidence = np.where(
        covered & np.isfinite(evidence), others[rng.integers(len(others), size=len(evidence))], evidence
    )
    kept = rng.integers(LEAST_KNUCKLES, len(KNUCKLES) + 1, (len(evidence), 1, 1))
    return np.where(rng.random(covered.shape).argsort(axis=2) < kept, evidence, np.nan)


def _design(evidence: Array) -> Array:
    """The sums for each matcher and joint, the knuckles' count, and 1: a score is linear in these."""
    shared = np.isfinite(evidence[:, 0]).sum(axis=1, keepdims=True)
    sums = np.nansum(evidence.reshape(*evidence.shape[:2], -1, len(JOINTS)), axis=2).reshape(len(evidence), -1)
    return np.column_stack([np.hstack([sums, -shared]) / _damping(shared, _CORRELATION), np.ones(len(sums))])


def _logistic(genuine: Array, impostor: Array, hands: Array) -> Array:
    """Ridge regression with even odds, where each hand counts once. Evidence has no negative weight."""
    from scipy.optimize import minimize
    from scipy.special import expit

    per_hand = np.bincount(hands)
    signed = np.vstack([genuine, -impostor])
    counts = np.append(1 / per_hand[hands], np.full(len(impostor), np.count_nonzero(per_hand) / len(impostor)))
    ridge = np.append(np.full(signed.shape[1] - 1, _RIDGE), 1e-3)

    def cost(weights: Array) -> tuple[float, Array]:
        margins = signed @ weights
        gradient = 2 * ridge * weights - (counts * expit(-margins)) @ signed
        return counts @ np.logaddexp(0, -margins) + ridge @ weights**2, gradient

    limits = [*[(_LEAST_WEIGHT, None)] * (len(ridge) - 2), (None, None), (None, None)]
    return np.asarray(minimize(cost, np.zeros(len(ridge)), jac=True, bounds=limits).x / np.log(10))


def _fit(sample: Sample) -> tuple[Array, Array, Array]:
    known = np.isfinite(sample.impostor).sum(axis=0).clip(min=1)
    mean = np.nansum(sample.impostor, axis=0) / known
    spread = np.sqrt(np.nansum((sample.impostor - mean) ** 2, axis=0) / known)
    slope = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-6 * abs(mean))
    genuine, impostor = (((mean - each) * slope).clip(*_CAPS) for each in (sample.genuine, sample.impostor))
    rng = np.random.default_rng(0)
    designs = [_design(np.vstack([each, _spoilt(each, impostor, rng)])) for each in (genuine, impostor)]
    *weights, toll, offset = fitted = _logistic(designs[0], designs[1], np.tile(sample.hands, 2))
    weight = np.tile(np.reshape(weights, (-1, len(JOINTS))), len(KNUCKLES) // len(JOINTS))
    terms = weight[..., None] * np.stack(np.broadcast_arrays(mean * slope, slope, *_CAPS), axis=-1)
    low, high = empirical_bounds(_design(genuine) @ fitted, _design(impostor) @ fitted)
    # Those take pairs as independent. Pairs of one hand, or of two people, are not.
    most = np.log10([len(np.unique(each)) + 1 for each in (sample.hands, sample.couples)]).clip(max=MOST)
    return terms, np.array([toll, offset, _CORRELATION]), np.array([max(low, -most[0]), min(high, most[1])])


@dataclass(frozen=True)
class Weigher:
    """Several fits of the same form, of which each pair is given one."""

    terms: Array  # (12, matchers, models, 4), as `add_evidence` takes them
    totals: Array  # (models, 3): what each shared knuckle costs, the offset, and the knuckles' correlation
    bounds: Array  # (models, 2) on the log10 of the ratio; NaN if the scores are no ratios

    @classmethod
    def fit(cls, samples: Iterable[Sample]) -> Self:
        """One model for each sample."""
        terms, totals, bounds = map(np.array, zip(*map(_fit, samples), strict=True))
        return cls(np.ascontiguousarray(terms.transpose(2, 1, 0, 3), np.float32), totals.astype(np.float32), bounds)

    @classmethod
    def plain(cls, matchers: int, models: int) -> Self:
        """With too few people to fit on, a score is the mean distance, negated."""
        terms = np.tile(np.array([0, 1 / matchers, -np.inf, np.inf], np.float32), (len(KNUCKLES), matchers, models, 1))
        return cls(terms, np.tile(np.array([0, 0, 1], np.float32), (models, 1)), np.full((models, 2), np.nan))

    @property
    def fitted(self) -> bool:
        return bool(np.isfinite(self.bounds).all())

    def comparisons(self, knuckles: Iterable[Array | None], models: Array) -> Iterator[Array | None]:
        """A distance (n, m) on each knuckle as `Block.against` gives them, and then the hands' score, negated."""
        from knuckleflow.matching.loops import add_evidence

        (evidence, total), shared = np.zeros((2, *models.shape), np.float32), np.zeros(models.shape, np.uint8)
        for terms, distances in zip(self.terms, knuckles, strict=True):
            if distances is not None:
                add_evidence(distances, models, terms, evidence, total, shared)
            yield None if distances is None else distances[0] if len(distances) == 1 else -evidence
        counts = np.arange(len(KNUCKLES) + 1, dtype=np.float32)
        toll, offset, correlation = self.totals.T[..., None]
        scale = np.where(counts > 0, 1 / _damping(counts.clip(min=1), correlation), np.float32(np.nan))
        case = models.astype(np.intp) * len(counts) + shared
        yield (toll * counts * scale - offset).take(case) - total * scale.take(case)

    def parts(self, distances: Array, model: int) -> Array:
        """What each knuckle adds to one pair's score, for its distances (matchers, 12). The offset is shared out."""
        (level, slope, low, high), (toll, offset, correlation) = self.terms[:, :, model].T, self.totals[model]
        evidence = np.clip(level - slope * distances, low, high).sum(axis=0)
        shared = np.isfinite(evidence).sum()
        return np.asarray((evidence - toll) / _damping(shared, correlation) + offset / shared)

    def log_ratios(self, scores: Array, models: Array) -> Array:
        """Scores as the log10 of a likelihood ratio, within what their models' data supports."""
        return np.asarray(np.clip(scores, self.bounds[:, 0].take(models), self.bounds[:, 1].take(models)))
