"""What the stages that run networks need to know about where they will run."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from knuckleflow import registry
from knuckleflow.errors import InputError
from knuckleflow.store.digests import file_digest
from knuckleflow.store.identity import Identity

if TYPE_CHECKING:
    from knuckleflow.hardware import Precision


@dataclass(frozen=True)
class Machine:
    """The workers' numeric precision and number of GPUs, and the folder in which plug-ins may lie."""

    precision: "Precision"
    gpus: int
    plugins: Path

    @property
    def shard_size(self) -> int:
        """Images per task: ten seconds of work or more for all but the lightest networks."""
        return 4096 if self.gpus else 256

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
