"""Fuse: all members' candidates on one dataset."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from knuckleflow.datasets.selection import Selection
from knuckleflow.store.identity import Identity
from knuckleflow.study.settings import FusionSettings
from knuckleflow.tasks.stage import Boxes, Plan, Stage, plan_table


@dataclass(frozen=True)
class Fuse(Stage):
    """Takes each member's `Boxes`, and then the result of `Tune` if it is tuned. Gives `Boxes`."""

    members: tuple[str, ...]
    settings: FusionSettings
    images: Selection  # They only say where the work is cut.

    kind = "fuse"

    def plan(self, *inputs: Any) -> Plan:
        boxes: Sequence[Boxes] = inputs[: len(self.members)]
        members, tuned = (
            dict(zip(self.members, boxes, strict=True)),
            [row for each in inputs[len(boxes) :] for row in each.read().to_pylist()],
        )
        given = self.settings.weights | {row["member"]: row["weight"] for row in tuned}
        weights = {name: given.get(name, 1.0) for name in members}
        settings = self.settings.model_copy(
            update={"weights": weights, "iou": tuned[0]["iou"] if tuned else self.settings.iou}
        )
        parameters = settings.model_dump() | {"weights": list(weights.values())}

        def compute(_: object) -> Iterator[pa.Table]:
            from knuckleflow.fusion.tables import fuse

            for _, span in self.images.blocks():
                yield fuse({name: member.read(span) for name, member in members.items()}, settings)

        return plan_table(
            self.store, Identity(self.kind, 1, parameters, {"boxes": [each.digest for each in boxes]}), compute
        )
