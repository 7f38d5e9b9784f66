"""The function behind `knuckleflow check`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from knuckleflow.datasets.index import Index, survey_dataset
from knuckleflow.errors import InputError
from knuckleflow.flows.choice import matching_stages
from knuckleflow.flows.graph import Graph
from knuckleflow.flows.request import DEFAULT_STORE
from knuckleflow.intake.contact import write_contact_sheet
from knuckleflow.intake.doubts import counts, doubtful_hands, lookalikes
from knuckleflow.store.root import Store
from knuckleflow.study.loading import read_study, study_of
from knuckleflow.study.schema import Dataset, Study
from knuckleflow.tasks.index import keep, memories_of
from knuckleflow.tasks.machine import Machine

_ENTRIES = ("localisation", "matching", "identification")
_NAMED = 5
_LABEL_FILE = re.compile(r"^[^:]*/[^:]*\.(txt|xml|json): ", re.IGNORECASE)  # where each image has its own


@dataclass
class Checked:
    """A run can't start with `errors`. It goes on with the rest."""

    errors: list[str] = field(default_factory=list)
    counts: dict[str, str] = field(default_factory=dict)  # by dataset
    left_out: list[tuple[str, str, str]] = field(default_factory=list)  # dataset, image and reason
    doubts: list[tuple[str, str, str]] = field(default_factory=list)  # likewise, of images that a run uses
    notes: list[str] = field(default_factory=list)
    sheets: list[Path] = field(default_factory=list)
    impossible: dict[str, str] = field(default_factory=dict)  # by kind of entry: why the data can't serve one

    @contextmanager
    def gathering(self, lead: str = "") -> Iterator[None]:
        """Put the block's `InputError` into `errors`, unless it is there."""
        try:
            yield
        except InputError as error:
            self.errors += [f"{lead}{error}"] * (f"{lead}{error}" not in self.errors)

    def lines(self) -> list[str]:
        """As the command prints it."""
        lines = [f"{name}: {text}" for name, text in self.counts.items()]
        lines += [f"Note: {note}" for note in self.notes]
        for lead, listed in (("Left out of", self.left_out), ("Look at", self.doubts)):
            groups = defaultdict(list)
            for dataset, image, reason in listed:
                groups[dataset, _LABEL_FILE.sub("", reason)].append((image, reason))
            for (dataset, shared), own in groups.items():
                images, more = ", ".join(image for image, _ in own[:_NAMED]), len(own) - _NAMED
                reason = shared if len(own) > 1 else own[0][1]
                lines.append(f"{lead} {dataset}: {images}{f' and {more:,} more' * (more > 0)}: {reason}")
        lines += [f"Labels are drawn in {path}" for path in self.sheets]
        lines += [f"Error: {error}" for error in self.errors]
        left_out, doubts = (len({entry[:2] for entry in listed}) for listed in (self.left_out, self.doubts))
        verdict = "The study can't run yet" if self.errors else "The study can run"
        return [
            *lines,
            f"{verdict}. Errors: {len(self.errors)}. Images left out: {left_out:,}. To look at: {doubts:,}.",
        ]


def _sound_datasets(keys: dict[Any, Any], folder: Path) -> Iterator[tuple[str, Dataset]]:
    """Of a study that has mistakes, each dataset without the keys that have them."""
    for name, given in keys["datasets"].items() if isinstance(keys.get("datasets"), dict) else ():
        if isinstance(given, dict):
            own = {key: value for key, value in given.items() if key in Dataset.model_fields}
            try:
                yield str(name), Dataset.model_validate(own, context={"folder": folder})
            except ValidationError as error:
                faulty = {item["loc"][0] for item in error.errors() if item["loc"]}
                with suppress(ValidationError):
                    sound = {key: value for key, value in own.items() if key not in faulty}
                    yield str(name), Dataset.model_validate(sound, context={"folder": folder})


def _entries(checked: Checked, study: Study, indexes: dict[str, Index], store: Store, folder: Path) -> None:
    """Try each entry alone, so that one's fault hides no other's, and then all together."""
    machine, none = Machine("float32", 0, folder), {key: [] for key in _ENTRIES}  # type: ignore[var-annotated]
    kept = {name: keep(index, study.datasets[name], store) for name, index in indexes.items() if not index.errors}
    for key in _ENTRIES:
        for entry in getattr(study, key):
            alone = study.model_copy(update=none | {key: [entry]})
            if alone.used_datasets.keys() <= kept.keys():
                try:
                    protocol = Graph(alone, store, kept, machine).protocol
                except InputError as error:
                    checked.impossible[key] = str(error)
                    checked.errors += [f"{key}: {error}"] * (f"{key}: {error}" not in checked.errors)
                else:
                    checked.left_out += protocol.left_out
                    checked.notes += protocol.notes
    if not checked.errors:
        with checked.gathering():
            matching_stages(Graph(study, store, kept, machine).stages, study.time_limits, "time_limits")


def examine(keys: dict[Any, Any], path: Path, store: Store, recipe: str | None = None) -> Checked:
    """Check the keys of a study, as if they were the file at `path`."""
    checked, study, indexes = Checked(), None, {}
    with checked.gathering():
        study = study_of(keys, path, recipe)
    for name, dataset in study.used_datasets.items() if study else _sound_datasets(keys, path.parent):
        with checked.gathering(f"dataset {name}: "):
            index = indexes[name] = survey_dataset(dataset, *memories_of(dataset, store))
            records, doubts = [each for each in index.records if not each.problem], doubtful_hands(index.records)
            checked.counts[name] = counts(records)
            checked.errors += [f"dataset {name}: {error}" for error in index.errors]
            checked.notes += [f"{name}: {note}" for note in index.notes]
            checked.left_out += [(name, *entry) for entry in index.left_out]
            checked.left_out += [(name, each.image, each.label_problem) for each in records if each.label_problem]
            checked.doubts += [(name, *entry) for entry in sorted(doubts.items())]
            if study and any(each.boxes is not None or each.drawn is not None for each in records):
                write_contact_sheet(sheet := store.checks(study.name) / f"{name}.jpg", dataset.images, records, doubts)
                checked.sheets.append(sheet)
    checked.doubts += lookalikes({name: index.records for name, index in indexes.items()})
    if study:
        _entries(checked, study, indexes, store, path.parent)
    checked.left_out, checked.notes = sorted(set(checked.left_out)), list(dict.fromkeys(checked.notes))
    return checked


def check(study: str | Path, store: str | Path = DEFAULT_STORE, *, recipe: str | None = None) -> Checked:
    """Find every problem in a study and its data, and draw its labels. It starts no server and imports no torch."""
    path = Path(study).expanduser().absolute()
    return examine(read_study(path), path, Store.open(Path(store)), recipe)
