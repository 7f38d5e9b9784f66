"""The few boxes of each class that are kept of all that a detector gives."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from knuckleflow.anatomy import KNUCKLES, Array
from knuckleflow.boxes import iou, move_boxes
from knuckleflow.detectors.base import Detections, Detector

PER_KNUCKLE = 3
_SUPPRESSION_IOU = 0.5


class Candidates(NamedTuple):
    """One photo's classes (n,), corners (n, 4) on the full-size image, and scores (n,)."""

    knuckles: Array
    boxes: Array
    scores: Array

    def where(self, kept: Array | np.bool_) -> "Candidates":
        return Candidates(self.knuckles[kept], self.boxes[kept], self.scores[kept])

    def best(self) -> "Candidates":
        """The first of each class, which is its best if they go by falling score."""
        return self.where(np.unique(self.knuckles, return_index=True)[1])


NOTHING = Candidates(np.zeros(0, np.int64), np.zeros((0, 4)), np.zeros(0, np.float32))


def best_few(found: Sequence[Detections], ways_back: Array) -> list[Candidates]:
    """Suppress overlaps within each class, and keep its best, by falling score and mapped by matrices (n, 2, 3).

    The whole batch leaves the device at once.
    """
    boxes, knuckles, scores = (
        torch.cat([own for own in each if len(own)] or each[:1]).cpu().float().numpy()
        for each in zip(*found, strict=True)
    )
    if not (np.isfinite(boxes).all() and np.isfinite(scores).all()):
        raise ArithmeticError("the detector gave boxes or scores that are not numbers")
    boxes = boxes.reshape(-1, 4)
    images, knuckles = np.repeat(np.arange(len(found)), [len(each.scores) for each in found]), knuckles.astype(np.int64)
    groups, left, rounds = images * len(KNUCKLES) + knuckles, np.flatnonzero(scores >= Detector.least_score), []
    left = left[np.lexsort([-scores[left], groups[left]])]
    for _ in range(PER_KNUCKLE):
        leads = np.diff(groups[left], prepend=-1) != 0
        rounds.append(left[leads])
        left = left[~leads & (iou(boxes[left], boxes[rounds[-1][leads.cumsum() - 1]]) <= _SUPPRESSION_IOU)]
    kept = np.concatenate(rounds)
    kept = kept[np.lexsort([kept, -scores[kept], images[kept]])]
    ends = np.searchsorted(images[kept], np.arange(len(found) + 1)).tolist()
    knuckles, boxes, scores = knuckles[kept], move_boxes(boxes[kept], ways_back[images[kept]]), scores[kept]
    return [Candidates(knuckles[some], boxes[some], scores[some]) for some in map(slice, ends, ends[1:])]
