"""Describe: the features of the knuckles that one detector found, for the images that no part holds yet."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from knuckleflow import registry
from knuckleflow.anatomy import KNUCKLES, Array
from knuckleflow.boxes import answers
from knuckleflow.datasets.selection import Selection
from knuckleflow.images import Photo
from knuckleflow.infra.child import Progress
from knuckleflow.store.digests import digest
from knuckleflow.store.identity import Identity
from knuckleflow.store.parts import Parts
from knuckleflow.study.settings import DescriptorSettings
from knuckleflow.tasks.machine import Machine
from knuckleflow.tasks.stage import Boxes, Plan, Stage, plan_rows

# A row's value: the features of each of the twelve knuckles, or null for a missed one.
_VALUE = pa.list_(pa.list_(pa.float32()))


@dataclass(frozen=True)
class Described:
    """The stored features of some images."""

    parts: Parts
    rows: list[str]
    digest: str

    @property
    def path(self) -> Path:
        return self.parts.folder

    def read(self) -> Array:
        """Features (images, 12, length), NaN for a missed knuckle."""
        knuckles = self.parts.read(self.rows).combine_chunks().flatten()
        found, values = np.asarray(knuckles.is_valid()), np.asarray(knuckles.flatten())
        length = len(values) // found.sum() if found.any() else 1
        features = np.full((len(found), length), np.nan, np.float32)
        features[found] = values.reshape(-1, length)
        return features.reshape(len(self.rows), len(KNUCKLES), length)


@dataclass(frozen=True)
class Describe(Stage):
    """Takes `Boxes`, and gives `Described`."""

    images: Selection
    descriptor: str
    settings: DescriptorSettings
    machine: Machine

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
            rows,
            self.machine.shard_size,
            work=lambda chosen: partial(
                self._describe, parts, [rows[i] for i in chosen], [photos[i] for i in chosen], hands[chosen]
            ),
            result=partial(Described, parts, rows),
        )

    def _describe(self, parts: Parts, rows: list[str], photos: list[Photo], hands: Array, progress: Progress) -> None:
        from knuckleflow.descriptors.hands import describe_hands
        from knuckleflow.hardware import device

        descriptor = registry.load(registry.DESCRIPTORS, self.descriptor)(self.settings, self.machine.precision)
        values = []
        for features in describe_hands(descriptor, self.settings.size, photos, hands):
            values.append([features.get(knuckle) for knuckle in range(len(KNUCKLES))])
            progress(len(values), len(photos))
        parts.append(rows, pa.array(values, _VALUE), device().type)
