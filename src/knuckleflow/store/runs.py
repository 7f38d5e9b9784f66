"""The folders that runs leave their results in."""

import secrets
from datetime import UTC, datetime
from pathlib import Path

from knuckleflow.store.atomic import temporary_beside


def new_run(runs: Path) -> Path:
    """Create a folder for a run. Names sort by their start in UTC."""
    folder = runs / f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{secrets.token_hex(2)}"
    folder.mkdir(parents=True)
    return folder


def mark_latest(run: Path) -> None:
    """Point `latest` at a finished run. The link is relative, so the store can move."""
    link = temporary_beside(run)
    link.symlink_to(run.name)
    link.replace(run.with_name("latest"))
