"""Expanding a study into its graph of stages."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from knuckleflow import registry
from knuckleflow.datasets.layouts import view_of
from knuckleflow.descriptors.memory import check_memory
from knuckleflow.detectors.saved import read_card
from knuckleflow.flows.pairings import add_matching
from knuckleflow.flows.trials import Trials
from knuckleflow.protocol import Protocol
from knuckleflow.store.digests import file_digest
from knuckleflow.store.root import Store
from knuckleflow.study.descriptors import DescriptorEntry
from knuckleflow.study.schema import Dataset, Identification, Study
from knuckleflow.study.settings import Handedness
from knuckleflow.tasks.describe import DescribeWhole
from knuckleflow.tasks.identify import Identify
from knuckleflow.tasks.index import Indexed
from knuckleflow.tasks.lineups import Lineup
from knuckleflow.tasks.machine import Machine
from knuckleflow.tasks.matchups import Matchup
from knuckleflow.tasks.report import Trial
from knuckleflow.tasks.stage import Stage

REPORT, LIMITS = "report", "limits"


def _population(name: str, dataset: Dataset) -> object:
    """What datasets that number their subjects alike have in common. Anyone's folders may be `001` and `002`."""
    return dataset.layout if dataset.layout not in (None, "folders") else dataset.metadata or (name,)


class Graph:
    """A study's stages, each after its inputs. Building it raises `InputError` if the data can't serve the study."""

    def __init__(self, study: Study, store: Store, indexes: dict[str, Indexed], machine: Machine) -> None:
        self.study, self.store, self.indexes, self.machine = study, store, indexes, machine
        populations = {name: _population(name, dataset) for name, dataset in study.datasets.items()}
        self.protocol = Protocol({name: indexed.images for name, indexed in indexes.items()}, populations)
        self.stages: dict[str, Stage] = {}
        self.given: dict[str, Any] = {}  # inputs that no stage computes: trained models and imported results
        self.trials: dict[tuple[str | None, Handedness, str], Trial] = {}
        self.matchups: dict[str, Matchup] = {}
        self.lineups: dict[str, Lineup] = {}
        (trials := Trials(self)).add_localisation()
        add_matching(trials)
        for images in study.identification:
            for descriptor in (each for given in images.descriptors for each in given.on_grids(images.grids)):
                self._identification(images, descriptor)

    def add(
        self, kind: type[Stage], path: list[str | None], inputs: list[str], datasets: Sequence[str], *fields: Any
    ) -> str:
        """Add a stage unless it is there, and give its name."""
        name = "/".join([kind.kind, *(part or "-" for part in path)])
        self.stages.setdefault(name, kind(name, self.store, tuple(inputs), tuple(datasets), *fields))
        return name

    def give(self, name: str, value: Any) -> str:
        """Add an input that no stage computes, and give its name."""
        self.given[name] = value
        return name

    def _identification(self, entry: Identification, descriptor: DescriptorEntry) -> None:
        dataset, settings, view = entry.dataset, descriptor.settings, view_of(self.study.datasets[entry.dataset])
        named = [descriptor.name, *([f"{grid[0]}x{grid[1]}"] if (grid := descriptor.grid) else [])]
        described = self.protocol.describable(dataset, " at ".join(named), settings.smallest, view)
        check_memory(dataset, descriptor.name, len(described) * settings.length)
        features = self.add(DescribeWhole, [dataset, *named], [], [dataset], described, descriptor, self.machine, view)
        for method in entry.methods:
            used, gallery = self.protocol.identifiable(dataset, described, entry.gallery, method)
            path: list[str | None] = [dataset, *named, method, *filter(None, [entry.name])]
            name = self.add(
                Identify, path, [features], [dataset], described[used], used, gallery, settings.distance, method, entry
            )
            self.lineups[name] = Lineup(name, entry, descriptor, method, described[used], view)

    def names(self) -> list[str]:
        """Every stage's name, in an order in which they could run."""
        ends = [REPORT, LIMITS] if self.study.limits else [REPORT]
        return [*(f"index/{name}" for name in self.indexes), *self.stages, *ends]

    def input_digests(self) -> dict[str, str]:
        """The digest of each dataset's index, and of each trained model and imported result."""
        inputs = {f"index/{name}": indexed for name, indexed in self.indexes.items()} | self.given
        return {name: each.digest for name, each in inputs.items()}

    def sample_files(self) -> dict[Path, str]:
        """Some files of the store, the data, models and plug-ins, with the digests that workers must find too."""
        files = [indexed.images.index for indexed in self.indexes.values()]
        sample: dict[Path, str] = {}
        for indexed in self.indexes.values():
            some = indexed.images[:: max(1, len(indexed.images) // 3)]
            sample.update(zip((photo.path for photo in some.photos()), some.hashes(), strict=True))
        for detector in self.study.detectors:
            architecture = (detector.settings or read_card(detector.model or Path()).settings).architecture
            files += detector.model.glob("model.*") if detector.model else []
            files += (
                [registry.plugin_source(architecture, self.machine.plugins)] if registry.is_plugin(architecture) else []
            )
        return {path: file_digest(path) for path in files} | sample

    def notes(self) -> list[str]:
        """What the reader of the results should know about the data."""
        found = [f"{name}: {note}" for name, indexed in self.indexes.items() for note in indexed.notes]
        return [*found, *self.protocol.notes]

    def left_out(self) -> list[tuple[str, str, str]]:
        """The dataset, image and reason of every image that some part of the study does without."""
        unusable = [(name, *entry) for name, indexed in self.indexes.items() for entry in indexed.left_out]
        return sorted([*unusable, *self.protocol.left_out])
