"""Telling one installation's code from another's."""

from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from knuckleflow.store.digests import digest, file_digest


@cache
def code_version() -> str:
    """The release, and a digest of the source as this process first saw it, wherever it is installed."""
    sources: dict[str, str] = {}
    for name in ("knuckleflow", "knuckleflow.flows", "knuckleflow.tasks", "knuckleflow.infra"):
        folder = Path(import_module(name).__path__[0])
        sources |= {
            f"{name.replace('.', '/')}/{path.relative_to(folder)}": file_digest(path) for path in folder.rglob("*.py")
        }
    return f"{version('knuckleflow')}+{digest(sources)[:12]}"
