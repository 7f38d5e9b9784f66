"""Describe: the features of whole images, or of the knuckles that one detector found, where no part holds them yet."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from knuckleflow.anatomy import KNUCKLES, Array
from knuckleflow.datasets.selection import Selection
from knuckleflow.descriptors.base import Descriptor
from knuckleflow.images import Photo, View
from knuckleflow.infra.child import Progress
from knuckleflow.matching.templates import HAND, Stored
from knuckleflow.store.digests import digest
from knuckleflow.store.identity import Identity
from knuckleflow.store.outputs import Ref
from knuckleflow.store.parts import Held, Parts
from knuckleflow.study.descriptors import DescriptorEntry
from knuckleflow.study.settings import Decoding
from knuckleflow.tasks.machine import Machine, kept_loaded
from knuckleflow.tasks.stage import Boxes, Plan, Stage, hands_of, plan_rows

_SHARD_VALUES = 2**25  # A shard's features are held in memory a few times over.
_SHARD_PIXELS = 2**24  # ELP takes ten seconds or more over these.
_OPERATIONS = {True: 170_000, False: 20_000}  # for a pixel of a crop, with a network such as DenseNet201 and without


@dataclass(frozen=True)
class Described:
    """The stored features of some images."""

    held: Held
    digest: str
    rows: list[str]
    images: Selection
    descriptor: DescriptorEntry

    def read(self) -> Array:
        """The features (images, length) of whole images."""
        return np.asarray(self.held.read(self.rows).combine_chunks().flatten()).reshape(len(self.rows), -1)

    def templates(self) -> Stored:
        """The features of knuckles."""
        settings = self.descriptor.settings
        return Stored(settings.distance, settings.dtype, settings.length, self.held, dict(enumerate(self.rows)))


def found_hands(images: Selection, boxes: Boxes, finder: Boxes | None, decoding: Decoding) -> tuple[Selection, Array]:
    """Some images with the sides that `finder` gives them, and their boxes (n, 12, 4)."""
    images = images.with_sides(hands_of(finder, images, "plain")[0]) if finder else images
    hands, _ = hands_of(boxes, images, decoding)
    hands[~images.has("side")] = np.nan  # A hand of no known side has no identity: a failure to acquire.
    return images, hands


@dataclass(frozen=True)
class _Describing(Stage):
    images: Selection
    descriptor: DescriptorEntry
    machine: Machine

    kind = "describe"

    @property
    def uses_gpu(self) -> bool:  # type: ignore[override]
        return self.descriptor.settings.uses_gpu

    def check(self) -> None:
        self.descriptor.settings.check()

    def _parts(self, weights: Ref | None = None, **seen: object) -> Parts:
        settings = self.descriptor.settings
        precision = {} if settings.exact else {"precision": self.machine.precision}
        parameters = settings.model_dump() | {"descriptor": self.descriptor.kind} | precision | seen
        return self.store.parts(Identity(self.kind, 3, parameters, {"weights": weights.digest} if weights else {}))


@dataclass(frozen=True)
class Describe(_Describing):
    """Takes `Boxes`, perhaps those that give unknown sides, and any fine-tuned weights. Gives `Described`."""

    decoding: Decoding

    @property
    def effort(self) -> float:
        return len(self.images) / (4 if self.uses_gpu else 20)

    def plan(self, boxes: Boxes, *others: Any) -> Plan:
        settings, weights = self.descriptor.settings, others[-1] if self.descriptor.train_on else None
        finder = others[0] if len(others) > bool(weights) else None
        images, hands = found_hands(self.images, boxes, finder, self.decoding)
        rows = [f"{key}:{digest(hand.tobytes())[:32]}" for key, hand in zip(images.row_keys(), hands, strict=True)]
        # Matching reads the images of some hands at a time, so those should share their parts.
        order = np.argsort(images.identities(), kind="stable")
        operations = len(KNUCKLES) * _OPERATIONS[settings.takes_tensors] * settings.size**2
        most = 1 + _SHARD_VALUES // (len(KNUCKLES) * settings.length)
        return plan_rows(
            parts := self._parts(weights),
            [rows[image] for image in order],
            lambda some: zip(images[order[some]].photos(), hands[order[some]], strict=True),
            lambda missing: min(self.machine.shard_size(images, operations, missing), most),
            compute=partial(
                _of_hands, settings.trained(weights.path) if weights else settings, self.machine, parts.identity
            ),
            result=partial(Described, rows=rows, images=images, descriptor=self.descriptor),
        )


@dataclass(frozen=True)
class DescribeWhole(_Describing):
    """Gives `Described`."""

    view: View

    @property
    def effort(self) -> float:
        return len(self.images) / 48

    def plan(self) -> Plan:
        rows, settings = self.images.row_keys(), self.descriptor.settings
        pixels = int(np.mean(np.multiply(*self.view.shapes(self.images.column("height"), self.images.column("width")))))
        return plan_rows(
            self._parts(crop=self.view.crop, resize=self.view.size),
            rows,
            lambda some: self.images[some].photos(),
            lambda _: 1 + min(_SHARD_PIXELS // pixels, _SHARD_VALUES // settings.length),
            compute=partial(_of_images, settings, self.machine, self.view),
            result=partial(Described, rows=rows, images=self.images, descriptor=self.descriptor),
        )


def _of_hands(
    descriptor: Descriptor, machine: Machine, identity: Identity, hands: list[tuple[Photo, Array]], progress: Progress
) -> pa.Array:
    from knuckleflow.descriptors.batches import describe_hands

    photos, boxes = zip(*hands, strict=True)
    values = []
    describe = kept_loaded(identity.key, partial(descriptor.describer, machine.precision))
    for features in describe_hands(describe, descriptor, photos, np.array(boxes)):
        values.append([features[k].tobytes() if k in features else None for k in range(len(KNUCKLES))])
        progress(len(values), len(photos))
    return pa.array(values, HAND)


def _of_images(
    descriptor: Descriptor, machine: Machine, view: View, photos: list[Photo], progress: Progress
) -> pa.Array:
    from knuckleflow.descriptors.batches import describe_images

    values = []
    for features in describe_images(descriptor.describer(machine.precision), view, photos):
        values.append(features)
        progress(len(values), len(photos))
    return pa.array(values, pa.list_(pa.from_numpy_dtype(descriptor.dtype)))
