"""The function behind `knuckleflow plan`."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from knuckleflow.flows.preflight import outline
from knuckleflow.flows.reasons import why
from knuckleflow.flows.request import DEFAULT_STORE, Request


@dataclass(frozen=True)
class Step:
    """What a run would do about one stage."""

    stage: str
    action: Literal["run", "may run", "cached", "skip"]
    why: str = ""
    images: int = 0


def plan(
    study: str | Path,
    store: str | Path = DEFAULT_STORE,
    *,
    recipe: str | None = None,
    only: Sequence[str] = (),
    force: Sequence[str] = (),
    failed: bool = False,
) -> list[Step]:
    """Say which stages `run` would compute with these arguments, and why. It starts no server and imports no torch.

    Below a stage that runs, only its output can tell whether the next must.
    """
    prepared = outline(Request.of(study, store, only, force, recipe=recipe, failed=failed))
    results, steps, planned = dict(prepared.graph.given), [], prepared.history.planned
    for name, stage in prepared.choice.stages(prepared.graph, time.time_ns()).items():
        awaited = [each for each in stage.inputs if each not in results]
        found = None if awaited else stage.plan(*(results[each] for each in stage.inputs))
        if found and not found.shards:
            results[name] = found.result
            steps.append(Step(name, "cached"))
        elif name not in prepared.choice.chosen:
            steps.append(Step(name, "skip", "it is not chosen"))
        elif found:
            steps.append(
                Step(name, "run", why(stage, found, planned.get(name)), sum(each.images for each in found.shards))
            )
        elif stage.store.forced:
            steps.append(Step(name, "run", "it is forced"))
        else:
            steps.append(Step(name, "may run", f"after {', '.join(awaited)}"))
    return steps
