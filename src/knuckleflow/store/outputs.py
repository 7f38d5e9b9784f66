"""A whole stage's result: a folder of files with a manifest."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from knuckleflow.store.atomic import flush, mark_used, temporary_beside
from knuckleflow.store.digests import file_damage, file_digest
from knuckleflow.store.identity import Identity

_MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Ref:
    """A file or folder, and the digest of its content. Stages pass these rather than data."""

    path: Path
    digest: str


def _listing(folder: Path) -> dict[str, dict[str, int | str]]:
    return {path.name: {"size": path.stat().st_size, "sha256": file_digest(path)} for path in folder.iterdir()}


def _manifest(folder: Path) -> Any:
    return json.loads((folder / _MANIFEST).read_bytes())


def output_damage(folder: Path) -> str | None:
    """What is wrong with an output, if anything."""
    try:
        faults = {name: file_damage(folder / name, file["sha256"]) for name, file in _manifest(folder)["files"].items()}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return f"has no sound {_MANIFEST}" if folder.exists() else "is missing"
    return next((f"is incomplete: {name} {fault}" for name, fault in faults.items() if fault), None)


@dataclass(frozen=True)
class Output:
    """The place in the store of one identity's result."""

    folder: Path
    identity: Identity
    forced: int = 0

    def find(self) -> bool:
        """Whether the result is there, whole, and not from before the time `forced`."""
        mark_used(self.folder)
        return not output_damage(self.folder) and _manifest(self.folder).get("forced", 0) >= self.forced

    @contextmanager
    def writing(self, device: str = "cpu") -> Iterator[Path]:
        """Give an empty folder to fill, and publish it unless the block raises. The first writer wins."""
        draft = temporary_beside(self.folder)
        draft.mkdir(parents=True)
        try:
            yield draft
            manifest = self.identity.manifest(device) | {"forced": self.forced, "files": _listing(draft)}
            (draft / _MANIFEST).write_text(json.dumps(manifest, indent=1))
            for path in (*draft.iterdir(), draft):
                flush(path)
            self._publish(draft)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _publish(self, draft: Path) -> None:
        if self.folder.exists() and not self.find():
            with suppress(FileNotFoundError):
                shutil.rmtree(self.folder.rename(temporary_beside(self.folder)))
        try:
            draft.rename(self.folder)  # Fails on a folder that has files.
        except OSError:
            if not self.find():
                raise
