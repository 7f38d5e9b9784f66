"""What the stages that run networks need to know about where they will run."""

import math
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from knuckleflow import registry
from knuckleflow.datasets.selection import Selection
from knuckleflow.errors import InputError
from knuckleflow.store.digests import file_digest
from knuckleflow.store.identity import Identity

if TYPE_CHECKING:
    from knuckleflow.hardware import Precision

T = TypeVar("T")
_FIXED_SECONDS, _PIXELS_A_SECOND, _OPERATIONS_A_SECOND = 0.003, 300e6, 90e9
_SHARD_SECONDS, _LEAST_SHARD, _MOST_SHARD, _GPU_GAIN = 16, 16, 16_384, 64
_thread = threading.local()


def kept_loaded(key: Hashable, load: Callable[[], T]) -> T:
    """What `load` gives. A worker's thread keeps the last network that it ran, since a stage's shards come together."""
    kept: dict[Hashable, Any] = vars(_thread).setdefault("kept", {})
    if key not in kept:
        kept.clear()
        kept[key] = load()
    network: T = kept[key]
    return network


@dataclass(frozen=True)
class Machine:
    """The workers' numeric precision and number of GPUs, and the folder in which plug-ins may lie."""

    precision: "Precision"
    gpus: int
    plugins: Path

    def shard_size(self, images: Selection, operations: float | None, missing: int) -> int:
        """Images per task, for a network of about so many operations an image: 8 to 16 seconds of work on one core.

        Where few are `missing` they are cut finer, for several workers. It is a power of two, so that runs agree on it.
        """
        if operations is None:  # A lab's own code may spend its time on anything.
            return 4096 if self.gpus else 256
        pixels = np.multiply(images.column("width"), images.column("height"), dtype=float).sum() / max(len(images), 1)
        seconds = _FIXED_SECONDS + pixels / _PIXELS_A_SECOND + operations / _OPERATIONS_A_SECOND
        size = min(_SHARD_SECONDS / seconds * (_GPU_GAIN if self.gpus else 1), _MOST_SHARD)
        return int(2 ** int(math.log2(max(min(size, missing / 4), size / 4, _LEAST_SHARD))))

    def code_digest(self, architecture: str) -> str | None:
        """A plug-in is keyed on its source file. Built-in detectors go by their stage's version."""
        return (
            file_digest(registry.plugin_source(architecture, self.plugins))
            if registry.is_plugin(architecture)
            else None
        )

    def check_code(self, architecture: str, identity: Identity) -> None:
        """Refuse to compute with other code than the result will be stored under."""
        if self.code_digest(architecture) != identity.inputs["code"]:
            raise InputError(f"the plug-in {architecture} changed during the run; run the study again")
