"""What a run shows in the terminal."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Self

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn
from rich.table import Table
from rich.text import Text

from knuckleflow.report.changes import summarise_changes
from knuckleflow.report.results import Results
from knuckleflow.report.summary import headlines
from knuckleflow.report.tables import sections

_STYLES = {"computed": "green", "cached": "dim", "failed": "bold red", "blocked": "yellow", "skipped": "dim"}
_LOG_SECONDS = 60
_NAMED = 5


def new_console() -> Console:
    """A console on which users' text stays text."""
    return Console(markup=False, highlight=False, emoji=False)


def _seconds_left(start: float, done: float, remaining: float) -> float:
    return (time.monotonic() - start) * remaining / done if done > 0 else 0


def _time_left(seconds: float, lead: str = "") -> str:
    return f"{lead}{timedelta(seconds=round(seconds))} left" if seconds else ""


class Monitor:
    """Bars with the time left for the study and each running stage. A log file gets a line a minute instead."""

    def __init__(self, console: Console, efforts: Mapping[str, float]) -> None:
        self._console, self._efforts = console, dict(efforts)  # Stages that turn out to need no work are dropped.
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[left]}"),
        )
        self._bars = Progress(
            *columns, console=console, transient=True, refresh_per_second=2, disable=not console.is_terminal
        )
        self._study = self._bars.add_task("study", total=1, left="")
        self._shards: dict[str, int] = {}
        self._shares: dict[str, dict[str, float]] = defaultdict(dict)  # by stage and shard
        self._running: dict[str, tuple[TaskID, float, float]] = {}  # the bar, and the time and share at its first news
        self._done: dict[str, float] = {}
        self._start = self._logged = time.monotonic()

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bars.stop()

    def say(self, warning: str) -> None:
        """Print a line above the bars."""
        self._console.print(warning, style="yellow", soft_wrap=True)

    def expect(self, stage: str, shards: int) -> None:
        """A stage has been submitted."""
        self._shards[stage] = shards

    def advance(self, stage: str, shard: str, share: float) -> None:
        """One of a stage's shards has got this far."""
        if not self._shares:
            self._start = time.monotonic()  # Starting the workers says nothing about the pace.
        self._shares[stage][shard] = share
        done = self._done[stage] = sum(self._shares[stage].values()) / self._shards[stage]
        if stage not in self._running:
            self._running[stage] = self._bars.add_task(stage, total=1, left=""), time.monotonic(), done
        bar, start, resumed = self._running[stage]
        seconds = _seconds_left(start, done - resumed, 1 - done)
        self._bars.update(bar, completed=done, left=_time_left(seconds), seconds=seconds)
        self._update_study()
        if not self._console.is_terminal and time.monotonic() - self._logged >= _LOG_SECONDS:
            self._logged = time.monotonic()
            lines = (f"{task.description} {task.completed:.0%} {task.fields['left']}" for task in self._bars.tasks)
            self._console.print(" | ".join(lines), soft_wrap=True)

    def finish(self, stage: str, state: str, seconds: float, error: str | None) -> None:
        """A stage has ended."""
        if stage in self._running:
            self._bars.remove_task(self._running.pop(stage)[0])
        if self._shards.pop(stage, None) is None:
            self._efforts.pop(stage, None)
        self._done[stage] = 1
        self._update_study()
        detail = f": {error}" if error else f" ({seconds:.1f} s)" if state == "computed" else ""
        self._console.print(Text.assemble((f"{state:9}", _STYLES[state]), stage, detail), soft_wrap=True)

    def _update_study(self) -> None:
        total = sum(self._efforts.values()) or 1
        done = sum(effort * self._done.get(stage, 0) for stage, effort in self._efforts.items())
        slowest = max(task.fields.get("seconds", 0) for task in self._bars.tasks)
        seconds = max(_seconds_left(self._start, done, total - done), slowest)
        self._bars.update(self._study, completed=done / total, left=_time_left(seconds, "about "))


def show_left_out(console: Console, left_out: Sequence[tuple[str, str, str]], notes: Sequence[str]) -> None:
    """Name the images that a run does without: the first few for each reason."""
    groups = defaultdict(list)
    for dataset, image, reason in left_out:
        groups[dataset, reason].append(image)
    for (dataset, reason), images in list(groups.items())[: 10 * _NAMED]:
        more = f" and {len(images) - _NAMED} more" if len(images) > _NAMED else ""
        console.print(
            f"Left out of {dataset}: {', '.join(images[:_NAMED])}{more}: {reason}", style="yellow", soft_wrap=True
        )
    for note in notes:
        console.print(note, style="yellow", soft_wrap=True)


def show_results(console: Console, results: Results, folder: Path) -> None:
    """Print a run's tables, what is missing from them, and where they are."""
    for section in sections(results):
        console.print(f"\n{section.title}", style="bold", soft_wrap=True)
        console.print(section.detail, soft_wrap=True)
        for table in (table for table in section.tables if not table.minor):
            grid = Table("", title=table.title, title_justify="left", box=box.SIMPLE_HEAD, padding=0, show_edge=False)
            for group, columns in table.groups.items():
                for position, column in enumerate(columns):
                    grid.add_column(
                        f"{'' if position else group}\n{column}",
                        justify="right",
                        min_width=max(5 if position else 7, len(column) + 1),
                    )
            for detector, cells in table.rows.items():
                grid.add_row(detector, *cells)
            # A table that is wider than the terminal would have digits cut off.
            grid.width = console.measure(grid, options=console.options.update_width(10_000)).maximum
            console.print("", grid, crop=False)
    console.print()
    for each in headlines(results):
        line = f"{each.question} ({each.source}): {each.figure} {each.meaning}. {' '.join(each.details)}"
        console.print(line, soft_wrap=True)
    changes = summarise_changes(results)
    for line in changes.lines if results.changes else ():
        console.print(line, soft_wrap=True)
    for row in changes.significant[: 2 * _NAMED]:
        figures = f"{row['before']} to {row['after']} (95% interval of the change: {row['95% interval']})"
        console.print(f"  {row['verdict']}: {row['of']}, {row['figure']}: {figures}", soft_wrap=True)
    if results.skipped:
        console.print(f"Stages that were not chosen, and are missing from the tables: {len(results.skipped)}.")
    if count := len({(row["dataset"], row["image"]) for row in results.left_out}):
        console.print(f"Images left out: {count}, listed in left_out.parquet and the report.")
    for row in results.stages:
        if row["state"] == "failed":
            console.print(f"Failed: {row['stage']}: {row['error']}", style=_STYLES["failed"], soft_wrap=True)
    page = folder / "report.html"
    console.print(f"Report: {page}" if page.exists() else f"Tables: {folder}", soft_wrap=True)
