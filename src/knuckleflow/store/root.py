"""The store's folder and its layout."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from knuckleflow.errors import InputError
from knuckleflow.store.atomic import replacing
from knuckleflow.store.identity import Identity
from knuckleflow.store.outputs import Output
from knuckleflow.store.parts import Parts

FORMAT = 1
_MARKER = "store.json"


@dataclass(frozen=True)
class Store:
    """A folder that every worker shares."""

    root: Path

    @classmethod
    def open(cls, root: Path) -> Self:
        """Open a store. A missing or empty folder becomes one, closed to users outside its group."""
        root = root.expanduser().resolve()
        marker = root / _MARKER
        try:
            root.mkdir(mode=0o770, parents=True, exist_ok=True)
            names = {path.name for path in root.iterdir() if not path.name.startswith(".")}
            if not names:
                root.chmod(root.stat().st_mode & ~0o007)
                with replacing(marker) as temporary:
                    temporary.write_text(json.dumps({"format": FORMAT}))
            elif _MARKER not in names:
                raise InputError(f"{root} holds other files and is not a store; name a new or empty folder")
            found = json.loads(marker.read_bytes())["format"]
        except (OSError, json.JSONDecodeError, KeyError) as error:
            raise InputError(f"can't open the store {root}: {error}") from error
        if found != FORMAT:
            raise InputError(
                f"the store {root} has format {found}, and this knuckleflow reads format {FORMAT}; upgrade it"
            )
        return cls(root)

    def output(self, identity: Identity) -> Output:
        """Where a whole stage's result goes."""
        return Output(self.root / "stages" / identity.kind / identity.key, identity)

    def parts(self, identity: Identity) -> Parts:
        """Where a per-image stage's rows go."""
        return Parts(self.root / "parts" / identity.kind / identity.key, identity)

    def checkpoint(self, identity: Identity) -> Path:
        """Where unfinished training is kept."""
        return self.root / "checkpoints" / f"{identity.key}.safetensors"

    def fingerprints(self, key: str) -> Path:
        """Where the hashes of one folder's images are remembered."""
        return self.root / "fingerprints" / f"{key}.parquet"

    def runs(self, study: str) -> Path:
        """Where a study's runs are, each in a folder, with the link `latest`."""
        return self.root / "runs" / study

    @property
    def prefect_home(self) -> Path:
        """Where the history of runs is kept when no Prefect server is configured."""
        return self.root / "prefect"
