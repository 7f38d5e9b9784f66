"""Finding what in a store no longer has its digest."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from knuckleflow.store.digests import file_damage
from knuckleflow.store.outputs import output_damage
from knuckleflow.store.parts import part_damage
from knuckleflow.store.root import Store
from knuckleflow.store.runs import RECORD, Run, run_folders


@dataclass(frozen=True)
class Verification:
    """How many outputs, parts and runs were checked, and a line for each fault."""

    checked: int
    faults: list[str]


def damage(store: Store, entry: Path) -> str | None:
    """What is wrong with a stage's output folder or part, in words that name it."""
    found = part_damage(entry) if entry.suffix == ".parquet" else output_damage(entry)
    return found and f"{entry.relative_to(store.root)} {found}"


def _run_faults(store: Store, folder: Path) -> Iterator[str]:
    place = folder.relative_to(store.root)
    try:
        files = Run.read(folder).record.files
    except (OSError, ValueError):
        yield f"{place / RECORD} is missing or damaged"
        return
    for name, expected in files.items():
        if found := file_damage(folder / name, expected):
            yield f"{place / name} {found}"


def verify_store(store: Store, expected: set[Path]) -> Verification:
    """Read every stored result and run. `expected` are results whose absence is a fault too."""
    entries = sorted({*store.results(), *expected})
    runs = [folder for study in store.studies() for folder in run_folders(store.runs(study))]
    with ThreadPoolExecutor() as pool:
        faults = [found for found in pool.map(lambda entry: damage(store, entry), entries) if found]
    faults += [fault for folder in runs for fault in _run_faults(store, folder)]
    return Verification(len(entries) + len(runs), faults)
