"""The second pass: histograms of impostor pairs, tile by tile. Their bins end at genuine distances."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from knuckleflow.anatomy import Array
from knuckleflow.matching.roster import Roster, Tile
from knuckleflow.matching.survey import FUSED, Survey
from knuckleflow.matching.templates import Block, Templates
from knuckleflow.metrics import ratios
from knuckleflow.store.arrays import array_table, table_arrays

THRESHOLDS = 2**14  # Up to this many genuine pairs the figures are exact. Past it, an EER is within one part in this.
# The shares of genuine pairs at which resampled curves are known. They crowd where good matchers have their EER.
_LEVELS = np.concatenate([np.linspace(0, 1, 40), 1 - np.geomspace(1e-4, 0.5, 56)])
_CELLS = 2**17


def _edges(genuine: Array, levels: Array) -> Array:
    """An ROC curve can turn only just below and at a genuine distance."""
    thresholds = genuine[np.round(levels * (len(genuine) - 1)).astype(int)] if len(genuine) else genuine
    return np.unique(np.concatenate([np.nextafter(thresholds, -np.inf), thresholds, [np.inf]], dtype=np.float32))


@dataclass(frozen=True)
class Bins:
    """Bin i holds the distances above `edges[i - 1]`, up to `edges[i]`. `levels[i]` is its coarse bin."""

    edges: Array
    levels: Array

    @classmethod
    def of(cls, genuine: Array) -> Self:
        genuine = np.sort(genuine[np.isfinite(genuine)])
        edges = _edges(genuine, np.linspace(0, 1, min(len(genuine), THRESHOLDS + 1)))
        return cls(edges, np.searchsorted(_edges(genuine, _LEVELS), edges).astype(np.uint8))

    def finder(self) -> tuple[Array, Array, Array, np.float32, np.float32]:
        """With the first edge in each of many equal cells, so that finding a bin seldom takes a search."""
        lowest = np.nan_to_num(self.edges[0], posinf=0)
        scale = np.float32(_CELLS / max(float(self.edges[:-1].max(initial=lowest) - lowest), 1e-20))
        cells = ((self.edges[:-1] - lowest) * scale).clip(max=_CELLS + 1).astype(int)  # as `count` rounds them
        return self.edges, self.levels, np.searchsorted(cells, np.arange(_CELLS + 3)).astype(np.uint16), lowest, scale


@dataclass
class Tally:
    """Counts of pairs. Those of different tiles add up."""

    by_value: Array  # (13, values, bins): the pairs whose images share each of the roster's values
    by_group: Array  # (13, groups, coarse bins): a pair counts for each of its images
    ratios: Array  # by `ratios.LOG_RATIOS`
    costs: Array  # (2, groups): the parts of Cllr of the pairs that have a ratio, and how many those are
    beaten: Array  # (n,): how many other people's hands are as near to each image as its own

    @classmethod
    def empty(cls, roster: Roster, bins: Sequence[Bins]) -> Self:
        groups = roster.groups.max() + 1
        return cls(
            np.zeros((len(bins), len(roster.values[0]), max(len(each.edges) for each in bins)), np.int64),
            np.zeros((len(bins), groups, 1 + max(int(each.levels[-1]) for each in bins)), np.int64),
            np.zeros(len(ratios.LOG_RATIOS), np.int64),
            np.zeros((2, groups)),
            np.zeros(len(roster), np.int64),
        )

    def add(self, other: Self) -> Self:
        for name, counts in vars(self).items():
            counts += getattr(other, name)
        return self

    def table(self) -> pa.Table:
        return array_table(vars(self))

    @classmethod
    def read(cls, table: pa.Table) -> Self:
        return cls(**table_arrays(table))


def best_genuine(roster: Roster, found: Survey) -> Array:
    """Each probe's distance to the nearest other image of its hand, or NaN."""
    best = np.full(len(roster), np.nan, np.float32)
    for probes in found.pairs.T[: 2 if roster.gallery is None else 1]:
        np.fmin.at(best, probes, found.genuine[FUSED])
    return best


def genuine_tally(roster: Roster, found: Survey) -> Tally:
    """The same counts for the genuine pairs. Here a pair counts for its group once."""
    bins = [Bins.of(each) for each in found.genuine]
    counts, groups = Tally.empty(roster, bins), roster.groups[found.pairs[:, 0]]
    first, second = roster.values[1][found.pairs.T]
    for number, (distances, own) in enumerate(zip(found.genuine, bins, strict=True)):
        known = np.isfinite(distances)
        places = np.searchsorted(own.edges, np.nan_to_num(distances))
        np.add.at(counts.by_group[number], (groups[known], own.levels[places[known]]), 1)
        pair, trait = np.nonzero(known[:, None] & (first == second) & (first >= 0))
        np.add.at(counts.by_value[number], (first[pair, trait], places[pair]), 1)
    if found.weigher.fitted:
        steps = ratios.steps(found.weigher.log_ratios(-found.genuine[FUSED], found.models(roster))[known])
        np.add.at(counts.ratios, steps, 1)
        np.add.at(counts.costs[0], groups[known], ratios.GENUINE_COSTS[steps])
    return counts


def strips(matchers: Sequence[Templates], roster: Roster, tiles: Sequence[Tile]) -> Iterator[tuple[Block, Block]]:
    """Tiles cut into strips of rows. Where a tile has each pair twice, little more than half of it is given."""
    rows: Block | None = None
    for first, second in tiles:
        if rows is None or not np.array_equal(rows.images, first):
            del rows
            rows = Block.read(matchers, first)
        square, start = np.array_equal(first, second), 0
        columns = rows if square else Block.read(matchers, second)
        for images in roster.blocks(max(32, len(first) // (8 if square else 4)), first):
            some, rest = rows[start : start + len(images)], columns[start * square :]
            start += len(images)
            if roster.fresh is None:
                yield some, rest
            else:
                yield some[roster.fresh[images]], rest
                yield some[~roster.fresh[images]], rest[roster.fresh[rest.images]]
            del some, rest
        del columns


class _Counter:
    def __init__(self, roster: Roster, found: Survey) -> None:
        bins = [Bins.of(each) for each in found.genuine]
        self.roster, self.weigher, self.best = roster, found.weigher, best_genuine(roster, found)
        self.counts, self.finders = Tally.empty(roster, bins), [each.finder() for each in bins]

    def add(self, first: Block, second: Block) -> None:
        from knuckleflow.matching.loops import count

        roster, rows, columns = self.roster, first.images, second.images
        if not (pairs := roster.pairs(rows, columns, genuine=False)).any():
            return
        models, values = roster.models(rows, columns), (roster.values[1][rows], roster.values[1][columns])
        groups = roster.groups[rows].astype(np.uint32), roster.groups[columns].astype(np.uint32)
        for number, distances in enumerate(self.weigher.comparisons(first.against(second), models)):
            if distances is not None:
                tables = self.counts.by_value[number], self.counts.by_group[number]
                count(distances, pairs, self.finders[number], values, groups, *tables)
        assert distances is not None
        distances[~pairs] = np.nan
        self._rank(rows, columns, distances)
        if roster.gallery is None:
            self._rank(columns, rows, distances.T)
        if self.weigher.fitted:
            known = np.isfinite(distances) & roster.one_side(rows, columns)
            steps = ratios.steps(self.weigher.log_ratios(np.where(known, -distances, 0), models))
            self.counts.ratios += np.bincount(steps[known], minlength=len(ratios.LOG_RATIOS))
            costs = ratios.IMPOSTOR_COSTS.take(steps) * known
            for images, axis in zip(groups, (1, 0), strict=True):
                np.add.at(self.counts.costs.T, images, np.column_stack([costs.sum(axis), known.sum(axis)]))

    def _rank(self, probes: Array, gallery: Array, distances: Array) -> None:
        nearer = distances <= self.best[probes, None]
        some, starts = nearer.any(axis=1), np.flatnonzero(np.diff(self.roster.hands[gallery], prepend=-1))
        self.counts.beaten[probes[some]] += np.logical_or.reduceat(nearer[some], starts, axis=1).sum(axis=1)


def tally(
    matchers: Sequence[Templates],
    roster: Roster,
    found: Survey,
    tiles: Sequence[Tile],
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Tally:
    """Count the impostor pairs of some tiles."""
    counter, done, total = _Counter(roster, found), 0, sum(len(rows) for rows, _ in tiles)
    for first, second in strips(matchers, roster, tiles):
        counter.add(first, second)
        progress(done := done + len(first.images), total)
        del first, second  # or their blocks would stay while the next are read
    return counter.counts
