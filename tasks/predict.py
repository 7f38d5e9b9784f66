"""Predict: one model's candidates on the images that no part holds yet."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knuckleflow.boxes import SCHEMA, box_table
from knuckleflow.datasets.selection import EVERY_HASH, Selection, Span
from knuckleflow.detectors.saved import model_digest, operations, read_card
from knuckleflow.errors import InputError
from knuckleflow.images import Photo
from knuckleflow.infra.child import Progress
from knuckleflow.store.identity import Identity
from knuckleflow.store.outputs import Ref
from knuckleflow.store.parts import Held
from knuckleflow.tasks.machine import Machine, kept_loaded
from knuckleflow.tasks.stage import Boxes, Plan, Stage, hands_of, plan_rows

if TYPE_CHECKING:
    from knuckleflow.detectors.base import Detector

# A row's value is a list of these, which may be empty.
_CANDIDATE = pa.struct([("knuckle", pa.int8()), ("corners", pa.list_(pa.float32())), ("score", pa.float32())])


@dataclass(frozen=True)
class Predicted:
    """The stored candidates of some images."""

    held: Held
    digest: str
    images: Selection

    def read(self, span: Span = EVERY_HASH) -> pa.Table:
        if not len(images := self.images.within(span)):
            return SCHEMA.empty_table()
        values = self.held.read(images.row_keys()).combine_chunks()
        knuckles, corners, scores = values.flatten().flatten()
        hashes = pa.array(images.hashes(), pa.string()).take(pc.list_parent_indices(values))
        return box_table(hashes, np.asarray(knuckles), np.asarray(corners.flatten()), np.asarray(scores))


@dataclass(frozen=True)
class Predict(Stage):
    """Takes a model, and perhaps the `Boxes` that give unknown sides. Gives `Predicted`."""

    images: Selection
    machine: Machine

    kind = "predict"
    uses_gpu = True

    @property
    def effort(self) -> float:
        return len(self.images) / 8

    def plan(self, model: Ref, finder: Boxes | None = None) -> Plan:
        images = self.images
        if finder:  # An image whose side is still unknown isn't looked at, and its knuckles count as missed.
            images = images.with_sides(hands_of(finder, images, "plain")[0])
            images = images[images.has("side")]
        inputs = {"model": model.digest, "code": self.machine.code_digest(read_card(model.path).settings.architecture)}
        identity = Identity(self.kind, 3, {"precision": self.machine.precision}, inputs)
        return plan_rows(
            self.store.parts(identity),
            images.row_keys(),
            lambda some: images[some].photos(),
            partial(self.machine.shard_size, images, None if inputs["code"] else operations(model.path)),
            compute=partial(_predict, model, self.machine, identity),
            result=partial(Predicted, images=images),
        )


def _predict(model: Ref, machine: Machine, identity: Identity, photos: list[Photo], progress: Progress) -> pa.Array:
    from knuckleflow.detectors.inference import predict, ready_model

    def load() -> "Detector":
        detector = ready_model(model.path, machine.plugins, machine.precision)
        machine.check_code(detector.settings.architecture, identity)
        if model_digest(model.path) != model.digest:
            raise InputError(f"the model {model.path} changed during the run; run the study again")
        return detector

    # No key covers the modules that a plug-in imports, so it is loaded afresh.
    detector = load() if identity.inputs["code"] else kept_loaded(identity.key, load)
    found = []
    for candidates in predict(detector, photos, machine.precision):
        found.append(candidates)
        progress(len(found), len(photos))
    knuckles, corners, scores = map(np.concatenate, zip(*found, strict=True))
    fields = [knuckles, pa.FixedSizeListArray.from_arrays(corners.ravel(), 4), scores]
    rows = pa.StructArray.from_arrays(
        [pa.array(each).cast(own.type, safe=False) for each, own in zip(fields, _CANDIDATE, strict=True)],
        fields=list(_CANDIDATE),
    )
    return pa.ListArray.from_arrays(np.cumsum([0, *(len(each.scores) for each in found)], dtype=np.int32), rows)
