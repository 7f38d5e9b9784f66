"""Predict: one model's candidates on the images that no part holds yet."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knuckleflow.boxes import box_table
from knuckleflow.datasets.selection import Selection
from knuckleflow.detectors.saved import load_model, read_card
from knuckleflow.images import Photo
from knuckleflow.infra.child import Progress
from knuckleflow.store.identity import Identity
from knuckleflow.store.outputs import Ref
from knuckleflow.store.parts import Parts
from knuckleflow.tasks.machine import Machine
from knuckleflow.tasks.stage import Plan, Stage, plan_rows

# A row's value: an image's candidates, of which there may be none.
_VALUE = pa.list_(pa.struct([("knuckle", pa.int8()), ("corners", pa.list_(pa.float32())), ("score", pa.float32())]))


@dataclass(frozen=True)
class Predicted:
    """The stored candidates of some images."""

    parts: Parts
    images: Selection
    digest: str

    @property
    def path(self) -> Path:
        return self.parts.folder

    def read(self) -> pa.Table:
        values = self.parts.read([photo.key for photo in self.images.photos()]).combine_chunks()
        knuckles, corners, scores = values.flatten().flatten()
        hashes = pa.array(self.images.hashes()).take(pc.list_parent_indices(values))
        return box_table(hashes, np.asarray(knuckles), np.asarray(corners.flatten()), np.asarray(scores))


@dataclass(frozen=True)
class Predict(Stage):
    """Takes a model and gives `Predicted`."""

    images: Selection
    machine: Machine

    @property
    def effort(self) -> float:
        return len(self.images) / 8

    def plan(self, model: Ref) -> Plan:
        inputs = {"model": model.digest, "code": self.machine.code_digest(read_card(model.path).settings.architecture)}
        parts = self.store.parts(Identity("predict", 1, {"precision": self.machine.precision}, inputs))
        photos = self.images.photos()
        return plan_rows(
            parts,
            [photo.key for photo in photos],
            self.machine.shard_size,
            work=lambda chosen: partial(_predict, parts, model.path, [photos[i] for i in chosen], self.machine),
            result=partial(Predicted, parts, self.images),
        )


def _predict(parts: Parts, model: Path, photos: list[Photo], machine: Machine, progress: Progress) -> None:
    from knuckleflow.detectors.inference import predict
    from knuckleflow.hardware import device

    values = []
    for knuckles, corners, scores in predict(load_model(model, machine.plugins), photos, machine.precision):
        values.append(list(zip(knuckles.tolist(), corners.tolist(), scores.tolist(), strict=True)))
        progress(len(values), len(photos))
    parts.append([photo.key for photo in photos], pa.array(values, _VALUE), device().type)
