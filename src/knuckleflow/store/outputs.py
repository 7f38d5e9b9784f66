"""A whole stage's result: a folder of files with a manifest."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from knuckleflow.store.atomic import flush, temporary_beside
from knuckleflow.store.digests import digest, file_digest
from knuckleflow.store.identity import Identity

_MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Ref:
    """A file or folder, and the digest of its content. Stages pass these rather than data."""

    path: Path
    digest: str


def _listing(folder: Path) -> dict[str, dict[str, int | str]]:
    files = [path for path in folder.iterdir() if path.name != _MANIFEST and not path.name.startswith(".")]
    return {path.name: {"size": path.stat().st_size, "sha256": file_digest(path)} for path in files}


@dataclass(frozen=True)
class Output:
    """The place in the store of one identity's result."""

    folder: Path
    identity: Identity

    def find(self) -> Ref | None:
        """The result, unless it is missing or damaged."""
        try:
            files = json.loads((self.folder / _MANIFEST).read_bytes())["files"]
            whole = files.items() <= _listing(self.folder).items()
        except (OSError, ValueError, KeyError, TypeError):
            return None
        return Ref(self.folder, digest(files)) if whole else None

    @contextmanager
    def writing(self, device: str = "cpu") -> Iterator[Path]:
        """Give an empty folder to fill, and publish it unless the block raises. The first writer wins."""
        draft = temporary_beside(self.folder)
        draft.mkdir(parents=True)
        try:
            yield draft
            manifest = self.identity.manifest(device) | {"files": _listing(draft)}
            (draft / _MANIFEST).write_text(json.dumps(manifest, indent=1))
            for path in (*draft.iterdir(), draft):
                flush(path)
            self._publish(draft)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _publish(self, draft: Path) -> None:
        if self.folder.exists() and self.find() is None:
            with suppress(FileNotFoundError):
                shutil.rmtree(self.folder.rename(temporary_beside(self.folder)))
        try:
            draft.rename(self.folder)  # Fails on a folder that has files.
        except OSError:
            if self.find() is None:
                raise
