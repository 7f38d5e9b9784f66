"""The examiner's questions: how strongly two photographs support one hand, and whose hand a photograph resembles."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from knuckleflow.anatomy import KNUCKLES, Array, Side
from knuckleflow.boxes import answers
from knuckleflow.descriptors.base import Describer
from knuckleflow.descriptors.crops import finger_axes, knuckle_crops
from knuckleflow.descriptors.network import WEIGHTS
from knuckleflow.detectors.saved import model_digest
from knuckleflow.errors import InputError
from knuckleflow.hands.pose import points
from knuckleflow.hands.verdicts import DOUBTS_OF_WHOSE
from knuckleflow.images import Photo
from knuckleflow.matching.records import Finished, checked, roster_of, stored_table
from knuckleflow.matching.survey import EVERYONE, FUSED, Survey, pair_distances, weigh_pairs
from knuckleflow.matching.templates import Block, InMemory, block_size
from knuckleflow.matching.weighing import LEAST_KNUCKLES
from knuckleflow.store.digests import file_digest
from knuckleflow.store.outputs import Ref

if TYPE_CHECKING:
    from knuckleflow.locator import Locator

# With less detail than its population has, different hands look alike.
_LEAST_LENGTH, _USUAL_LENGTH = 120, 0.2  # of a hand: in pixels, or if that is less, in sides of the population's images
_DULLEST, _LEEWAY, _SAMPLED = 0.01, 0.98, 512  # the share of the population that sets the least detail


@dataclass(frozen=True)
class Hand:
    """What was found in a photograph. `fault` says why it can't be compared."""

    photo: Photo
    side: Side | None
    boxes: Array
    block: Block
    fault: str | None
    doubt: str | None = None  # why its verdict is `review`


@dataclass(frozen=True)
class Comparison:
    """Two photographs. `refusal` says why there is no ratio, and without a score there was nothing to compare."""

    hands: tuple[Hand, Hand]
    population: str
    refusal: str | None = None
    score: float | None = None
    ratio: float | None = None  # above 1 for one hand, below 1 for two people
    bounds: tuple[float, float] | None = None
    knuckles: dict[tuple[str, str], float] = field(default_factory=dict)  # each shared knuckle's part of the score
    notes: list[str] = field(default_factory=list)

    def lines(self) -> list[str]:
        """The result in words."""
        lines = [] if self.score is None else [f"Score: {self.score:.2f}, on {len(self.knuckles)} knuckles."]
        if self.ratio is None or self.bounds is None:
            return [*lines, f"No likelihood ratio: {self.refusal}."]
        odds = float(f"{max(self.ratio, 1 / self.ratio):.3g}")
        kinds = ("one hand", "the hands of two people")[:: 1 if self.ratio >= 1 else -1]
        lines.append(
            f"Likelihood ratio: {float(f'{self.ratio:.3g}'):,.10g}. "
            f"Such likeness is about {odds:,.10g} times as probable with {kinds[0]} as with {kinds[1]}."
        )
        lines += ["That is the furthest from 1 that this population can support."] * (self.ratio in self.bounds)
        return [*lines, f"Calibrated on {self.population}.", *self.notes]


@dataclass(frozen=True)
class Examiner:
    """A finished study's detector, matcher and calibration. `images` is the evidence of its dataset."""

    store: Path
    record: Finished
    images: pa.Table
    run: str = ""  # its study and name

    @cached_property
    def survey(self) -> Survey:
        return Survey.read(stored_table(self.store, self.record.survey))

    @cached_property
    def _locator(self) -> "Locator":
        from knuckleflow.locator import Locator

        if not (model := self.record.model):
            raise InputError(f"{self.record.detector} is a fusion or imported boxes; choose one model with --detector")
        locator = Locator(self.store / model.path, plugins=self.record.plugins, decoding=self.record.decoding)
        if model_digest(self.store / model.path) != model.digest:
            raise InputError(f"the model {self.store / model.path} has changed since the run; run the study again")
        return locator

    @cached_property
    def _describers(self) -> list[Describer]:
        from knuckleflow.hardware import fastest_precision

        describers = []
        for matcher in self.record.matchers:
            descriptor = matcher.descriptor
            if weights := matcher.weights:
                descriptor = descriptor.trained(checked(self.store, Ref(weights.path / WEIGHTS, weights.digest)).parent)
            describers.append(descriptor.describer(fastest_precision()))
        return describers

    @property
    def population(self) -> str:
        record, hands = self.record, roster_of(self.images).hands.max() + 1
        return (
            f"{len(self.images)} images of {hands} hands of {record.subjects} people in {record.dataset}, "
            f"with the detector {record.detector} and the matcher {record.matcher}" + f" ({self.run})" * bool(self.run)
        )

    def hand(self, image: str | Path, side: Side | None = None) -> Hand:
        """Find and describe a photograph's knuckles, as the study did its own."""
        if not (path := Path(image).expanduser()).is_file():
            raise InputError(f"{path} is not a file")
        try:
            Photo(path).read(64)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        found = self._locator(path, side=side)
        boxes, (verdict,) = answers(found.boxes, list(found.files))[0], found.verdicts.to_pylist()
        side = side or verdict["side"]
        photo, matchers = Photo(path, file_digest(path), self.record.handedness == "m2" and side == "left"), []
        for matcher, describe in zip(self.record.matchers, self._describers, strict=True):
            descriptor = matcher.descriptor
            crops, present = knuckle_crops(photo, boxes, descriptor.size, descriptor.crop)
            features = np.zeros((1, len(KNUCKLES), descriptor.length), descriptor.dtype)
            features[0, present] = describe(list(crops)) if len(crops) else 0
            matchers.append(InMemory.of(features, descriptor.distance))
        block = Block.read(matchers, np.zeros(1, int))
        fault = verdict["reason"] if verdict["verdict"] == "reject" or verdict["reason"] in DOUBTS_OF_WHOSE else None
        if not fault and block.present.sum() < LEAST_KNUCKLES:
            fault = f"too few knuckles ({block.present.sum()})"
        if not fault and side is None:
            fault = "too few fingers to tell the side (give it with --side)"
        return Hand(photo, side, boxes, block, fault and f"{fault} in {path}", verdict["reason"])

    def _details(self, block: Block) -> Iterator[Array]:
        """By each matcher that measures it, each hand's detail."""
        for matcher, features in zip(self.record.matchers, block.features, strict=True):
            if (detail := matcher.descriptor.detail(features)) is not None:
                yield np.ma.array(detail, mask=~block.present).mean(axis=0).compressed()

    @cached_property
    def _least(self) -> tuple[float, list[float]]:
        """The length of hand, and the detail by each matcher, down to which the population's ratios hold."""
        sizes = pq.ParquetFile(self.store / self.record.index).read(["width", "height"])
        length = min(_LEAST_LENGTH, _USUAL_LENGTH * float(np.median(np.minimum(*sizes.columns))))
        some = self.images.take(np.arange(0, len(self.images), 1 + len(self.images) // _SAMPLED))
        block = Block.read(self.record.templates(self.store, some), np.arange(len(some)))
        return length, [_LEEWAY * float(np.quantile(each, _DULLEST)) for each in self._details(block)]

    def _poverty(self, hand: Hand) -> str | None:
        least, details = self._least
        if (length := float(np.nanmax(abs(finger_axes(points(hand.boxes)))))) < least:
            return f"the hand in {hand.photo.path} is too small: its fingers span {length:.0f} pixels, not {least:.0f}"
        if any(own[0] < floor for own, floor in zip(self._details(hand.block), details, strict=True)):
            return f"{hand.photo.path} shows less detail than the population's photographs, as if it were blurred"
        return None

    def _scores(self, probe: Block, others: Block) -> tuple[Array, Array]:
        """Each other hand's score, and the distances (hands, matchers, 12) behind it."""
        distances = pair_distances(probe, others, np.ones((1, len(others.images)), bool))[1]
        return -weigh_pairs(self.survey.weigher, distances, np.full(len(distances), EVERYONE, np.int8))[
            FUSED
        ], distances

    def compare(self, first: str | Path, second: str | Path, side: Side | None = None) -> Comparison:
        """Only a model that saw one side needs `side`."""
        hands, weigher = (self.hand(first, side), self.hand(second, side)), self.survey.weigher
        shared = np.flatnonzero(hands[0].block.present & hands[1].block.present)
        refusal = "; ".join(dict.fromkeys(hand.fault for hand in hands if hand.fault))
        if not refusal and hands[0].side != hands[1].side:
            refusal = f"opposite sides: {first} is a {hands[0].side} hand, and {second} a {hands[1].side} hand"
        if not refusal and len(shared) < LEAST_KNUCKLES:
            refusal = f"too few knuckles: they share {len(shared)}, and a ratio needs {LEAST_KNUCKLES}"
        if refusal:
            return Comparison(hands, self.population, refusal)
        scores, distances = self._scores(hands[0].block, hands[1].block)
        parts = weigher.parts(distances[0], EVERYONE)
        found: dict[str, Any] = {"score": float(scores[0]), "knuckles": {KNUCKLES[k]: float(parts[k]) for k in shared}}
        refusal = "; ".join(dict.fromkeys(filter(None, map(self._poverty, hands))))
        if not weigher.fitted:
            refusal = f"{self.record.dataset} has too few people with two images of a hand to calibrate on"
        if refusal:
            return Comparison(hands, self.population, refusal, **found)
        low, high = (10 ** weigher.bounds[EVERYONE]).tolist()
        known = [hand.photo.path for hand in hands if hand.photo.sha256 in self.images["image"].to_pylist()]
        notes = [f"{path} is in that population, which may flatter the ratio." for path in dict.fromkeys(known)]
        notes += [f"Review the boxes in {hand.photo.path}: {hand.doubt}." for hand in hands if hand.doubt]
        notes += ["The two files are byte for byte the same."] * (hands[0].photo.sha256 == hands[1].photo.sha256)
        ratio = min(max(10 ** found["score"], low), high)
        return Comparison(hands, self.population, None, ratio=ratio, bounds=(low, high), notes=notes, **found)

    def search(self, probe: str | Path, side: Side | None = None) -> list[dict[str, Any]]:
        """The dataset's hands of the probe's side, or its gallery's, each by its best image, from the most alike."""
        hand, roster = self.hand(probe, side), roster_of(self.images)
        if hand.fault:
            raise InputError(f"nothing to search for: {hand.fault}")
        enrolled = self.images.filter(
            (roster.sides == hand.side) & (True if roster.gallery is None else roster.gallery)
        )
        if not len(enrolled):
            raise InputError(f"{probe} is a {hand.side} hand, and {self.record.dataset} has none to search")
        matchers, roster = self.record.templates(self.store, enrolled), roster_of(enrolled)
        index = pq.ParquetFile(self.store / self.record.index).read(["image", "sha256"])
        names = index["image"].take(pc.index_in(enrolled["image"], index["sha256"].combine_chunks())).to_pylist()
        rows = []
        for images in roster.blocks(block_size(matchers)):
            scores, distances = self._scores(hand.block, Block.read(matchers, images))
            shared = np.isfinite(distances[:, 0]).sum(axis=1)
            rows += [
                {
                    "subject": roster.subjects[image],
                    "side": hand.side,
                    "image": names[image],
                    "score": score,
                    "knuckles": count,
                }
                for image, score, count in zip(images, scores.tolist(), shared.tolist(), strict=True)
                if count >= LEAST_KNUCKLES
            ]
        best: dict[str, dict[str, Any]] = {}
        for row in sorted(rows, key=lambda row: -row["score"]):
            best.setdefault(row["subject"], {"rank": len(best) + 1} | row)
        return list(best.values())
