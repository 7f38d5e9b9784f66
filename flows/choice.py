"""Which stages `--only`, `--force` and `--failed` choose."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from knuckleflow.errors import InputError, unknown
from knuckleflow.flows.graph import LIMITS, REPORT, Graph
from knuckleflow.flows.request import Request
from knuckleflow.nights.history import History
from knuckleflow.tasks.stage import Stage


def matches(name: str, pattern: str) -> bool:
    """Whether a glob covers a stage. `*` crosses slashes, and `train/wild` covers all that is under it."""
    pattern = pattern.strip().rstrip("/")
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}/*")


def matching_stages(names: Collection[str], patterns: Iterable[str], option: str) -> set[str]:
    """The stages that some globs cover. A glob that covers none is a mistake."""
    found = set()
    for pattern in patterns:
        if not (covered := {name for name in names if matches(name, pattern)}):
            kinds = {name.partition("/")[0] for name in names}
            raise InputError(f"{option}: {unknown('stage', pattern, names if '/' in pattern else kinds)}")
        found |= covered
    return found


@dataclass(frozen=True)
class Choice:
    """The stages that may be computed, and those that are even if the store has their results."""

    chosen: set[str]
    forced: dict[str, int | None]  # with the time of an earlier force that this run sets out to finish

    def stages(self, graph: Graph, now: int) -> dict[str, Stage]:
        """The graph's stages. A forced one sees a store in which nothing from before `now`, in ns, is done."""
        return {
            name: replace(stage, store=replace(stage.store, forced=self.forced[name] or now))
            if name in self.forced
            else stage
            for name, stage in graph.stages.items()
        }


def choose(graph: Graph, request: Request, history: History) -> Choice:
    """Everything, or else what is asked for with all that it rests on."""
    chosen, undone = matching_stages(graph.names(), request.only, "--only"), history.undone()
    asked = matching_stages(graph.names(), request.force, "--force")
    unfinished = {row["stage"]: row["forced"] for _, row in undone or () if row["forced"]}
    forced = (unfinished if request.only or request.failed else {}) | dict.fromkeys(asked)
    if request.failed:
        if not history.runs:
            raise InputError(f"--failed: {graph.study.name} has no earlier run in {graph.store.root}")
        again = {REPORT} if undone is None else {row["stage"] for _, row in undone}
        # A run that was cut short lacks its report too, and that alone must not widen the choice to everything.
        chosen |= again - {REPORT, LIMITS} or again
        chosen |= graph.stages.keys() - history.known()  # The cure may have been to rename or replace a detector.
    if not (request.only or request.failed) or chosen & {REPORT, LIMITS}:
        return Choice(set(graph.stages), forced)
    chosen |= asked
    for stage in reversed(graph.stages.values()):
        if stage.name in chosen:
            chosen.update(stage.inputs)
    return Choice(chosen & graph.stages.keys(), {name: time for name, time in forced.items() if name in chosen})
