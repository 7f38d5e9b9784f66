"""Running a detector over photographs: once on each whole one, and for some detectors again on its upright hand."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from knuckleflow import hardware
from knuckleflow.anatomy import KNUCKLES, Array, centres
from knuckleflow.boxes import mirror
from knuckleflow.detectors.base import Detector
from knuckleflow.detectors.candidates import NOTHING, Candidates, best_few
from knuckleflow.detectors.saved import load_model
from knuckleflow.detectors.views import Picture, Unreadable, read_pictures, squares
from knuckleflow.folding import fold
from knuckleflow.hands.pose import Pose, find_hands, fit_pose, points
from knuckleflow.images import Photo
from knuckleflow.registry import is_plugin

_LEAD = 1.0  # A hand is worth a closer look if its candidates' scores add up to this.
_LEAST_KNUCKLES = 4  # Fewer can't be told from chance, nor their fingers apart.
_LEAST_SHARE = 0.73  # of the knuckles that would be in the frame, by their scores: one finger may be hidden
_HALF_BOX = 0.11  # in hand lengths
_LOOKS = 3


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
        return hands[0] if hands else NOTHING
    hands.sort(key=lambda hand: (-len(hand.best().scores), -abs(_pose_of(hand.best()).turn)))
    ceilings, first, second = np.zeros(len(KNUCKLES), np.float32), hands[0].best(), hands[1].best()
    ceilings[first.knuckles] = 0.999 * first.scores
    other = second._replace(scores=np.minimum(second.scores, ceilings[second.knuckles]))
    return Candidates(*map(np.concatenate, zip(hands[0], other.where(other.scores > 0), strict=True)))


class _Predictor:
    def __init__(self, model: Detector, precision: hardware.Precision) -> None:
        self.model, self.precision, self.size, self.feed = model, precision, model.settings.size, hardware.Batches()

    def look(self, views: Sequence[tuple[Picture, Array]]) -> list[Candidates]:
        """The candidates in some squares, each given by a matrix from full-size pixels."""
        if not views:
            return []
        found = chain.from_iterable(
            self.feed.run(self.model.detect, views, partial(squares, size=self.size), self.precision)
        )
        return best_few(list(found), np.linalg.inv([[*matrix.tolist(), [0, 0, 1]] for _, matrix in views])[:, :2])

    def sure(self, picture: Picture, found: Candidates) -> Candidates:
        """Those that score enough. A detector that can deny a knuckle needs the middle half of its box in the frame."""
        # It tends to draw a knuckle that is just outside onto the edge.
        middle, margin = centres(found.boxes), (found.boxes[:, 2:] - found.boxes[:, :2]) / 4
        framed = ((middle >= margin) & (middle + margin <= picture.full)).all(axis=1)
        framed |= not self.model.settings.any_hand
        return found.where(framed & (found.scores >= self.model.least_score))

    def look_closer(self, pictures: list[Picture], first: list[Candidates]) -> list[Candidates]:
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

    def __call__(self, pictures: list[Picture]) -> Iterator[Candidates]:
        found = self.look([(picture, picture.whole(self.size)) for picture in pictures])
        found = self.look_closer(pictures, found) if self.model.settings.second_pass else found
        for picture, each in zip(pictures, found, strict=True):
            knuckles, boxes, scores = self.sure(picture, each)
            boxes = boxes.clip(0, np.tile(picture.full, 2))
            inside = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
            yield Candidates(
                knuckles, mirror(boxes, picture.full[0]) if picture.photo.mirrored else boxes, scores
            ).where(inside)


def ready_model(folder: Path, plugins: Path | None = None, precision: hardware.Precision | None = None) -> Detector:
    """A saved model, made quicker for `predict` in one precision."""
    model = load_model(folder, plugins)
    if not is_plugin(model.settings.architecture):  # A lab's own may hook or read the layers that folding replaces.
        fold(model, model.detect, model.settings.size, precision or hardware.fastest_precision())
    return model


def predict(
    model: Detector,
    photos: Sequence[Photo],
    precision: hardware.Precision | None = None,
    on_unreadable: Unreadable | None = None,
) -> Iterator[Candidates]:
    """Yield each photo's candidates, with corners on the full-size unmirrored image.

    With `on_unreadable`, a photo that can't be read is given to it with the reason, and has no candidates.
    """
    predictor = _Predictor(hardware.place(model).eval(), precision or hardware.fastest_precision())
    read, count = (
        partial(read_pictures, settings=model.settings, on_unreadable=on_unreadable),
        hardware.batch_size(predictor.size),
    )
    for pictures in hardware.prefetch(read, (photos[start : start + count] for start in range(0, len(photos), count))):
        found = predictor([picture for picture in pictures if picture])
        yield from (next(found) if picture else NOTHING for picture in pictures)
