"""Content hashes of values and files."""

import hashlib
import json
import os
from functools import lru_cache
from pathlib import Path
from typing import Any


def digest(value: Any) -> str:
    """The SHA-256 of bytes, or of a JSON value whatever the order of its keys."""
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()


def file_status(path: str | Path) -> str:
    """What changes whenever a file's bytes do. The change time catches edits that restore the modification time."""
    status = os.stat(path)  # noqa: PTH116  (Making a `Path` costs more than the call.)
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"


def file_digest(path: Path) -> str:
    """The SHA-256 of a file. This process reads it once, until its status changes."""
    return _read_digest(path, file_status(path))


def file_damage(path: Path, expected: str) -> str | None:
    """What is wrong with a file that should have a SHA-256, if anything."""
    try:
        return None if file_digest(path) == expected else "is damaged"
    except FileNotFoundError:
        return "is missing"


@lru_cache(maxsize=65536)
def _read_digest(path: Path, _status: str) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
