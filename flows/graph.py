"""Expanding a study into its graph of stages."""

from pathlib import Path
from typing import Any

from knuckleflow import registry
from knuckleflow.anatomy import KNUCKLES
from knuckleflow.datasets.layouts import view_of
from knuckleflow.descriptors.stored import MOST_BYTES
from knuckleflow.detectors.saved import model_digest, read_card
from knuckleflow.errors import InputError
from knuckleflow.protocol import Protocol
from knuckleflow.store.digests import file_digest
from knuckleflow.store.outputs import Ref
from knuckleflow.store.root import Store
from knuckleflow.study.descriptors import DescriptorEntry
from knuckleflow.study.schema import FUSION, Dataset, DetectorEntry, Identification, Study
from knuckleflow.study.settings import Handedness
from knuckleflow.tasks.describe import Describe, DescribeWhole
from knuckleflow.tasks.evaluate import Evaluate
from knuckleflow.tasks.fuse import Fuse
from knuckleflow.tasks.identify import Identify
from knuckleflow.tasks.index import Indexed
from knuckleflow.tasks.lineups import Lineup
from knuckleflow.tasks.machine import Machine
from knuckleflow.tasks.match import Match
from knuckleflow.tasks.predict import Predict
from knuckleflow.tasks.report import Trial
from knuckleflow.tasks.stage import Stage
from knuckleflow.tasks.train import Train

REPORT, LIMITS = "report", "limits"


def _population(name: str, dataset: Dataset) -> object:
    """What datasets that number their subjects alike have in common. Anyone's folders may be `001` and `002`."""
    return dataset.layout if dataset.layout not in (None, "folders") else dataset.metadata or (name,)


def _check_memory(dataset: str, descriptor: DescriptorEntry, count: int) -> None:
    if (size := 4 * count * descriptor.settings.length) > MOST_BYTES:
        raise InputError(
            f"dataset {dataset}: the features of {descriptor.name} would take {size / 1e9:.0f} GB, and the limit is "
            f"{MOST_BYTES / 1e9:.0f} GB; use fewer images or a coarser grid"
        )


class Graph:
    """A study's stages, each after its inputs. Building it raises `InputError` if the data can't serve the study."""

    def __init__(self, study: Study, store: Store, indexes: dict[str, Indexed], machine: Machine) -> None:
        self.study, self.store, self.indexes, self.machine = study, store, indexes, machine
        populations = {name: _population(name, dataset) for name, dataset in study.datasets.items()}
        self.protocol = Protocol({name: indexed.images for name, indexed in indexes.items()}, populations)
        self.stages: dict[str, Stage] = {}
        self.given: dict[str, Any] = {}  # inputs that no stage computes: trained models and imported results
        self.trials: dict[tuple[str | None, Handedness, str], Trial] = {}
        self.lineups: dict[str, Lineup] = {}
        for entry in study.localisation:
            for handedness in entry.handedness:
                for dataset in entry.test:
                    self._localisation(self._trial(entry.train, handedness, dataset))
        for pairs in study.matching:
            for handedness in pairs.handedness:
                for dataset in pairs.datasets:
                    self._matching(self._trial(pairs.train, handedness, dataset), pairs.matchers)
        for images in study.identification:
            for descriptor in (each for given in images.descriptors for each in given.on_grids(images.grids)):
                self._identification(images, descriptor)

    def _add(self, kind: type[Stage], path: list[str | None], inputs: list[str], dataset: str, *fields: Any) -> str:
        name = "/".join([kind.kind, *(part or "-" for part in path)])
        self.stages.setdefault(name, kind(name, self.store, tuple(inputs), dataset, *fields))
        return name

    def _given(self, name: str, value: Any) -> str:
        self.given[name] = value
        return name

    def _model(self, detector: DetectorEntry, train: str | None, handedness: Handedness) -> tuple[str, list[str]]:
        """The name of a detector's model, and the hashes of the images that it is trained on."""
        if detector.model:
            trained_on = read_card(detector.model).trained_on
            return self._given(f"model/{detector.name}", Ref(detector.model, model_digest(detector.model))), trained_on
        assert train
        images = self.protocol.training(train, handedness)
        fields = (images, detector.settings, self.study.precision, self.machine, self.study.checkpoint_every)
        return self._add(Train, [train, handedness, detector.name], [], train, *fields), images.hashes()

    def _imported(self, dataset: str, tool: str) -> str:
        return self._given(f"import/{dataset}/{tool}", self.indexes[dataset].imported[tool])

    def _trial(self, train: str | None, handedness: Handedness, dataset: str) -> Trial:
        """Add what finds knuckles on a dataset: each detector, imported predictions, and their fusion."""
        if known := self.trials.get((train, handedness, dataset)):
            return known
        members = self.study.members(train, dataset)
        models = {
            each.name: self._model(each, train, handedness) for each in self.study.detectors if each.name in members
        }
        trained_on = {image for _, images in models.values() for image in images}
        # Imported boxes are already on the unmirrored image, so without a model no side is needed.
        images = self.protocol.testing(dataset, train, handedness if models else "m1", trained_on)
        trial = self.trials[train, handedness, dataset] = Trial(train, handedness, dataset, images)
        for name, (model, _) in models.items():
            trial.boxes[name] = self._add(Predict, trial.path(name), [model], dataset, images, self.machine)
        trial.boxes |= {tool: self._imported(dataset, tool) for tool in self.study.datasets[dataset].predictions}
        if len(trial.boxes) > 1:
            inputs, names = list(trial.boxes.values()), tuple(trial.boxes)
            trial.boxes[FUSION] = self._add(Fuse, trial.path(FUSION), inputs, dataset, names, self.study.fusion)
        return trial

    def _localisation(self, trial: Trial) -> None:
        trial.scored = self.protocol.labelled(trial.dataset, trial.images)
        for tool in self.study.datasets[trial.dataset].predictions:
            covered = self.indexes[trial.dataset].imported[tool].read()["image"].unique().to_pylist()
            if lacking := len(set(trial.scored.hashes()).difference(covered)):
                note = f"{tool} has no boxes for {lacking} of the {len(trial.scored)} images scored on {trial.dataset}."
                self.protocol.notes[f"{note} Their knuckles count as missed."] = None
        keypoints = {tool: self._imported(trial.dataset, tool) for tool in self.study.datasets[trial.dataset].keypoints}
        for name, boxes in (keypoints | trial.boxes).items():
            trial.evaluations[name] = self._add(
                Evaluate, trial.path(name), [boxes], trial.dataset, trial.scored, name in keypoints
            )

    def _matching(self, trial: Trial, matchers: list[DescriptorEntry]) -> None:
        images = self.protocol.matchable(trial.dataset, trial.images)
        images = trial.matched = images.mirroring_left() if trial.handedness == "m2" else images
        for matcher in matchers:
            _check_memory(trial.dataset, matcher, len(images) * len(KNUCKLES))
            for name, boxes in trial.boxes.items():
                path = [*trial.path(name), matcher.name]
                features = self._add(Describe, path, [boxes], trial.dataset, images, matcher, self.machine)
                match = self._add(Match, path, [features], trial.dataset, images, matcher.settings.distance)
                trial.matches[name, matcher.name], trial.features[match] = match, features

    def _identification(self, entry: Identification, descriptor: DescriptorEntry) -> None:
        dataset, settings, view = entry.dataset, descriptor.settings, view_of(self.study.datasets[entry.dataset])
        named = [descriptor.name, *([f"{grid[0]}x{grid[1]}"] if (grid := descriptor.grid) else [])]
        described = self.protocol.describable(dataset, " at ".join(named), settings.smallest, view)
        _check_memory(dataset, descriptor, len(described))
        features = self._add(DescribeWhole, [dataset, *named], [], dataset, described, descriptor, self.machine, view)
        for method in entry.methods:
            used, gallery = self.protocol.identifiable(dataset, described, entry.gallery, method)
            path: list[str | None] = [dataset, *named, method, *filter(None, [entry.name])]
            name = self._add(
                Identify, path, [features], dataset, described[used], used, gallery, settings.distance, method, entry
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
            sample |= {
                photo.path: photo.sha256 for photo in indexed.images[:: max(1, len(indexed.images) // 3)].photos()
            }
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
