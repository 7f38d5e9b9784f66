"""The function behind `knuckleflow status`."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from knuckleflow.errors import InputError, unknown
from knuckleflow.flows.graph import LIMITS
from knuckleflow.flows.request import DEFAULT_STORE, Request
from knuckleflow.nights.history import History, stage_rows
from knuckleflow.store.root import Store
from knuckleflow.store.runs import Run, read_runs
from knuckleflow.study.loading import load_study


@dataclass(frozen=True)
class Failure:
    """A stage that failed when it was last tried."""

    stage: str
    cause: str
    log: Path | None
    command: str


@dataclass(frozen=True)
class Status:
    """A study's last run, which may be live."""

    study: str
    run: Run
    state: str
    stages: dict[str, int]  # how many are in each state
    failures: list[Failure]
    command: str | None  # what runs all that is left

    def lines(self) -> Iterator[str]:
        """As the command prints it."""
        record = self.run.record
        took = f", took {str(record.ended - record.started).partition('.')[0]}" if record.ended else ""
        start = f"{record.started.astimezone():%Y-%m-%d %H:%M %Z}"
        yield f"{self.study}: {self.state}. Run {self.run.name} on {record.host}, from {start}{took}."
        if self.stages:
            yield "  Stages: " + ", ".join(f"{count} {state}" for state, count in self.stages.items())
        if record.error and not self.failures:
            yield f"  Cause: {record.error}"
        for failure in self.failures:
            yield f"  Failed: {failure.stage}"
            yield "    Cause: " + failure.cause.replace("\n", "\n           ")
            if failure.log:
                yield f"    Log:   {failure.log}"
            yield f"    Rerun: {failure.command}"
        if self.command:
            yield f"  Run all that is left: {self.command}"
        if (report := self.run.folder / "report.html").exists():
            yield f"  Report: {report}"


def _status(store: Store, study: str, run: Run) -> Status:
    def command(of: Run, *choice: str) -> str:
        return replace(Request(**of.record.request), store=str(store.root)).command(*choice)

    state, rows = run.state, stage_rows(run)
    undone = [(run, row) for row in rows] if state == "running" else History(store.runs(study)).undone()
    failures = [
        Failure(
            row["stage"],
            row["error"],
            row["log"] and tried.folder / row["log"],
            command(tried, "--failed") if row["stage"] == LIMITS else command(tried, "--only", row["stage"]),
        )
        for tried, row in undone or ()
        if row["state"] == "failed"
    ]
    left = command(run, "--failed") if state != "running" and undone != [] else None
    states = [row["state"] for row in rows]
    states = (
        states if state == "running" else ["cut short" if each in ("running", "waiting") else each for each in states]
    )
    return Status(study, run, state, dict(Counter(states)), failures, left)


def _last_runs(store: Store) -> dict[str, Run]:
    return {name: run for name in store.studies() if (run := next(read_runs(store.runs(name)), None))}


def study_named(store: Store, study: str | Path) -> str:
    """The name of a study that has run, given by its file or its name."""
    last = _last_runs(store)
    by_file = {run.record.request.get("study"): name for name, run in last.items()}
    name = by_file.get(str(Path(study).absolute())) or (
        load_study(Path(study)).name if Path(study).is_file() else str(study)
    )
    if name not in last:
        raise InputError(unknown("study", name, last) if last else f"nothing has run in {store.root}")
    return name


def status(study: str | Path | None = None, store: str | Path = DEFAULT_STORE) -> list[Status]:
    """The last run of a study, given by its file or its name, or of every study in the store."""
    opened = Store.existing(Path(store))
    wanted = None if study is None else study_named(opened, study)
    return [_status(opened, name, run) for name, run in _last_runs(opened).items() if wanted in (None, name)]
