"""Expanding a study's matching entries into stages."""

from dataclasses import dataclass, field

import numpy as np

from knuckleflow.datasets.selection import Selection
from knuckleflow.errors import InputError
from knuckleflow.flows.trials import Trials
from knuckleflow.matching.roster import FOLDS
from knuckleflow.study.descriptors import DescriptorEntry
from knuckleflow.study.schema import COMBINED, Matching
from knuckleflow.tasks.describe import Describe
from knuckleflow.tasks.finetune import FineTune
from knuckleflow.tasks.match import Calibrate, Match, Score
from knuckleflow.tasks.matchups import Matchup
from knuckleflow.tasks.report import Trial


@dataclass
class _Pairing:
    """The matchers that share a trial and a protocol. They are all scored on the same images."""

    trials: Trials
    trial: Trial
    entry: Matching
    matchers: dict[str, DescriptorEntry] = field(default_factory=dict)

    def _handed(self, images: Selection) -> Selection:
        return images.mirroring_left() if self.trial.handedness == "m2" else images

    def _fine_tune(self, matcher: DescriptorEntry, dataset: str) -> tuple[str, Selection]:
        """It learns from the boxes of the fusion, or of the only detector."""
        graph, trial = self.trials.graph, self.trial
        images = graph.protocol.fine_tuning(dataset, self.trials.finds_sides(trial))
        own = self.trials.locate(
            Trial(trial.train, trial.handedness, dataset, images, part="fine-tuning", tuning=trial.tuning)
        )
        *_, (detector, boxes) = own.boxes.items()
        how = (own.decoding(detector), graph.study.precision, graph.machine, graph.study.checkpoint_every)
        path = [trial.source["train"], trial.handedness, matcher.name]
        return graph.add(
            FineTune, path, [boxes, *own.finder], [dataset], self._handed(images), matcher.settings, *how
        ), images

    def add(self) -> None:
        graph, trial, images = self.trials.graph, self.trial, self.trial.images
        weights = {}
        for name, matcher in self.matchers.items():
            if matcher.train_on:
                weights[name], seen = self._fine_tune(matcher, matcher.train_on)
                unseen = graph.protocol.testing(trial.dataset, [matcher.train_on], set(seen.hashes()))
                images = images[np.isin(images.rows, unseen.rows)]
                if not len(images):
                    raise InputError(f"dataset {trial.dataset}: {name} or a detector was trained on every subject")
        images = self._handed(graph.protocol.matchable(trial.dataset, images, bool(trial.finder), self.entry.gallery))
        combine = self.entry.combine and len(self.matchers) > 1
        if images.roster(self.entry.gallery).paired.sum() < FOLDS:
            note = (
                f"{trial.dataset} has genuine pairs of fewer than {FOLDS} subjects, too few to fit on. `fused` is the "
                "mean distance, there are no likelihood ratios, and matchers are not combined."
            )
            graph.protocol.notes[note], combine = None, False
        for detector, boxes in trial.boxes.items():
            features = {}
            for name, matcher in self.matchers.items():
                inputs = [boxes, *trial.finder, *filter(None, [weights.get(name)])]
                fields = (images, matcher, graph.machine, trial.decoding(detector))
                features[name] = graph.add(Describe, self._path(detector, name), inputs, [trial.dataset], *fields)
                self._match(detector, name, [features[name]], [weights.get(name)])
            if combine:
                self._match(detector, COMBINED, list(features.values()), [*map(weights.get, features)])

    def _path(self, detector: str, matcher: str) -> list[str | None]:
        return [*self.trial.path(detector), matcher, *filter(None, [self.entry.name])]

    def _match(self, detector: str, matcher: str, features: list[str], weights: list[str | None]) -> None:
        graph, trial, stages = self.trials.graph, self.trial, list[str]()
        for kind in (Calibrate, Score, Match):
            inputs = [*stages, *features]
            stages.append(graph.add(kind, self._path(detector, matcher), inputs, [trial.dataset], self.entry.gallery))
        graph.matchups[stages[-1]] = Matchup(
            trial.source | {"detector": detector, "matcher": matcher, "protocol": self.entry.name},
            self.entry.gallery,
            any(graph.study.datasets[name].labelled_by_model for name in trial.train),
            trial.decoding(detector),
            trial.models.get(detector),
            features,
            weights,
            survey=stages[0],
            match=stages[-1],
        )


def add_matching(trials: Trials) -> None:
    """Add the stages of each `matching` entry."""
    pairings: dict[object, _Pairing] = {}
    for entry in trials.study.matching:
        for handedness in entry.handedness:
            for dataset in entry.datasets:
                pairing = _Pairing(trials, trials.trial(entry.train, handedness, dataset), entry)
                pairing = pairings.setdefault((entry.train, handedness, dataset, entry.name), pairing)
                if (pairing.entry.gallery, pairing.entry.combine) != (entry.gallery, entry.combine):
                    raise InputError(
                        f"matching entries on {dataset} differ in `gallery` or `combine`; give each a `name`"
                    )
                pairing.matchers |= {each.name: each for each in entry.matchers}
    for pairing in pairings.values():
        pairing.add()
