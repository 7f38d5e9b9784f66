"""What a run writes about its stages while it goes: `stages.parquet`, and a log for each."""

import json
import traceback
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import datetime
from pathlib import Path

from knuckleflow.errors import describe
from knuckleflow.report.results import Rows, write_rows
from knuckleflow.store.root import Store
from knuckleflow.tasks.stage import Plan


def within(store: Store, paths: Iterable[Path]) -> list[str]:
    """Those of some paths that are in a store, relative to it so that it can move."""
    return [str(path.relative_to(store.root)) for path in paths if path.is_relative_to(store.root)]


@dataclass
class Outcome:
    """How a stage is going: a row of `stages.parquet`."""

    stage: str
    state: str = "waiting"
    seconds: float = 0.0
    images_computed: int = 0
    forced: int = 0
    why: str | None = None
    error: str | None = None
    traceback: str | None = None
    log: str | None = None
    output: str | None = None
    identity: str | None = None
    uses: list[str] = field(default_factory=list)

    def blame(self, error: BaseException) -> None:
        """Keep the first error."""
        if self.error is None:
            self.error, self.traceback = describe(error), "".join(traceback.format_exception(error))

    def note(self, plan: Plan, store: Store) -> None:
        """Keep what a plan rests on."""
        self.identity, self.uses = json.dumps(asdict(plan.identity)), within(store, plan.uses)
        self.output = None if plan.shards else within(store, [plan.folder])[0]


class Journal:
    """The outcomes of a run. Each heartbeat saves them, so `status` and `gc` can follow a live or killed run."""

    def __init__(self) -> None:
        self.outcomes: dict[str, Outcome] = {}
        self._saved: Rows | None = None

    def rows(self) -> Rows:
        return [vars(outcome).copy() for outcome in list(self.outcomes.values())]

    def save(self, folder: Path) -> None:
        """Write `stages.parquet`, if it has changed."""
        if (rows := self.rows()) != self._saved:
            write_rows(folder, "stages", rows)
            self._saved = rows

    def log(self, folder: Path, stage: str, text: str) -> None:
        """Add to a stage's log. That is not worth failing for."""
        path = folder / (name := f"logs/{stage}.log")
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a", encoding="utf-8", errors="backslashreplace") as file:
                file.write(f"{datetime.now().astimezone():%Y-%m-%d %H:%M:%S %z} {text.rstrip()}\n")
            self.outcomes[stage].log = name
