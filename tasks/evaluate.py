"""Evaluate: one detector's answers against one dataset's labels."""

from dataclasses import dataclass

import pyarrow as pa

from knuckleflow.boxes import answers
from knuckleflow.datasets.selection import Selection
from knuckleflow.hands.decoding import decode
from knuckleflow.metrics.localisation import image_totals
from knuckleflow.store.identity import Identity
from knuckleflow.study.settings import Decoding
from knuckleflow.tasks.stage import Boxes, Plan, Stage, plan_table


@dataclass(frozen=True)
class Evaluate(Stage):
    """Takes `Boxes`, and gives a table with each image's totals."""

    images: Selection
    points: bool
    decoding: Decoding

    kind = "evaluate"

    def plan(self, boxes: Boxes) -> Plan:
        def compute(_: object) -> pa.Table:
            found = answers(decode(boxes.read(), self.decoding), self.images.hashes())
            return pa.table(
                {"image": self.images.hashes(), **image_totals(self.images.truth(), found, points=self.points)}
            )

        inputs = {"boxes": boxes.digest, "labels": self.images.labels_digest()}
        return plan_table(
            self.store, Identity(self.kind, 2, {"points": self.points, "decoding": self.decoding}, inputs), compute
        )
