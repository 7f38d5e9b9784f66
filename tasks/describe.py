"""Describe: the features of whole images, or of the knuckles that one detector found, where no part holds them yet."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from knuckleflow.anatomy import KNUCKLES, Array
from knuckleflow.boxes import answers
from knuckleflow.datasets.selection import Selection
from knuckleflow.descriptors.base import Descriptor
from knuckleflow.descriptors.stored import HAND, IMAGE, feature_array
from knuckleflow.hands.decoding import decode
from knuckleflow.images import Photo, View
from knuckleflow.infra.child import Progress
from knuckleflow.store.digests import digest
from knuckleflow.store.identity import Identity
from knuckleflow.store.parts import Held, Parts
from knuckleflow.study.descriptors import DescriptorEntry
from knuckleflow.study.settings import Decoding
from knuckleflow.tasks.machine import Machine
from knuckleflow.tasks.stage import Boxes, Plan, Stage, plan_rows

_SHARD_VALUES = 2**25  # A shard's features are held in memory a few times over.
_SHARD_PIXELS = 2**24  # ELP takes ten seconds or more over these.


@dataclass(frozen=True)
class Described:
    """The stored features of some images."""

    held: Held
    digest: str
    rows: list[str]
    images: Selection

    def read(self) -> Array:
        """Features (images, length), or of knuckles (images, 12, length) with NaN for a missed one."""
        return feature_array(self.held.read(self.rows))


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

    def _parts(self, **seen: object) -> Parts:
        settings = self.descriptor.settings
        precision = {} if settings.exact else {"precision": self.machine.precision}
        parameters = settings.model_dump() | {"descriptor": self.descriptor.kind} | precision | seen
        return self.store.parts(Identity(self.kind, 2, parameters, {}))


@dataclass(frozen=True)
class Describe(_Describing):
    """Takes `Boxes`, and perhaps those that give unknown sides. Gives `Described`."""

    decoding: Decoding

    @property
    def effort(self) -> float:
        return len(self.images) / 4

    def plan(self, boxes: Boxes, finder: Boxes | None = None) -> Plan:
        images = self.images.with_sides(answers(finder.read(), self.images.hashes())) if finder else self.images
        photos, settings = images.photos(), self.descriptor.settings
        hands = answers(decode(boxes.read(), self.decoding), images.hashes())
        hands[~images.has("side")] = np.nan  # A hand of no known side has no identity: a failure to acquire.
        rows = [f"{photo.key}:{digest(hand.tobytes())[:32]}" for photo, hand in zip(photos, hands, strict=True)]
        return plan_rows(
            self._parts(),
            dict(zip(rows, zip(photos, hands, strict=True), strict=True)),
            min(self.machine.shard_size, 1 + _SHARD_VALUES // (len(KNUCKLES) * settings.length)),
            compute=partial(_of_hands, settings, self.machine),
            result=partial(Described, rows=rows, images=images),
        )


@dataclass(frozen=True)
class DescribeWhole(_Describing):
    """Gives `Described`."""

    view: View

    @property
    def effort(self) -> float:
        return len(self.images) / 48

    def plan(self) -> Plan:
        photos, settings = {photo.key: photo for photo in self.images.photos()}, self.descriptor.settings
        pixels = int(np.mean(np.multiply(*self.view.shapes(self.images.column("height"), self.images.column("width")))))
        return plan_rows(
            self._parts(crop=self.view.crop, resize=self.view.size),
            photos,
            1 + min(_SHARD_PIXELS // pixels, _SHARD_VALUES // settings.length),
            compute=partial(_of_images, settings, self.machine, self.view),
            result=partial(Described, rows=list(photos), images=self.images),
        )


def _of_hands(
    descriptor: Descriptor, machine: Machine, hands: list[tuple[Photo, Array]], progress: Progress
) -> pa.Array:
    from knuckleflow.descriptors.batches import describe_hands

    photos, boxes = zip(*hands, strict=True)
    values = []
    for features in describe_hands(descriptor.describer(machine.precision), descriptor.size, photos, np.array(boxes)):
        values.append([features.get(knuckle) for knuckle in range(len(KNUCKLES))])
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
    return pa.array(values, IMAGE)
