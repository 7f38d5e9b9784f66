"""From counts of pairs to error rates, their intervals, curves and breakdowns."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from knuckleflow.anatomy import KNUCKLES, PAPER_WORDS, Array
from knuckleflow.matching.roster import Roster
from knuckleflow.matching.survey import FUSED, Survey
from knuckleflow.matching.tally import Tally, best_genuine, genuine_tally
from knuckleflow.metrics import ratios
from knuckleflow.metrics.bootstrap import LEAST_SUBJECTS, margins
from knuckleflow.metrics.verification import FALSE_MATCH_RATES, curve_figures, false_non_match
from knuckleflow.store.arrays import array_table

# A region is the mean of some comparisons.
REGIONS = {joint: [k for k, (_, name) in enumerate(KNUCKLES) if name == joint] for joint in PAPER_WORDS}
REGIONS |= {"hand": list(range(len(KNUCKLES))), "fused": [FUSED]}
_LEAST_ERRORS = 30  # A false match rate is given only where this many pairs would match falsely.
_RANKS, _DET_RATES = 100, np.geomspace(1e-6, 1, 121)


def _rates(counts: Array) -> Array:
    """The shares within each bin's edge. Resampled counts can be negative."""
    within = counts.cumsum(axis=-1)
    return np.maximum.accumulate((within / within[..., -1:]).clip(0, 1), axis=-1)


def _errors(genuine: Array, impostor: Array) -> dict[str, Array]:
    """Figures for counts (..., bins), NaN without pairs of both kinds."""
    false_match, true_match = _rates(impostor), _rates(genuine)
    figures = dict(zip(("eer", "auc"), curve_figures(false_match, true_match), strict=True))
    return figures | {name: false_non_match(false_match, true_match, rate) for name, rate in FALSE_MATCH_RATES.items()}


@dataclass(frozen=True)
class Resampled:
    """The figures when groups of images are drawn anew, from each group's counts."""

    genuine: Array  # (13, groups, coarse bins)
    impostor: Array
    missed: Array  # (13, groups)
    sums: Array  # (6, groups): images, probes, those ranked first, genuine costs, impostor costs and their count

    @classmethod
    def of(cls, roster: Roster, found: Survey, genuine: Tally, impostor: Tally) -> Self:
        probes = np.isfinite(best_genuine(roster, found))
        images = [roster.counted, probes, probes & (impostor.beaten == 0)]
        return cls(
            genuine.by_group.astype(float),
            impostor.by_group.astype(float),
            np.array([np.bincount(roster.groups, ~each & roster.counted) for each in found.present]),
            np.array([*(np.bincount(roster.groups, each) for each in images), genuine.costs[0], *impostor.costs]),
        )

    def __call__(self, weights: Array) -> dict[tuple[str, str], Array]:
        """Each region's metrics (resamples,), for how often each group was drawn (resamples, groups)."""
        # An impostor pair weighs the product of its two groups' weights. To first order that is their sum less 1.
        both, (images, probes, first, genuine_cost, *_) = 2 * weights - 1, self.sums @ weights.T
        with np.errstate(invalid="ignore", divide="ignore"):
            genuine, impostor = weights @ self.genuine, both @ self.impostor
            figures = _errors(genuine, impostor) | {"fta": self.missed @ weights.T / images}
            costs = genuine_cost / genuine[FUSED].sum(axis=1), both @ self.sums[-2] / (both @ self.sums[-1])
            fused = {("fused", "rank1"): first / probes, ("fused", "cllr"): (costs[0] + costs[1].clip(min=0)) / 2}
        return fused | {
            (region, metric): values[members].mean(axis=0)
            for region, members in REGIONS.items()
            for metric, values in figures.items()
        }


def _known(value: Any) -> float | None:
    return float(value) if np.isfinite(value) else None


def _rows(roster: Roster, found: Survey, genuine: Tally, impostor: Tally, value: int) -> Iterator[dict[str, Any]]:
    """The figures on the pairs whose images share one of the roster's values."""
    counts = {"genuine": genuine.by_value[:, value], "impostor": impostor.by_value[:, value]}
    images, totals = (roster.values[1] == value).any(axis=1), {name: each.sum(axis=1) for name, each in counts.items()}
    figures = _errors(**counts) | {"fta": 1 - found.present[:, images & roster.counted].mean(axis=1)}
    for name, rate in FALSE_MATCH_RATES.items():
        figures[name][totals["impostor"] * rate < _LEAST_ERRORS] = np.nan
    for region, members in REGIONS.items():
        row = {"region": region, "images": int(images.sum()), "subjects": len(np.unique(roster.people[images]))}
        rates = {name: _known(values[members].mean()) for name, values in figures.items()}
        yield row | rates | {name: int(each[members].sum()) for name, each in totals.items()}


def _of_hands(roster: Roster, found: Survey, genuine: Tally, impostor: Tally) -> dict[str, Any]:
    """What only `fused` has."""
    figures: dict[str, Any] = {}
    if len(beaten := impostor.beaten[np.isfinite(best_genuine(roster, found))]) and roster.fresh is None:
        enrolled = len(np.unique(roster.hands if roster.gallery is None else roster.hands[roster.gallery]))
        cmc = np.bincount(beaten, minlength=_RANKS).cumsum()[: min(enrolled, _RANKS)] / len(beaten)
        figures |= {"rank1": cmc[0], "cmc": cmc.tolist()}
    if genuine.ratios.any() and impostor.ratios.any():
        figures["cllr"] = ratios.cllr(genuine.ratios, impostor.ratios)
        figures["min_cllr"] = ratios.min_cllr(genuine.ratios, impostor.ratios)
        seen = np.flatnonzero(genuine.ratios + impostor.ratios)
        span = slice(max(0, seen[0] - 1), seen[-1] + 2)
        above = [1 - _rates(each)[span] for each in (genuine.ratios, impostor.ratios)]
        figures["tippett"] = [each.tolist() for each in (ratios.LOG_RATIOS[span], *above)]
    return figures


def _det(genuine: Array, impostor: Array) -> list[list[float]] | None:
    """False match rates, and the mean false non-match rate at each, of some comparisons' counts."""
    if not (genuine.any(axis=1) & impostor.any(axis=1)).all():
        return None
    rates, curves = _DET_RATES[_DET_RATES * impostor.sum(axis=1).min() >= 1], (_rates(impostor), _rates(genuine))
    return [rates.tolist(), [float(false_non_match(*curves, rate).mean()) for rate in rates]]


@dataclass(frozen=True)
class Figures:
    """A row for each region, and for each trait, value and region."""

    rows: list[dict[str, Any]]
    breakdowns: list[dict[str, Any]]
    resampled: Resampled

    @classmethod
    def of(cls, roster: Roster, found: Survey, impostor: Tally, *, intervals: bool = True) -> Self:
        """`METRIC_low` and `METRIC_high` bound a 95% interval. One that no draw of subjects moves isn't given."""
        genuine = genuine_tally(roster, found)
        tallies = roster, found, genuine, impostor
        resampled, groups = Resampled.of(*tallies), roster.groups.max() + 1
        with np.errstate(invalid="ignore", divide="ignore"):
            rows = {row["region"]: row for row in _rows(*tallies, 0)}
            breakdowns = [
                {"by": trait, "value": text} | row
                for value, (trait, text) in enumerate(roster.values[0])
                for row in (_rows(*tallies, value) if value else ())
            ]
        rows["fused"] |= _of_hands(*tallies)
        for region, members in REGIONS.items():
            rows[region]["det"] = _det(genuine.by_value[members, 0], impostor.by_value[members, 0])
        found_margins = margins(resampled, groups) if intervals and groups >= LEAST_SUBJECTS else {}
        for (region, metric), (below, above) in found_margins.items():
            if (value := rows[region].get(metric)) is not None and above > below:
                low, high = np.clip([value + below, value + above], 0, np.inf if metric == "cllr" else 1).tolist()
                rows[region] |= {f"{metric}_low": low, f"{metric}_high": high}
        return cls(list(rows.values()), breakdowns, resampled)

    def table(self) -> pa.Table:
        """The arrays of `resampled`, with `rows` and `breakdowns` as JSON in the metadata."""
        table = array_table(vars(self.resampled))
        rows = {"rows": json.dumps(self.rows), "breakdowns": json.dumps(self.breakdowns)}
        return table.replace_schema_metadata(table.schema.metadata | rows)
