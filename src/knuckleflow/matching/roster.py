"""Whose each image is, which pairs count, and how they are cut into blocks."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations, product

import numpy as np

from knuckleflow.anatomy import Array
from knuckleflow.metrics.bootstrap import subject_groups
from knuckleflow.store.digests import digest

FOLDS = 5
# Each two folds are left out of one model's fit. `MODELS[a, b]` is the model that scores a pair from folds a and b.
LEFT_OUT = list(combinations(range(FOLDS), 2))
MODELS = np.zeros((FOLDS, FOLDS), np.int8)
MODELS[np.triu_indices(FOLDS, 1)] = range(len(LEFT_OUT))
MODELS += MODELS.T
np.fill_diagonal(MODELS, np.roll(MODELS, -1, axis=1).diagonal())  # A pair within a fold leaves out the next as well.
MOST_GENUINE, MOST_OF_A_HAND, MOST_VALUES = 5_000_000, 1000, 100
Tile = tuple[Array, Array]  # the positions of its rows' images, and of its columns'


def _codes(values: Array) -> Array:
    return np.unique(values, return_inverse=True)[1]


@dataclass(frozen=True)
class Roster:
    """An identity is one hand. A person's left hand against their right is neither genuine nor impostor."""

    subjects: Array
    sides: Array
    gallery: Array | None = None  # With this mask, a pair is one of its images and one of the others, the probes.
    traits: Mapping[str, Array] = field(default_factory=dict)  # text to break the figures down by, "" where unknown
    fresh: Array | None = None  # With this mask, only pairs that have one of its images count.
    grouping: Array | None = None  # in place of `groups`

    def __len__(self) -> int:
        return len(self.subjects)

    @cached_property
    def people(self) -> Array:
        return _codes(self.subjects)

    @cached_property
    def hands(self) -> Array:
        return _codes(self.people * len(self) + _codes(self.sides))

    @cached_property
    def groups(self) -> Array:
        """What a bootstrap draws."""
        return subject_groups(self.subjects) if self.grouping is None else self.grouping

    @cached_property
    def genuine_pairs(self) -> Array:
        """How many each hand has."""
        images = np.bincount(self.hands)
        if self.gallery is None:
            return np.asarray(images * (images - 1) // 2)
        enrolled = np.bincount(self.hands[self.gallery], minlength=len(images))
        return np.asarray(enrolled * (images - enrolled))

    @cached_property
    def paired(self) -> Array:
        """Whether each person has a genuine pair."""
        return np.bincount(self.people, self.genuine_pairs[self.hands]) > 0

    @cached_property
    def folds(self) -> Array:
        """People are dealt round in the order of their names' hashes, those with genuine pairs first."""
        order = np.lexsort((np.array([digest(str(name)) for name in np.unique(self.subjects)]), ~self.paired))
        return np.asarray(np.argsort(order) % FOLDS)[self.people]

    @cached_property
    def values(self) -> tuple[list[tuple[str, str]], Array]:
        """Each trait and value, after ("", "") for everyone, and each image's among them (n, 1 + traits) or -1."""
        names, codes = [("", "")], [np.zeros(len(self), int)]
        for trait, values in self.traits.items():
            known = np.unique(values[values != ""])
            codes.append(np.where(values == "", -1, len(names) + np.searchsorted(known, values)))
            names += [(trait, str(value)) for value in known]
        return names, np.column_stack(codes)

    @property
    def counted(self) -> Array:
        """The mask of the images whose failure to acquire counts."""
        return np.ones(len(self), bool) if self.fresh is None else self.fresh

    def models(self, rows: Array, columns: Array) -> Array:
        """For each pair, a model that was fitted on neither's subject."""
        return np.asarray(MODELS[self.folds[rows]].take(self.folds[columns], axis=1))

    def pairs(self, rows: Array, columns: Array, *, genuine: bool) -> Array:
        """The mask of the genuine pairs, or of the impostor pairs. Over all rows and columns, each is in it once."""
        if genuine:
            mask = self.hands[rows, None] == self.hands[columns]
            mask &= rows[:, None] < columns if self.gallery is None else True
        else:
            mask = (np.less if self.gallery is None else np.not_equal)(self.people[rows, None], self.people[columns])
        if self.gallery is not None:
            mask &= ~self.gallery[rows, None] & self.gallery[columns]
        return np.asarray(mask if self.fresh is None else mask & (self.fresh[rows, None] | self.fresh[columns]))

    @cached_property
    def _side_codes(self) -> Array:
        return _codes(self.sides).astype(np.int8)

    def one_side(self, rows: Array, columns: Array) -> Array:
        """The mask of the pairs that a likelihood ratio is given for. Opposite sides are told apart without one."""
        return np.asarray(self._side_codes[rows, None] == self._side_codes[columns])

    def blocks(self, size: int, images: Array | None = None) -> list[Array]:
        """Some images, or all, in the order of their hands: cut into equal runs of about `size`, between hands."""
        images = np.arange(len(self)) if images is None else images
        images = images[np.argsort(self.hands[images], kind="stable")]
        hands, count = self.hands[images], -(-len(images) // size)
        cuts = np.searchsorted(hands, hands[np.arange(1, count) * len(images) // max(count, 1)])
        return [block for block in np.split(images, cuts) if len(block)]

    def tiles(self, size: int) -> list[Tile]:
        """Pairs of blocks that hold every impostor pair, row by row."""
        if self.gallery is not None:
            probes, enrolled = (self.blocks(size, np.flatnonzero(mask)) for mask in (~self.gallery, self.gallery))
            return list(product(probes, enrolled))
        blocks = self.blocks(size)
        return [(rows, columns) for number, rows in enumerate(blocks) for columns in blocks[number:]]
