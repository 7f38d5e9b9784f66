"""Tune: a fusion's weights and IoU threshold, on images that its members weren't trained on."""

from dataclasses import dataclass

import pyarrow as pa

from knuckleflow.datasets.selection import Selection
from knuckleflow.store.identity import Identity
from knuckleflow.study.settings import Decoding, FusionSettings
from knuckleflow.tasks.stage import Boxes, Plan, Stage, plan_table


@dataclass(frozen=True)
class Tune(Stage):
    """Takes each member's `Boxes` on each set of validation images, member by member. Gives a row per member."""

    images: tuple[Selection, ...]
    members: tuple[str, ...]
    settings: FusionSettings
    decoding: Decoding

    kind = "tune"

    def plan(self, *boxes: Boxes) -> Plan:
        def compute(_: object) -> pa.Table:
            import numpy as np

            from knuckleflow.fusion.tuning import tune

            found, sets = iter(boxes), self.images
            tables = {name: pa.concat_tables(next(found).read() for _ in sets) for name in self.members}
            hashes, truth = (
                [image for each in sets for image in each.hashes()],
                np.concatenate([each.truth() for each in sets]),
            )
            tuned, before, after = tune(tables, hashes, truth, self.settings, self.decoding)
            shared = {"iou": tuned.iou, "images": len(hashes), "mean_iou_before": before, "mean_iou_after": after}
            return pa.Table.from_pylist(
                [{"member": name, "weight": weight} | shared for name, weight in tuned.weights.items()]
            )

        parameters = self.settings.model_dump() | {"members": self.members, "decoding": self.decoding}
        inputs = {"boxes": [each.digest for each in boxes], "labels": [each.labels_digest() for each in self.images]}
        return plan_table(self.store, Identity(self.kind, 1, parameters, inputs), compute)
