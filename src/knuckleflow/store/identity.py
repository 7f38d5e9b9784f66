"""What a stage's result depends on, and the record of how it was made."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from typing import Any, Self

from knuckleflow.store.digests import digest

_LIBRARIES = ("knuckleflow", "torch", "torchvision", "timm", "numpy", "pillow", "pyarrow", "prefect", "distributed")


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

    def differences(self, before: Self) -> list[str]:
        """Why the key isn't an earlier one."""
        found = [f"its version changed from {before.version} to {self.version}"] * (self.version != before.version)
        for name in sorted({*self.parameters, *before.parameters}):
            if (old := json.dumps(before.parameters.get(name))) != (new := json.dumps(self.parameters.get(name))):
                found.append(f"the parameter {name} changed from {old} to {new}")
        names = sorted({*self.inputs, *before.inputs})
        return found + [
            f"its input changed: {name}" for name in names if self.inputs.get(name) != before.inputs.get(name)
        ]

    def manifest(self, device: str) -> dict[str, Any]:
        """The identity, with where, when and by what the result was computed."""
        return asdict(self) | {"libraries": library_versions(), "device": device, "time": datetime.now(UTC).isoformat()}
