"""The folder of each run, with the record of what it was asked, what it rested on, and how far it got."""

import logging
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, Self

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field

from knuckleflow.errors import describe
from knuckleflow.store.atomic import replacing, temporary_beside
from knuckleflow.store.digests import file_digest
from knuckleflow.store.identity import library_versions

logger = logging.getLogger(__name__)
RECORD, LATEST = "run.json", "latest"
BEAT_SECONDS, SILENT_SECONDS = 3, 120
_HEARTBEAT, _LOCK = ".heartbeat", ".lock"


class Record(BaseModel):
    """A run's `run.json`. `docs/store.md` describes it."""

    state: Literal["running", "completed", "partial", "failed", "cancelled", "interrupted"] = "running"
    error: str | None = None
    started: datetime = Field(default_factory=lambda: datetime.now(UTC))
    ended: datetime | None = None
    host: str = Field(default_factory=socket.gethostname)
    request: dict[str, Any] = {}
    flow_run: str | None = None
    attempt: int = 1
    continues: str | None = None
    libraries: dict[str, str] = Field(default_factory=library_versions)
    code: str | None = None
    precision: str | None = None
    study: dict[str, Any] = {}
    inputs: dict[str, str] = {}
    uses: list[str] = []
    files: dict[str, str] = {}


@dataclass(frozen=True)
class Run:
    """A run's folder and record."""

    folder: Path
    record: Record

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Raises `OSError` or `ValueError` if the record is missing or damaged."""
        return cls(folder, Record.model_validate_json((folder / RECORD).read_bytes()))

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def night(self) -> str:
        """The name of the run that this one sets out to finish, or else its own."""
        return self.record.continues or self.name

    @property
    def live(self) -> bool:
        """Whether its process is still at work. On its own host a lock tells at once; elsewhere the heartbeat does."""
        if self.record.state != "running":
            return False
        if self.record.host == socket.gethostname():
            try:
                with FileLock(self.folder / _LOCK, timeout=0.2):  # Another reader may hold it for an instant.
                    return False
            except Timeout:
                return True
            except OSError as error:
                logger.info("Going by the heartbeat of %s: %s", self.folder, error)
        heartbeat = self.folder / _HEARTBEAT
        return heartbeat.exists() and time.time() - heartbeat.stat().st_mtime < SILENT_SECONDS

    @property
    def state(self) -> str:
        """The recorded state, except that a run whose process is gone was interrupted."""
        if self.record.state != "running" or self.live:
            return self.record.state
        state = self.read(self.folder).record.state  # It may have ended since the record was read.
        return "interrupted" if state == "running" else state

    def save(self) -> None:
        """Write the record."""
        with replacing(self.folder / RECORD) as temporary:
            temporary.write_text(self.record.model_dump_json(indent=1), encoding="utf-8")

    def mark_latest(self) -> None:
        """Point `latest` at this run. The link is relative, so the store can move."""
        link = temporary_beside(self.folder)
        link.symlink_to(self.name)
        link.replace(self.folder.with_name(LATEST))


def run_folders(runs: Path) -> list[Path]:
    """The folders of one study's runs, the newest first."""
    return sorted((path for path in runs.glob("[0-9]*T*Z-*") if path.is_dir()), reverse=True)


def read_runs(runs: Path) -> Iterator[Run]:
    """One study's runs, the newest first, less those whose record can't be read."""
    for folder in run_folders(runs):
        with suppress(OSError, ValueError):
            yield Run.read(folder)


@contextmanager
def recording(runs: Path, record: Record, each_beat: Callable[[Path], None]) -> Iterator[Run]:
    """Keep a new run alive for the block, which sets `record.state`. Names sort by their start in UTC."""
    folder = runs / f"{record.started:%Y%m%dT%H%M%SZ}-{secrets.token_hex(2)}"
    draft, run, over = temporary_beside(folder), Run(folder, record), threading.Event()

    def beat() -> None:
        while not over.wait(BEAT_SECONDS):
            try:
                (folder / _HEARTBEAT).touch()
                each_beat(folder)
            except OSError as error:
                logger.warning("Couldn't record the run's progress: %s", error)

    # It appears with its record and its signs of life, so that no reader takes it for dead.
    Run(draft, record).save()
    (draft / _HEARTBEAT).touch()
    with FileLock(draft / _LOCK):
        draft.rename(folder)
        (heart := threading.Thread(target=beat, daemon=True)).start()
        try:
            yield run
        except Exception as error:
            record.state, record.error = "failed", describe(error)
            raise
        finally:
            over.set()
            heart.join()
            record.state = "interrupted" if record.state == "running" else record.state
            record.ended = datetime.now(UTC)
            each_beat(folder)
            written = (path for path in folder.rglob("[!.]*") if path.is_file() and path != folder / RECORD)
            record.files = {str(path.relative_to(folder)): file_digest(path) for path in written}
            run.save()
