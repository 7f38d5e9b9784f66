"""Comparing hands all against all, knuckle by knuckle: Tables 8 and 9 of the knuckle paper."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Self

import numpy as np

from knuckleflow.anatomy import KNUCKLES, PAPER_WORDS, Array
from knuckleflow.distances import DISTANCES, Distance
from knuckleflow.metrics.verification import curve_figures, eer_and_auc

# Every pair's distance is kept, for an exact EER. At this many images that is 200 million pairs.
MAX_IMAGES = 20_000
METRICS = ("eer", "auc", "fta")
_BLOCK = 512
# Hands are compared on each knuckle alone, and then on all twelve. A region is the mean of some of these comparisons.
_COMPARISONS = [*(slice(knuckle, knuckle + 1) for knuckle in range(len(KNUCKLES))), slice(None)]
_REGIONS = {joint: [k for k, (_, name) in enumerate(KNUCKLES) if name == joint] for joint in PAPER_WORDS}
_REGIONS |= {"hand": list(range(len(KNUCKLES))), "fused": [len(KNUCKLES)]}
# The shares of genuine pairs at which resampled curves are known. They crowd where good matchers have their EER.
_LEVELS = np.concatenate([np.linspace(0, 1, 64), 1 - np.geomspace(1e-4, 0.5, 96)])
_SAMPLE = 1000


@dataclass(frozen=True)
class _Hands:
    features: Array  # (n, knuckles, length), NaN for a knuckle that wasn't found
    people: Array
    sides: Array
    distance: Distance

    @classmethod
    def each_comparison(cls, features: Array, subjects: Array, sides: Array, distance: Distance) -> Iterator[Self]:
        who = np.unique(subjects, return_inverse=True)[1], np.unique(sides, return_inverse=True)[1]
        return (cls(features[:, knuckles], *who, distance) for knuckles in _COMPARISONS)

    @property
    def present(self) -> Array:
        """(n, knuckles). A crop without texture has features of zero, and is no better than a missed knuckle."""
        return np.asarray(np.isfinite(self.features[..., 0]) & self.features.any(axis=2))

    @property
    def missed(self) -> Array:
        return np.asarray(~self.present.any(axis=1))

    def blocks(self, probes: int) -> Iterator[tuple[int, Array, Array, Array]]:
        """Distances of the first `probes` images to later ones, averaged over the knuckles that both have.

        Yields where a block's rows and columns start, its distances, and its masks of genuine and impostor pairs.
        """
        present = self.present.T
        knuckles = [np.nan_to_num(self.features[:, knuckle]) for knuckle in range(len(present))]
        for start in range(0, probes, _BLOCK):
            block, rest = slice(start, min(start + _BLOCK, probes)), slice(start, None)
            total, shared = np.zeros((2, block.stop - start, len(self.people) - start), np.float32)
            for features, found in zip(knuckles, present, strict=True):
                both = found[block, None] & found[rest]
                total += both * DISTANCES[self.distance](features[block], features[rest])
                shared += both
            compared = np.triu(shared > 0, k=1)
            same_person = self.people[block, None] == self.people[rest]
            # A person's left hand against their right is neither genuine nor impostor.
            genuine = compared & same_person & (self.sides[block, None] == self.sides[rest])
            yield start, total / shared.clip(min=1), genuine, compared & ~same_person

    def distances(self, probes: int) -> tuple[Array, Array]:
        """Genuine and impostor distances."""
        pairs = [(distances[genuine], distances[impostor]) for _, distances, genuine, impostor in self.blocks(probes)]
        return np.concatenate([genuine for genuine, _ in pairs]), np.concatenate([impostor for _, impostor in pairs])

    def figures(self, probes: int) -> dict[str, Any]:
        genuine, impostor = self.distances(probes)
        eer, auc = eer_and_auc(genuine, impostor) if len(genuine) and len(impostor) else (None, None)
        fta = float(self.missed[:probes].mean())
        return {"eer": eer, "auc": auc, "fta": fta, "genuine": len(genuine), "impostor": len(impostor)}

    def accepted(self, groups: Array) -> Array:
        """How many genuine and impostor pairs of each group are within each threshold: (2, groups, thresholds)."""
        sample = np.argsort(self.people, kind="stable")[:_SAMPLE]
        genuine, _ = _Hands(self.features[sample], self.people[sample], self.sides[sample], self.distance).distances(
            len(sample)
        )
        levels = np.quantile(genuine, _LEVELS, method="nearest") if len(genuine) else np.linspace(0, 2, len(_LEVELS))
        rounding = 1e-6 * np.maximum(levels, 1)
        thresholds = np.unique([*(levels - rounding), *(levels + rounding), np.inf])
        counts = np.zeros((2, (groups.max() + 1) * len(thresholds)))
        for start, distances, *masks in self.blocks(len(groups)):
            for kind, mask in enumerate(masks):
                bins = np.searchsorted(thresholds, distances[mask])
                for end in np.nonzero(mask):
                    counts[kind] += np.bincount(groups[start + end] * len(thresholds) + bins, minlength=counts.shape[1])
        return counts.reshape(2, -1, len(thresholds)).cumsum(axis=2)


def _mean(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Average the rates and add the counts. A rate that one row lacks is unknown for them all."""
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    return {
        name: None if None in values else fmean(values) if name in METRICS else sum(values)
        for name, values in columns.items()
    }


def matching_metrics(
    features: Array, subjects: Array, sides: Array, distance: Distance = "cosine", probes: int | None = None
) -> list[dict[str, Any]]:
    """One row per region for features (n, 12, length), where NaN is a knuckle that wasn't found.

    A joint is the mean over its fingers, and `hand` the mean over all twelve. `fused` has one distance per pair of
    hands. With `probes`, only the pairs that have one of that many first images count.
    """
    figures = [
        hands.figures(probes or len(features)) for hands in _Hands.each_comparison(features, subjects, sides, distance)
    ]
    return [
        {"region": region, "images": len(features), **_mean([figures[member] for member in members])}
        for region, members in _REGIONS.items()
    ]


class ResampledMatching:
    """The figures of `matching_metrics` when groups of images are drawn anew, from each group's counts of pairs."""

    def __init__(self, features: Array, subjects: Array, sides: Array, distance: Distance, groups: Array) -> None:
        self.images = np.bincount(groups)
        self.comparisons = [
            (hands.accepted(groups), np.bincount(groups, hands.missed))
            for hands in _Hands.each_comparison(features, subjects, sides, distance)
        ]

    def __call__(self, weights: Array) -> dict[tuple[str, str], Array]:
        """Each region's metrics (resamples,), for how often each group was drawn (resamples, groups)."""
        figures = []
        for (genuine, impostor), missed in self.comparisons:
            # An impostor pair weighs the product of its two groups' weights. To first order that is their sum less 1.
            counts = (2 * weights - 1) @ impostor, weights @ genuine
            rates = [np.maximum.accumulate((each / each[:, -1:]).clip(0, 1), axis=1) for each in counts]
            eer, auc = np.transpose([curve_figures(*curve) for curve in zip(*rates, strict=True)])
            figures.append({"eer": eer, "auc": auc, "fta": weights @ missed / (weights @ self.images)})
        return {
            (region, metric): np.mean([figures[member][metric] for member in members], axis=0)
            for region, members in _REGIONS.items()
            for metric in METRICS
        }
