"""Train: one detector on some datasets' training images, under one handedness."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import get_args

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from knuckleflow.anatomy import Array, Side
from knuckleflow.datasets.selection import Selection
from knuckleflow.detectors.saved import model_digest, save_model
from knuckleflow.hands.pose import sides
from knuckleflow.images import Photo
from knuckleflow.infra.child import Progress
from knuckleflow.store.digests import digest
from knuckleflow.store.identity import Identity
from knuckleflow.store.outputs import Ref
from knuckleflow.study.settings import DetectorSettings
from knuckleflow.tasks.machine import Machine
from knuckleflow.tasks.stage import Plan, Shard, Stage


def _seen(photos: list[Photo], truth: Array) -> set[Side]:
    """The sides that are a tenth or more of the hands, as the model sees them."""
    shown = [(side == "left") != photo.mirrored for side, photo in zip(sides(truth), photos, strict=True) if side]
    left = np.mean(shown or [False])
    return {side for side, share in zip(get_args(Side), (left, 1 - left), strict=True) if share >= 0.1}


@dataclass(frozen=True)
class Train(Stage):
    """Gives a `Ref` to a model folder."""

    images: tuple[Selection, ...]
    settings: DetectorSettings
    precision: str  # as the study gives it: `auto` must not retrain a model because the hardware changed
    machine: Machine
    checkpoint_seconds: float

    kind = "train"
    uses_gpu = isolated = True

    @property
    def effort(self) -> float:
        return self.settings.steps

    @property
    def photos(self) -> list[Photo]:
        return [photo for images in self.images for photo in images.photos()]

    @cached_property
    def identity(self) -> Identity:
        inputs = {
            "images": digest([key for images in self.images for key in images.row_keys()]),
            "labels": [images.labels_digest() for images in self.images],
            "code": self.machine.code_digest(self.settings.architecture),
        }
        return Identity(self.kind, 1, self.settings.model_dump() | {"precision": self.precision}, inputs)

    def plan(self) -> Plan:
        output = self.store.output(self.identity)
        plan = partial(Plan, self.identity, output.folder)
        if output.find():
            return plan([output.folder], result=Ref(output.folder, model_digest(output.folder)))
        shard = Shard(self.identity.key, self._train, len(self.photos))
        return plan([output.folder, self.store.checkpoint(self.identity)], [shard])

    def check(self) -> None:
        if self.plan().shards:
            from knuckleflow.detectors.base import check_detector

            check_detector(self.settings, self.machine.plugins)

    def _train(self, progress: Progress) -> int:
        output, checkpoint = self.store.output(self.identity), self.store.checkpoint(self.identity)
        if output.find():
            return 0
        from knuckleflow.detectors.training import train
        from knuckleflow.hardware import device

        self.machine.check_code(self.settings.architecture, self.identity)
        truth = np.concatenate([images.truth() for images in self.images])
        model, losses = train(
            self.settings,
            self.photos,
            truth,
            precision=self.machine.precision,
            plugins=self.machine.plugins,
            checkpoint=checkpoint,
            checkpoint_seconds=self.checkpoint_seconds,
            progress=progress,
        )
        with output.writing(device().type) as folder:
            save_model(
                model, folder, [image for images in self.images for image in images.hashes()], _seen(self.photos, truth)
            )
            pq.write_table(pa.table({"loss": losses}), folder / "losses.parquet")
        checkpoint.unlink(missing_ok=True)
        return len(self.photos)
