"""Why a stage has work to do."""

import json
from typing import Any

from knuckleflow.nights.history import DONE
from knuckleflow.store.damage import damage
from knuckleflow.store.identity import Identity
from knuckleflow.tasks.stage import Plan, Stage

_NAMED = 3


def why(stage: Stage, plan: Plan, before: dict[str, Any] | None) -> str:
    """Explain a plan that has shards, given the stage's row in the last run that planned it."""
    if stage.store.forced:
        return "it is forced"
    if before is None:
        return "it is new"
    if changes := plan.identity.differences(Identity(**json.loads(before["identity"]))):
        return "; ".join(changes)
    if before["state"] not in DONE:
        return "it failed last time" if before["state"] == "failed" else "it was interrupted"
    faults = [fault for used in before["uses"] if (fault := damage(stage.store, stage.store.root / used))]
    if faults:
        return "; ".join(faults[:_NAMED]) + f"; and {len(faults) - _NAMED} more" * (len(faults) > _NAMED)
    count = sum(shard.images for shard in plan.shards)
    return f"{count} of its images {'is' if count == 1 else 'are'} new or changed"
