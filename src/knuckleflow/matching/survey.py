"""The first pass: every genuine pair, a sample of impostor pairs, and the fits that they give."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from knuckleflow.anatomy import KNUCKLES, Array
from knuckleflow.matching.roster import FOLDS, LEFT_OUT, MODELS, Roster
from knuckleflow.matching.templates import Block, Templates, block_size
from knuckleflow.matching.weighing import Sample, Weigher
from knuckleflow.store.arrays import array_table, table_arrays

FUSED = len(KNUCKLES)  # Hands are compared on each knuckle alone, and then as wholes.
EVERYONE = len(LEFT_OUT)  # the model that is fitted on all subjects, for new photographs
_SAMPLED_IMAGES, _FITTED_PAIRS, _NEIGHBOURS = (256, 1024), 20_000, 16


@dataclass(frozen=True)
class Survey:
    """What the pass over impostor pairs needs to know first."""

    pairs: Array  # (genuine, 2) positions
    genuine: Array  # (13, genuine) distances, NaN where a pair can't be compared
    present: Array  # (13, n): whether each image has each knuckle, and any
    weigher: Weigher

    def table(self) -> pa.Table:
        return array_table({name: each for name, each in vars(self).items() if name != "weigher"} | vars(self.weigher))

    @classmethod
    def read(cls, table: pa.Table) -> Self:
        arrays = table_arrays(table)
        return cls(arrays.pop("pairs"), arrays.pop("genuine"), arrays.pop("present"), Weigher(**arrays))

    def models(self, roster: Roster) -> Array:
        """The one that scored each genuine pair."""
        return np.asarray(MODELS.diagonal()[roster.folds[self.pairs[:, 0]]])


def pair_distances(first: Block, second: Block, chosen: Array) -> tuple[Array, Array]:
    """The positions (pairs, 2) and distances (pairs, matchers, 12) of the pairs in a mask."""
    rows, columns = np.nonzero(chosen)
    distances = np.full((len(rows), len(first.features), len(KNUCKLES)), np.nan, np.float32)
    for knuckle, each in enumerate(first.against(second) if len(rows) else ()):
        if each is not None:
            distances[..., knuckle] = each[:, rows, columns].T
    return np.column_stack([first.images[rows], second.images[columns]]), distances


def weigh_pairs(weigher: Weigher, distances: Array, models: Array) -> Array:
    """The distances (13, pairs) of each comparison, for those (pairs, matchers, 12) of some pairs' knuckles."""
    knuckles = (np.ascontiguousarray(each[:, None]) for each in distances.T)
    return np.vstack([each for each in weigher.comparisons(knuckles, models[None]) if each is not None])


def _genuine(block: Block, roster: Roster) -> Iterator[tuple[Array, Array]]:
    start = 0
    for images in roster.blocks(_NEIGHBOURS, block.images):
        near, start = block[start : start + len(images)], start + len(images)
        yield pair_distances(near, near, roster.pairs(images, images, genuine=True))


def _impostors(blocks: list[Block], roster: Roster) -> Iterator[tuple[Array, Array]]:
    for number, first in enumerate(blocks):
        for second in blocks[number if roster.gallery is None else 0 :]:
            images = first.images, second.images
            yield pair_distances(first, second, roster.pairs(*images, genuine=False) & roster.one_side(*images))


def _samples(roster: Roster, genuine: tuple[Array, Array], impostor: tuple[Array, Array]) -> Iterator[Sample]:
    for left_out in [*LEFT_OUT, ()]:
        rng, unseen, kept = np.random.default_rng(0), np.isin(roster.folds, left_out), []
        for pairs, distances in (genuine, impostor):
            usable = np.flatnonzero(~unseen[pairs].any(axis=1) & np.isfinite(distances[:, 0]).any(axis=1))
            chosen = rng.permutation(usable)[:_FITTED_PAIRS]
            kept.append((pairs[chosen], distances[chosen].astype(float)))
        couples = np.sort(roster.people[kept[1][0]], axis=1) @ [len(roster), 1]
        yield Sample(kept[0][1], roster.hands[kept[0][0][:, 0]], kept[1][1], couples)


def _sampled(roster: Roster) -> Array:
    """Images from which impostor pairs are drawn, spread over the hands and over both parts of a gallery protocol."""
    masks = [np.ones(len(roster), bool)] if roster.gallery is None else [roster.gallery, ~roster.gallery]
    count = int(np.clip(len(roster) // 40, *_SAMPLED_IMAGES)) // len(masks)
    parts = [np.concatenate(roster.blocks(len(roster), np.flatnonzero(mask))) for mask in masks if mask.any()]
    return np.concatenate([part[np.linspace(0, len(part) - 1, count).astype(int)] for part in parts])


def survey(
    matchers: Sequence[Templates], roster: Roster, progress: Callable[[int, int], None] = lambda done, total: None
) -> Survey:
    """Read each block once. Every pair is weighed by a fit on other people than its own."""
    everyone, present = replace(roster, fresh=None), np.zeros((len(KNUCKLES), len(roster)), bool)
    found: list[tuple[Array, Array]] = []
    sample, sampled = [], _sampled(roster)
    for number, images in enumerate(blocks := roster.blocks(block_size(matchers)), start=1):
        block = Block.read(matchers, images)
        present[:, images], chosen = block.present, np.flatnonzero(np.isin(images, sampled))
        found += _genuine(block, everyone)
        sample += [block[some] for some in np.split(chosen, range(64, len(chosen), 64))]
        del block
        progress(number, len(blocks))
    pairs, distances = map(np.concatenate, zip(*found, strict=True))
    weigher = Weigher.plain(len(matchers), EVERYONE + 1)
    if roster.paired.sum() >= FOLDS:
        others, apart = map(np.concatenate, zip(*_impostors(sample, everyone), strict=True))
        samples = list(_samples(roster, (pairs, distances), (others, apart)))
        if all(len(each.genuine) and len(each.impostor) for each in samples):
            weigher = Weigher.fit(samples)
    counted = roster.counted[pairs].any(axis=1)
    unweighed = Survey(pairs[counted], distances, np.vstack([present, present.any(axis=0)]), weigher)
    return replace(unweighed, genuine=weigh_pairs(weigher, distances[counted], unweighed.models(roster)))
