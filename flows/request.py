"""What a run is asked to do. The command's options and the flow's parameters are the same."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

DEFAULT_STORE = Path("knuckleflow-store")


@dataclass(frozen=True)
class Request:
    """Its paths are absolute, so that it means the same to a later process."""

    study: str
    store: str
    recipe: str | None = None
    cluster: str | None = None
    workers: int | None = None
    only: list[str] = field(default_factory=list)
    force: list[str] = field(default_factory=list)
    failed: bool = False

    @classmethod
    def of(
        cls, study: str | Path, store: str | Path, only: Sequence[str] = (), force: Sequence[str] = (), **options: Any
    ) -> Self:
        """From a caller's arguments. One pattern may stand for a list of them."""
        study, store = (str(Path(path).expanduser().absolute()) for path in (study, store))
        only, force = ([globs] if isinstance(globs, str) else list(globs) for globs in (only, force))
        return cls(study, store, only=only, force=force, **options)

    def parameters(self) -> dict[str, Any]:
        return asdict(self)

    def command(self, *choice: str) -> str:
        """The shell command that runs this study the same way, with another choice of stages."""
        options = {"--store": self.store, "--recipe": self.recipe, "--cluster": self.cluster, "--workers": self.workers}
        given = [str(word) for option, value in options.items() if value for word in (option, value)]
        return shlex.join(["knuckleflow", "run", self.study, *given, *choice])
