"""One matcher's features of many hands, read a block at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from knuckleflow.anatomy import KNUCKLES, Array
from knuckleflow.distances import DISTANCES, Distance
from knuckleflow.store.parts import Held

HAND = pa.list_(pa.binary())  # as stored: the bytes of each of the twelve knuckles' features, or null for a missed one
_BLOCK_BYTES = 380_000_000  # A task holds two blocks.
_BLOCK_HANDS = {"cosine": 4096, "chi-squared": 1024, "crease": 1024}  # A tile takes a minute or less.


@dataclass(frozen=True)
class Templates(ABC):
    distance: Distance
    dtype: str
    length: int

    @abstractmethod
    def read(self, images: Array) -> Array:
        """The features (12, n, length) of the images at some positions. Those of a missed knuckle are zero."""


@dataclass(frozen=True)
class InMemory(Templates):
    features: Array

    @classmethod
    def of(cls, features: Array, distance: Distance) -> Self:
        """From features (n, 12, length), which are NaN or zero for a missed knuckle."""
        return cls(distance, features.dtype.name, features.shape[2], np.nan_to_num(features).swapaxes(0, 1))

    def read(self, images: Array) -> Array:
        return self.features.take(images, axis=1)


@dataclass(frozen=True)
class Stored(Templates):
    held: Held
    rows: Mapping[int, str]  # by position

    def only(self, images: Array) -> Self:
        """No more than a task needs to be sent, to read some images."""
        rows = {image: self.rows[image] for image in images.tolist()}
        return replace(self, held=self.held.only(rows.values()), rows=rows)

    def read(self, images: Array) -> Array:
        features = np.zeros((len(KNUCKLES), len(images), self.length), self.dtype)
        for places, hands in self.held.each([self.rows[image] for image in images.tolist()]):
            for place, hand in zip(places, hands, strict=True):
                for knuckle, value in enumerate(hand):
                    if value.is_valid:
                        features[knuckle, place] = np.frombuffer(value.as_buffer(), self.dtype)
        return features


def block_size(matchers: Sequence[Templates]) -> int:
    """How many hands a side of a tile has."""
    hand = sum(len(KNUCKLES) * each.length * np.dtype(each.dtype).itemsize for each in matchers)
    return max(8, min(_BLOCK_BYTES // hand, *(_BLOCK_HANDS[each.distance] for each in matchers)))


@dataclass(frozen=True)
class Block:
    """Some images' features by each matcher, and which knuckles (12, n) all of the matchers have."""

    images: Array
    features: Sequence[Array]
    distances: Sequence[Distance]
    present: Array

    @classmethod
    def read(cls, matchers: Sequence[Templates], images: Array) -> Self:
        """A crop without texture has features of zero, and is no better than a missed knuckle."""
        features = [each.read(images) for each in matchers]
        present = np.all([each.view(np.uint8).max(axis=2) > 0 for each in features], axis=0)
        return cls(images, features, [each.distance for each in matchers], present)

    def __getitem__(self, chosen: slice | Array) -> Self:
        features = [each[:, chosen] for each in self.features]
        return replace(self, images=self.images[chosen], features=features, present=self.present[:, chosen])

    def against(self, other: Self) -> Iterator[Array | None]:
        """For each knuckle, the distances (matchers, n, m) with NaN where one lacks it. None if every pair does."""
        for knuckle, (rows, columns) in enumerate(zip(self.present, other.present, strict=True)):
            if not (rows.any() and columns.any()):
                yield None
                continue
            triples = zip(self.distances, self.features, other.features, strict=True)
            each = [DISTANCES[name](first[knuckle], second[knuckle]) for name, first, second in triples]
            distances = each[0][None] if len(each) == 1 else np.stack(each)
            distances[:, ~rows] = distances[:, :, ~columns] = np.nan
            yield distances
