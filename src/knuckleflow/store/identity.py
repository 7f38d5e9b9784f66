"""What a stage's result depends on, and the record of how it was made."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from typing import Any

from knuckleflow.store.digests import digest

_LIBRARIES = ("knuckleflow", "torch", "torchvision", "timm", "numpy", "pillow", "pyarrow")


@cache
def library_versions() -> dict[str, str]:
    """The versions of the libraries that results rest on."""
    return {name: version(name) for name in _LIBRARIES}


@dataclass(frozen=True)
class Identity:
    """A kind of stage, its declared version, the parameters that affect its result, and its inputs' digests."""

    kind: str
    version: int
    parameters: Mapping[str, Any]
    inputs: Mapping[str, Any]

    @property
    def key(self) -> str:
        """The name that the result is stored under."""
        return digest(asdict(self))[:32]

    def manifest(self, device: str) -> dict[str, Any]:
        """The identity, with where, when and by what the result was computed."""
        return asdict(self) | {"libraries": library_versions(), "device": device, "time": datetime.now(UTC).isoformat()}
