"""Expanding a study into the stages that find knuckles, and those that score what they find."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from knuckleflow.datasets.selection import Selection
from knuckleflow.detectors.saved import model_digest, read_card
from knuckleflow.store.outputs import Ref
from knuckleflow.study.schema import FUSION, DetectorEntry
from knuckleflow.study.settings import Handedness
from knuckleflow.tasks.evaluate import Evaluate
from knuckleflow.tasks.fuse import Fuse
from knuckleflow.tasks.predict import Predict
from knuckleflow.tasks.report import Trial
from knuckleflow.tasks.train import Train
from knuckleflow.tasks.tune import Tune

if TYPE_CHECKING:
    from knuckleflow.flows.graph import Graph


@dataclass(frozen=True)
class _Model:
    result: str  # the name of its stage, or of what is given
    seen: list[str]  # the hashes of the images that it was fitted on
    any_hand: bool


class Trials:
    """Adds the stages that find knuckles to a graph."""

    def __init__(self, graph: "Graph") -> None:
        self.graph, self.study, self.protocol = graph, graph.study, graph.protocol

    def add_localisation(self) -> None:
        """Add the stages of each `localisation` entry."""
        for entry in self.study.localisation:
            for handedness in entry.handedness:
                for dataset in entry.test:
                    self._localisation(trial := self.trial(entry.train, handedness, dataset))
                    for copy in entry.robustness:
                        self._robustness(trial, copy)

    def _detectors(self, train: tuple[str, ...]) -> list[DetectorEntry]:
        return [each for each in self.study.detectors if train or each.model]

    def _tunes(self, train: tuple[str, ...]) -> bool:
        return self.study.tune_fusion and bool(train) and len(self.study.detectors) > 1

    def _model(self, detector: DetectorEntry, train: tuple[str, ...], handedness: Handedness) -> _Model:
        if detector.model:
            card, model = read_card(detector.model), Ref(detector.model, model_digest(detector.model))
            return _Model(self.graph.give(f"model/{detector.name}", model), card.trained_on, card.settings.any_hand)
        assert detector.settings
        any_hand = detector.settings.any_hand
        images = tuple(
            self.protocol.training(name, "m1" if any_hand else handedness, self._tunes(train)) for name in train
        )
        fields = (images, detector.settings, self.study.precision, self.graph.machine, self.study.checkpoint_every)
        name = self.graph.add(Train, ["+".join(train), handedness, detector.name], [], train, *fields)
        return _Model(name, [image for each in images for image in each.hashes()], any_hand)

    def _models(self, train: tuple[str, ...], handedness: Handedness) -> dict[str, _Model]:
        return {each.name: self._model(each, train, handedness) for each in self._detectors(train)}

    def _sided(self, dataset: str, images: Selection, handedness: Handedness, models: dict[str, _Model]) -> Selection:
        """Imported boxes are on the unmirrored image, and some models find the side. The others must be given it."""
        needless = not models or any(model.any_hand for model in models.values())
        return images if needless else self.protocol.handed(dataset, images, handedness)

    def finds_sides(self, trial: Trial) -> bool:
        """Whether one of a trial's models needs no side, and so gives it."""
        return any(model.any_hand for model in self._models(trial.train, trial.handedness).values())

    def _predict(self, trial: Trial) -> None:
        """Add each model's candidates. Under M2 a model that needs no side gives the others those that are unknown."""
        models = self._models(trial.train, trial.handedness)
        for name, model in sorted(models.items(), key=lambda item: not item[1].any_hand):
            mirrors = trial.handedness == "m2" and not model.any_hand
            images, inputs = (
                (trial.images.mirroring_left(), [model.result, *trial.finder])
                if mirrors
                else (trial.images, [model.result])
            )
            trial.boxes[name] = self.graph.add(
                Predict, trial.path(name), inputs, [trial.dataset], images, self.graph.machine
            )
            if model.any_hand and not trial.finder and not trial.images.has("side").all():
                trial.finder = [trial.boxes[name]]
        trial.boxes = {name: trial.boxes[name] for name in models}
        trial.models = {name: model.result for name, model in models.items()}
        trial.decodings = dict.fromkeys((*models, FUSION), self.study.decoding)

    def _tuning(self, train: tuple[str, ...], handedness: Handedness) -> tuple[str, list[str]]:
        """The stage that tunes a fusion, and the hashes of the images that it does so on."""
        models, parts = self._models(train, handedness), []
        for dataset in train:
            images = self._sided(dataset, self.protocol.validation(dataset), handedness, models)
            parts.append(Trial(train, handedness, dataset, images, part="validation"))
            self._predict(parts[-1])
        inputs, sets = [part.boxes[name] for name in models for part in parts], tuple(part.images for part in parts)
        fields = (sets, tuple(models), self.study.fusion, self.study.decoding)
        name = self.graph.add(Tune, ["+".join(train), handedness, FUSION], inputs, train, *fields)
        return name, [image for images in sets for image in images.hashes()]

    def _fuse(self, trial: Trial) -> None:
        if len(trial.boxes) > 1:
            inputs, names = [*trial.boxes.values(), *trial.tuning], tuple(trial.boxes)
            trial.boxes[FUSION] = self.graph.add(
                Fuse, trial.path(FUSION), inputs, [trial.dataset], names, self.study.fusion, trial.images
            )

    def _imported(self, dataset: str, tool: str) -> str:
        return self.graph.give(f"import/{dataset}/{tool}", self.graph.indexes[dataset].imported[tool])

    def trial(self, train: tuple[str, ...], handedness: Handedness, dataset: str) -> Trial:
        """Add what finds knuckles on a dataset: each detector, imported predictions, and their fusion."""
        if known := self.graph.trials.get(key := ("+".join(train) or None, handedness, dataset)):
            return known
        models = self._models(train, handedness)
        tuning, tuned_on = self._tuning(train, handedness) if self._tunes(train) else (None, [])
        seen = {*tuned_on, *(image for model in models.values() for image in model.seen)}
        images = self._sided(dataset, self.protocol.testing(dataset, train, seen), handedness, models)
        trial = self.graph.trials[key] = Trial(train, handedness, dataset, images, tuning=[tuning] if tuning else [])
        return self.locate(trial)

    def locate(self, trial: Trial) -> Trial:
        """Add the stages that give a trial its boxes."""
        self._predict(trial)
        tools = self.study.datasets[trial.dataset].predictions
        trial.boxes |= {tool: self._imported(trial.dataset, tool) for tool in tools}
        self._fuse(trial)
        return trial

    def _evaluate(self, trial: Trial, keypoints: dict[str, str]) -> None:
        for name, boxes in (keypoints | trial.boxes).items():
            fields = (trial.scored, name in keypoints, trial.decoding(name))
            trial.evaluations[name] = self.graph.add(Evaluate, trial.path(name), [boxes], [trial.dataset], *fields)

    def _localisation(self, trial: Trial) -> None:
        trial.scored, dataset = self.protocol.labelled(trial.dataset, trial.images), self.study.datasets[trial.dataset]
        for tool in dataset.predictions:
            imported, lacking = self.graph.indexes[trial.dataset].imported[tool], 0
            for some, span in trial.scored.blocks():
                lacking += len(set(some.hashes()).difference(imported.read(span)["image"].unique().to_pylist()))
            if lacking:
                note = f"{tool} has no boxes for {lacking} of the {len(trial.scored)} images scored on {trial.dataset}."
                self.protocol.notes[f"{note} Their knuckles count as missed."] = None
        tools = [tool for tool in dataset.keypoints if tool != dataset.boxes_from]  # None is scored against itself.
        self._evaluate(trial, {tool: self._imported(trial.dataset, tool) for tool in tools})

    def _robustness(self, trial: Trial, copy: str) -> None:
        """Imported boxes are of the originals, so neither they nor a fusion that has them can be tried on copies."""
        assert trial.scored
        images = trial.scored.copied(copy)
        changed = trial.copies[copy] = Trial(
            trial.train, trial.handedness, trial.dataset, images, images, part=copy, tuning=trial.tuning
        )
        self._predict(changed)
        if not self.study.datasets[trial.dataset].predictions:
            self._fuse(changed)
        self._evaluate(changed, {})
