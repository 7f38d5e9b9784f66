"""Evaluate: one detector's answers against one dataset's labels."""

import json
from dataclasses import dataclass

import pyarrow as pa

from knuckleflow.datasets.selection import Selection
from knuckleflow.metrics.coco import average_precisions
from knuckleflow.metrics.localisation import image_totals
from knuckleflow.store.identity import Identity
from knuckleflow.study.settings import Decoding
from knuckleflow.tasks.stage import Boxes, Plan, Stage, hands_of, plan_table


@dataclass(frozen=True)
class Evaluate(Stage):
    """Takes `Boxes`, and gives a table with each image's totals. Its metadata has COCO's figures."""

    images: Selection
    points: bool
    decoding: Decoding

    kind = "evaluate"

    def plan(self, boxes: Boxes) -> Plan:
        def compute(_: object) -> pa.Table:
            images, truth = pa.array(self.images.hashes(), pa.string()), self.images.truth()
            found, scores = hands_of(boxes, self.images, self.decoding)
            return pa.table(
                {"image": images, **image_totals(truth, found, points=self.points)},
                metadata={"coco": json.dumps({} if self.points else average_precisions(truth, found, scores))},
            )

        inputs = {"boxes": boxes.digest, "labels": self.images.labels_digest()}
        return plan_table(
            self.store, Identity(self.kind, 3, {"points": self.points, "decoding": self.decoding}, inputs), compute
        )
