"""Fuse: all members' candidates on one dataset."""

from dataclasses import dataclass

from knuckleflow.store.identity import Identity
from knuckleflow.study.settings import FusionSettings
from knuckleflow.tasks.stage import Boxes, Plan, Stage, plan_table


@dataclass(frozen=True)
class Fuse(Stage):
    """Takes each member's `Boxes`, and gives `Boxes`."""

    members: tuple[str, ...]
    settings: FusionSettings

    kind = "fuse"

    def plan(self, *boxes: Boxes) -> Plan:
        members = dict(zip(self.members, boxes, strict=True))
        weights = {name: self.settings.weights.get(name, 1.0) for name in members}
        settings = self.settings.model_copy(update={"weights": weights})
        parameters = settings.model_dump() | {"weights": list(weights.values())}

        def compute(_: object) -> object:
            from knuckleflow.fusion.tables import fuse

            return fuse({name: member.read() for name, member in members.items()}, settings)

        return plan_table(
            self.store, Identity(self.kind, 1, parameters, {"boxes": [each.digest for each in boxes]}), compute
        )
