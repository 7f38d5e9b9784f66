"""Describe: the features of the knuckles that one detector found, for the images that no part holds yet."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from knuckleflow import registry
from knuckleflow.anatomy import KNUCKLES, Array
from knuckleflow.boxes import answers
from knuckleflow.datasets.selection import Selection
from knuckleflow.descriptors.stored import HAND, feature_array
from knuckleflow.images import Photo
from knuckleflow.infra.child import Progress
from knuckleflow.store.digests import digest
from knuckleflow.store.identity import Identity
from knuckleflow.store.parts import Held
from knuckleflow.study.settings import DescriptorSettings
from knuckleflow.tasks.machine import Machine
from knuckleflow.tasks.stage import Boxes, Plan, Stage, plan_rows


@dataclass(frozen=True)
class Described:
    """The stored features of some images."""

    held: Held
    digest: str
    rows: list[str]

    def read(self) -> Array:
        """Features (images, 12, length), NaN for a missed knuckle."""
        return feature_array(self.held.read(self.rows))


@dataclass(frozen=True)
class Describe(Stage):
    """Takes `Boxes`, and gives `Described`."""

    images: Selection
    descriptor: str
    settings: DescriptorSettings
    machine: Machine

    uses_gpu = True

    @property
    def effort(self) -> float:
        return len(self.images) / 4

    def check(self) -> None:
        from knuckleflow.pretrained import weights_file

        weights_file(self.settings.backbone)

    def plan(self, boxes: Boxes) -> Plan:
        parameters = self.settings.model_dump() | {"descriptor": self.descriptor, "precision": self.machine.precision}
        parts = self.store.parts(Identity("describe", 1, parameters, {}))
        photos, hands = self.images.photos(), answers(boxes.read(), self.images.hashes())
        rows = [f"{photo.key}:{digest(hand.tobytes())[:32]}" for photo, hand in zip(photos, hands, strict=True)]
        return plan_rows(
            parts,
            dict(zip(rows, zip(photos, hands, strict=True), strict=True)),
            self.machine.shard_size,
            compute=partial(_describe, self.descriptor, self.settings, self.machine),
            result=partial(Described, rows=rows),
        )


def _describe(
    name: str, settings: DescriptorSettings, machine: Machine, hands: list[tuple[Photo, Array]], progress: Progress
) -> pa.Array:
    from knuckleflow.descriptors.hands import describe_hands

    descriptor = registry.load(registry.DESCRIPTORS, name)(settings, machine.precision)
    photos, boxes = zip(*hands, strict=True)
    values = []
    for features in describe_hands(descriptor, settings.size, photos, np.array(boxes)):
        values.append([features.get(knuckle) for knuckle in range(len(KNUCKLES))])
        progress(len(values), len(photos))
    return pa.array(values, HAND)
