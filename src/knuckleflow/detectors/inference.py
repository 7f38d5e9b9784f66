"""Running a detector over photographs: once on each whole one, and for some detectors again on its upright hand."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torchvision.ops import batched_nms

from knuckleflow import hardware
from knuckleflow.anatomy import KNUCKLES, Array, centres
from knuckleflow.boxes import mirror, move_boxes
from knuckleflow.detectors.base import Detections, Detector
from knuckleflow.detectors.inputs import CROP_SPAN, letterbox, upright_crop, warp
from knuckleflow.errors import InputError
from knuckleflow.hands.pose import Pose, find_hands, fit_pose, points
from knuckleflow.images import Photo

CANDIDATES_PER_KNUCKLE = 3
_SUPPRESSION_IOU = 0.5
_BATCH = 8
_LEAD = 1.0  # A hand is worth a closer look if its candidates' scores add up to this.
_LEAST_KNUCKLES = 4  # Fewer can't be told from chance, nor their fingers apart.
_LEAST_SHARE = 0.73  # of the knuckles that would be in the frame, by their scores: one finger may be hidden
_HALF_BOX = 0.11  # in hand lengths
_LOOKS = 3
Unreadable = Callable[[Photo, str], None]


class Candidates(NamedTuple):
    """One photo's classes (n,), corners (n, 4) on the full-size image, and scores (n,)."""

    knuckles: Array
    boxes: Array
    scores: Array

    def where(self, kept: Array | np.bool_) -> "Candidates":
        return Candidates(*(each[kept] for each in self))

    def best(self) -> "Candidates":
        """The first of each class, which is its best if they go by falling score."""
        return self.where(np.unique(self.knuckles, return_index=True)[1])


_NOTHING = Candidates(np.zeros(0, np.int64), np.zeros((0, 4)), np.zeros(0, np.float32))


@dataclass
class _Picture:
    """A photo at no more pixels than it is looked at with."""

    photo: Photo
    pixels: Array
    full: tuple[int, int]

    @property
    def enlargement(self) -> Array:
        return np.asarray(np.divide(self.full, self.pixels.shape[1::-1]))

    def whole(self, size: int) -> Array:
        """The matrix from full-size pixels to the square."""
        return np.asarray(letterbox(self.pixels, size) / [*self.enlargement, 1])

    def hand(self, pose: Pose, size: int) -> Array:
        """The same for a crop. A hand that is small in the photo is read again, with more pixels."""
        wanted = max(self.full) * min(1, size / CROP_SPAN / float(abs(pose.turn)))
        if wanted > 1.5 * max(self.pixels.shape[:2]):
            self.pixels, _ = self.photo.read(int(wanted), exact=False)
        return upright_crop(pose, size)


def _best_few(found: Detections) -> Candidates:
    """Suppress overlaps within each class, and keep its best candidates, by falling score."""
    boxes, knuckles, scores = found.boxes.float().cpu(), found.knuckles.cpu(), found.scores.float().cpu()
    if not (boxes.isfinite().all() and scores.isfinite().all()):
        raise ArithmeticError("the detector gave boxes or scores that are not numbers")
    kept = (scores >= Detector.least_score).nonzero()[:, 0]
    kept = kept[batched_nms(boxes[kept], scores[kept], knuckles[kept], _SUPPRESSION_IOU)]
    rank = (knuckles[kept, None] == knuckles[kept]).tril().sum(dim=1)
    kept = kept[rank <= CANDIDATES_PER_KNUCKLE]
    return Candidates(knuckles[kept].numpy(), boxes[kept].numpy(), scores[kept].numpy())


def _pose_of(hand: Candidates) -> Pose:
    places = np.full(len(KNUCKLES), np.nan, complex)
    places[hand.knuckles] = points(hand.boxes)
    return fit_pose(places)


def _is_hand(found: Candidates, frame: tuple[int, int]) -> bool:
    """Whether sure knuckles are enough for a hand. Other things can look like a part of one."""
    if len(found.scores) < _LEAST_KNUCKLES:
        return False
    pose = _pose_of(found)
    places, margin = pose.places(), _HALF_BOX * abs(pose.turn)
    framed = np.min([places.real, frame[0] - places.real, places.imag, frame[1] - places.imag], axis=0) > margin
    return bool(found.scores.sum() >= _LEAST_SHARE * framed.sum())


def _one_after_another(hands: list[Candidates]) -> Candidates:
    """Of two readings of one hand, the surer. Of two hands, the fuller and larger, with the other's as runners-up."""
    hands = sorted(hands, key=lambda hand: -hand.best().scores.sum())
    if len(hands) < 2 or np.median(abs(_pose_of(hands[0].best()).upright(points(hands[1].boxes)))) < 1:
        return hands[0] if hands else _NOTHING
    hands.sort(key=lambda hand: (-len(hand.best().scores), -abs(_pose_of(hand.best()).turn)))
    ceilings, first, second = np.zeros(len(KNUCKLES), np.float32), hands[0].best(), hands[1].best()
    ceilings[first.knuckles] = 0.999 * first.scores
    other = second._replace(scores=np.minimum(second.scores, ceilings[second.knuckles]))
    return Candidates(*map(np.concatenate, zip(hands[0], other.where(other.scores > 0), strict=True)))


class _Predictor:
    def __init__(self, model: Detector, precision: hardware.Precision, on_unreadable: Unreadable | None) -> None:
        self.on_unreadable = on_unreadable
        self.model, self.precision, self.size, self.feed = model, precision, model.settings.size, hardware.Batches()

    def read(self, photos: Sequence[Photo]) -> list[_Picture | None]:
        pictures: list[_Picture | None] = []
        for photo in photos:
            try:
                second = self.model.settings.second_pass
                pictures.append(
                    _Picture(photo, *photo.read(round(self.size * (2.5 if second else 1)), exact=not second))
                )
            except (InputError, OSError) as error:
                if not self.on_unreadable:
                    raise
                self.on_unreadable(photo, str(error))
                pictures.append(None)
        return pictures

    def look(self, views: Sequence[tuple[_Picture, Array]]) -> list[Candidates]:
        """The candidates in some squares, each given by a matrix from full-size pixels."""
        if not views:
            return []
        squares = np.stack(
            [warp(picture.pixels, matrix * [*picture.enlargement, 1], (self.size,) * 2) for picture, matrix in views]
        )
        found = map(_best_few, chain.from_iterable(self.feed.run(self.model.detect, squares, self.precision)))
        ways_back = (np.linalg.inv(np.vstack([matrix, [0, 0, 1]]))[:2] for _, matrix in views)
        return [
            each._replace(boxes=move_boxes(each.boxes, matrix)) for each, matrix in zip(found, ways_back, strict=True)
        ]

    def sure(self, picture: _Picture, found: Candidates) -> Candidates:
        """Those that score enough. A detector that can deny a knuckle needs the middle half of its box in the frame."""
        # It tends to draw a knuckle that is just outside onto the edge.
        middle, margin = centres(found.boxes), (found.boxes[:, 2:] - found.boxes[:, :2]) / 4
        framed = ((middle >= margin) & (middle + margin <= picture.full)).all(axis=1)
        framed |= not self.model.settings.any_hand
        return found.where(framed & (found.scores >= self.model.least_score))

    def look_closer(self, pictures: list[_Picture], first: list[Candidates]) -> list[Candidates]:
        """Look at each likely hand upright, and again while what is found there is posed otherwise than its crop."""
        leads = [(number, pose) for number, found in enumerate(first) for pose in find_hands(*found, _LEAD)]
        hands: list[list[Candidates]] = [[] for _ in pictures]
        for remaining in reversed(range(_LOOKS)):
            seen = self.look([(pictures[number], pictures[number].hand(pose, self.size)) for number, pose in leads])
            leads, asked = [], leads
            for (number, pose), every in zip(asked, seen, strict=True):
                hand = self.sure(pictures[number], found := every.best())
                better = (
                    _pose_of(hand)
                    if len(hand.scores) >= _LEAST_KNUCKLES
                    else next(iter(find_hands(*found, _LEAD)), pose)
                )
                moved = (
                    abs(np.log(better.turn / pose.turn)) > 0.25 or abs((better.centre - pose.centre) / pose.turn) > 0.25
                )
                if remaining and (moved or better.left != pose.left):
                    leads.append((number, better))
                elif _is_hand(hand, pictures[number].full):
                    hands[number].append(
                        self.sure(pictures[number], every.where(np.isin(every.knuckles, hand.knuckles)))
                    )
        return [_one_after_another(found) for found in hands]

    def __call__(self, pictures: list[_Picture]) -> Iterator[Candidates]:
        found = self.look([(picture, picture.whole(self.size)) for picture in pictures])
        found = self.look_closer(pictures, found) if self.model.settings.second_pass else found
        for picture, each in zip(pictures, found, strict=True):
            knuckles, boxes, scores = self.sure(picture, each)
            boxes = boxes.clip(0, np.tile(picture.full, 2))
            inside = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
            yield Candidates(
                knuckles, mirror(boxes, picture.full[0]) if picture.photo.mirrored else boxes, scores
            ).where(inside)


def predict(
    model: Detector,
    photos: Sequence[Photo],
    precision: hardware.Precision | None = None,
    on_unreadable: Unreadable | None = None,
) -> Iterator[Candidates]:
    """Yield each photo's candidates, with corners on the full-size unmirrored image.

    With `on_unreadable`, a photo that can't be read is given to it with the reason, and has no candidates.
    """
    model.to(hardware.device(), memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
    predictor = _Predictor(model, precision or hardware.fastest_precision(), on_unreadable)
    for pictures in hardware.prefetch(
        predictor.read, (photos[start : start + _BATCH] for start in range(0, len(photos), _BATCH))
    ):
        found = predictor([picture for picture in pictures if picture])
        yield from (next(found) if picture else _NOTHING for picture in pictures)
