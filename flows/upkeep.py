"""The functions behind `knuckleflow verify` and `knuckleflow gc`."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from knuckleflow.errors import InputError
from knuckleflow.flows.request import DEFAULT_STORE
from knuckleflow.nights.history import DONE, stage_rows
from knuckleflow.report.results import read_rows
from knuckleflow.store.damage import Verification, damage, verify_store
from knuckleflow.store.garbage import find_garbage, remove, size_of
from knuckleflow.store.root import Store
from knuckleflow.store.runs import LATEST, Run, read_runs, run_folders
from knuckleflow.study.loading import pinned_baseline


def verify(store: str | Path = DEFAULT_STORE) -> Verification:
    """Check every result and run against its digests, and that each study's last run still has its results."""
    opened = Store.existing(Path(store))
    last = [run for study in opened.studies() if (run := next(read_runs(opened.runs(study)), None))]
    used = [
        path
        for run in last
        for row in stage_rows(run)
        if row["state"] in DONE and row["output"] and not row["stage"].startswith("index/")  # Each run makes its own.
        for path in row["uses"]
    ]
    return verify_store(opened, {opened.root / path for path in used})


def _needs(run: Run) -> Iterator[str]:
    yield from run.record.uses
    if run.record.files or (run.folder / "stages.parquet").exists():  # Not if it was killed in its first seconds.
        yield from (path for row in read_rows(run.folder, "stages") for path in row["uses"])


def _unreadable(folder: Path, error: Exception) -> InputError:
    return InputError(f"can't tell what the run {folder} needs ({error!s:.200}); delete that folder to let it go")


def _kept(runs: list[Run], keep: int | None) -> list[Run]:
    """Everything since the `keep`th last complete run, and the runs that are live, pinned or `latest`."""
    recent, complete = [], Counter[str | None]()
    for run in runs:
        file = run.record.request["study"] if Path(run.record.request["study"]).is_file() else None
        if not keep or complete[file] < keep:  # Two files may share a name, and one must not push out the other.
            recent.append(run)
            complete[file] += run.record.state == "completed"
    pinned = {run.record.study.get("baseline") for run in recent}
    for file in {run.record.request["study"] for run in recent}:
        with suppress(InputError):  # The file may have gained a baseline since its last run, or be gone.
            pinned.add(pinned_baseline(Path(file)))
    pinned |= {run.folder.with_name(LATEST).resolve().name for run in runs[:1]}
    pinned |= {run.name for run in recent}
    return [run for run in runs if run.name in pinned or run.live]


def gc(
    store: str | Path = DEFAULT_STORE, *, keep: int | None = None, delete: bool = False, spare: float = 3600
) -> dict[Path, int]:
    """Find what is damaged or no kept run needs, and with `delete` remove it. Gives the bytes of each path.

    Every run is kept, or with `keep` each study's last so many complete runs and all after them. Whatever was written
    or used in the last `spare` seconds stays, and so does whatever was since a live run began.
    """
    opened, cutoff = Store.existing(Path(store)), time.time() - spare
    needed: set[Path] = set()
    dropped: list[Path] = []
    for study in opened.studies():
        runs = []
        for folder in run_folders(opened.runs(study)):
            try:
                runs.append(Run.read(folder))
            except (OSError, ValueError) as error:
                raise _unreadable(folder, error) from error
        kept = _kept(runs, keep)
        dropped += sorted({run.folder for run in runs} - {run.folder for run in kept})
        for run in kept:
            try:
                needed.update(opened.root / path for path in _needs(run))
            except (OSError, pa.ArrowException) as error:
                raise _unreadable(run.folder, error) from error
            if run.live:  # Its datasets were indexed before it was recorded.
                cutoff = min(cutoff, run.record.started.timestamp() - 3600)
    needed -= {result for result in needed.intersection(opened.results()) if damage(opened, result)}
    sizes = {path: size_of(path) for path in (*dropped, *find_garbage(opened, needed, cutoff))}
    if delete:
        sizes = {
            path: size for path, size in sizes.items() if remove(path, float("inf") if path in dropped else cutoff)
        }
    return {path.relative_to(opened.root): size for path, size in sizes.items()}
