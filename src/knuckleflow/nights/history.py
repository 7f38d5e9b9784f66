"""What a study's earlier runs say about each stage."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from knuckleflow.errors import InputError, unknown
from knuckleflow.report.results import Rows, read_rows
from knuckleflow.store.runs import Run, read_runs

DONE = ("computed", "cached")


def evidence_name(stage: str) -> str:
    """Where in its folder a run keeps what lies behind a stage's figures."""
    return f"evidence/{stage}.parquet"


def stage_rows(run: Run) -> Rows:
    """A run's stages as far as it got. There are none if it stopped before it knew them."""
    with suppress(OSError, pa.ArrowException):
        return read_rows(run.folder, "stages")
    return []


class History:
    """A study's runs that are over, the newest first."""

    def __init__(self, folder: Path) -> None:
        self.runs = [run for run in read_runs(folder) if not run.live]

    @cached_property
    def _recent(self) -> list[tuple[Run, Rows]]:
        """The runs back to the last complete one, which has the last word on every stage."""
        end = next((number for number, run in enumerate(self.runs) if run.record.state == "completed"), len(self.runs))
        return [(run, stage_rows(run)) for run in self.runs[: end + 1]]

    def _rows(self) -> Iterator[tuple[Run, dict[str, Any]]]:
        return ((run, row) for run, rows in reversed(self._recent) for row in rows if row["state"] != "skipped")

    @cached_property
    def planned(self) -> dict[str, dict[str, Any]]:
        """Each stage's row in the last run that got as far as its key."""
        return {row["stage"]: row for _, row in self._rows() if row["identity"]}

    def undone(self) -> list[tuple[Run, dict[str, Any]]] | None:
        """The stages that failed, were blocked or were cut short when last tried. None if the last run knew none."""
        if not self._recent or not self._recent[0][1]:
            return None
        last = {row["stage"]: (run, row) for run, row in self._rows()}
        tried = [last[row["stage"]] for row in self._recent[0][1] if row["stage"] in last]
        return [(run, row) for run, row in tried if row["state"] not in DONE]

    def known(self) -> set[str]:
        """The names of the last run's stages."""
        return {row["stage"] for _, rows in self._recent[:1] for row in rows}

    def baselines(self, pinned: str | None, file: str, recipe: str, before: str) -> list[Run]:
        """The runs to compare with, in order: the pinned one, or else earlier nights, this file's and recipe's first.

        A run that didn't get as far as its report has raised no alert, so what changed in it is still news.
        """
        judged = {run.name: run for run in self.runs if "report.html" in run.record.files}
        if pinned is None:
            earlier = [run for run in judged.values() if run.night < before]
            return sorted(
                earlier, key=lambda run: (run.record.study["recipe"] != recipe, run.record.request["study"] != file)
            )
        if pinned not in judged:
            known = unknown("run", pinned, list(judged)[:20]) if judged else "no run of this study has results yet"
            raise InputError(f"baseline: {known}")
        return [judged[pinned]]
