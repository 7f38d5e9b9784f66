"""What a run shows in the Prefect UI besides its tasks. None of it is worth failing a stage for."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from prefect.artifacts import create_progress_artifact, create_table_artifact, update_progress_artifact
from prefect.context import SettingsContext, get_settings_context

from knuckleflow.errors import describe
from knuckleflow.report.changes import summarise_changes
from knuckleflow.report.results import Results
from knuckleflow.report.tables import sections
from knuckleflow.report.writers import markdown_text

logger = logging.getLogger(__name__)
_UPDATE_SECONDS = 15


@contextmanager
def best_effort() -> Iterator[None]:
    """Talk to the server without failing if it is away, and without waiting for it to come back."""
    try:
        # `temporary_settings` would read and check every setting again, for a tenth of a second.
        current = get_settings_context()
        client = current.settings.client.model_copy(update={"max_retries": 1})
        with SettingsContext(profile=current.profile, settings=current.settings.model_copy(update={"client": client})):
            yield
    except Exception as error:
        logger.warning("Couldn't tell the Prefect server: %s", describe(error))


class ProgressArtifact:
    """The progress bar of the task that is running."""

    def __init__(self, stage: str) -> None:
        self._description, self._updated = f"`{stage}`", -float("inf")
        self._id: Any = None

    def show(self, share: float) -> None:
        """Create or move the bar. The server hears of it a few times a minute, and at the end."""
        if share < 1 and time.monotonic() - self._updated < _UPDATE_SECONDS:
            return
        self._updated = time.monotonic()
        with best_effort():
            if self._id is None:
                self._id = create_progress_artifact(100 * share, description=self._description)
            else:
                update_progress_artifact(self._id, 100 * share, description=self._description)


def _key(title: str) -> str:
    return "-".join(re.findall("[a-z0-9]+", title.lower()))


def publish_tables(study: str, results: Results) -> None:
    """Show each result table. Its key is the same every night, so the UI keeps its history."""
    with best_effort():
        for section in sections(results):
            for table in section.tables:
                rows = [
                    {table.heading: name, **dict(zip(table.columns, cells, strict=True))}
                    for name, cells in table.rows.items()
                ]
                key = _key(f"{study} {section.title} {table.title}")
                create_table_artifact(rows, key, markdown_text(f"{section.title}: {table.title}. {section.detail}"))
        changes = summarise_changes(results)
        if moved := [*changes.significant, *changes.others]:
            create_table_artifact(moved, _key(f"{study} changes"), markdown_text(" ".join(changes.lines)))
