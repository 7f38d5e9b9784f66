"""The store's folder and its layout."""

import errno
import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from knuckleflow.errors import InputError
from knuckleflow.store.atomic import replacing
from knuckleflow.store.identity import Identity
from knuckleflow.store.outputs import Output
from knuckleflow.store.parts import Parts
from knuckleflow.store.runs import Run, read_runs

FORMAT = 1
_MARKER = "store.json"
_LEAST_BYTES = 2**23


@dataclass(frozen=True)
class Store:
    """A folder that every worker shares."""

    root: Path
    forced: int = 0  # As seen by a stage that is forced at this time, in ns: whatever is older doesn't count as done.

    @classmethod
    def existing(cls, root: Path) -> Self:
        """Open a store that must be there already."""
        if not (root.expanduser() / _MARKER).exists():
            raise InputError(f"there is no store at {root}; run a study first, or give --store")
        return cls.open(root)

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
        except (OSError, json.JSONDecodeError, KeyError, TypeError) as error:
            raise InputError(f"can't open the store {root}: {error}") from error
        if found != FORMAT:
            raise InputError(
                f"the store {root} has format {found}, and this knuckleflow reads format {FORMAT}; upgrade it"
            )
        return cls(root)

    def output(self, identity: Identity) -> Output:
        """Where a whole stage's result goes."""
        return Output(self.root / "stages" / identity.kind / identity.key, identity, self.forced)

    def parts(self, identity: Identity) -> Parts:
        """Where a per-image stage's rows go."""
        return Parts(self.root / "parts" / identity.kind / identity.key, identity, self.forced)

    def checkpoint(self, identity: Identity) -> Path:
        """Where unfinished training is kept."""
        return self.root / "checkpoints" / f"{identity.key}.safetensors"

    def fingerprints(self, key: str) -> Path:
        """Where the hashes of one folder's images are remembered."""
        return self.root / "fingerprints" / f"{key}.parquet"

    def lock(self, key: str) -> Path:
        """The file whose lock spares two runs the same work."""
        return self.root / "locks" / f"{key}.lock"

    def results(self) -> Iterator[Path]:
        """Every output folder and every part."""
        yield from self.root.glob("stages/*/[!.]*")
        yield from self.root.glob("parts/*/*/[!.]*.parquet")

    def scratch(self) -> Iterator[Path]:
        """Every file that only saves work."""
        for folder in ("checkpoints", "fingerprints", "locks"):
            yield from self.root.glob(f"{folder}/*")

    def studies(self) -> list[str]:
        """The names of the studies that have run."""
        return sorted(path.name for path in self.root.glob("runs/[!.]*") if path.is_dir())

    def all_runs(self) -> list[Run]:
        """Every study's runs, the newest first."""
        runs = (run for study in self.studies() for run in read_runs(self.runs(study)))
        return sorted(runs, key=lambda run: run.record.started, reverse=True)

    def check_space(self) -> None:
        """Raise `OSError` if the disk is too full to record a run."""
        if shutil.disk_usage(self.root).free < _LEAST_BYTES:
            raise OSError(
                errno.ENOSPC, f"the disk of the store {self.root} is full; free space, or run `knuckleflow gc`"
            )

    def runs(self, study: str) -> Path:
        """Where a study's runs are, each in a folder, with the link `latest`."""
        return self.root / "runs" / study

    def checks(self, study: str) -> Path:
        """Where a study's contact sheets are."""
        return self.root / "checks" / study

    @property
    def prefect_home(self) -> Path:
        """Where the history of runs is kept when no Prefect server is configured."""
        return self.root / "prefect"
