"""Choosing a hand's twelve boxes together, so that no two claim one knuckle and the fingers stay in order."""

from itertools import combinations, product

import numpy as np
import pyarrow as pa

from knuckleflow.anatomy import FINGERS, JOINTS, KNUCKLES, Array
from knuckleflow.boxes import best_per_knuckle, box_table, iou, ranked
from knuckleflow.hands.pose import Pose, fit_pose, points
from knuckleflow.study.settings import Decoding

DEPTH = 3  # candidates of each class that are weighed
_GAP = 0.08  # in hand lengths. Fingers that touch are about 0.2 apart.
_SAME = 0.5  # Boxes that overlap by more are on one knuckle.
_PAIRS = np.array(list(combinations(range(len(FINGERS)), 2))).T
_CHOICES = np.array(list(product(range(DEPTH + 1), repeat=len(FINGERS))))  # the last is to leave a knuckle out
_CHUNK = 2048
APART = 1.2  # in hand lengths from its middle: what lies further is no part of a hand


def _in_order(across: Array) -> Array:
    """Whether places across the hand (..., finger) run from index to little, with room between. NaN fits anywhere."""
    return np.asarray(~(across[..., _PAIRS[1]] - across[..., _PAIRS[0]] < _GAP).any(axis=-1))


def possible(hands: Array) -> Array:
    """Whether hands (n, 12, 4) have their fingers in order, and no two boxes on one knuckle."""
    places, (first, second) = points(hands), np.triu_indices(len(KNUCKLES), 1)
    across = fit_pose(places).upright(places).real.reshape(-1, len(FINGERS), len(JOINTS))
    shared = [(iou(hands[:, one], hands[:, other]) > _SAME) for one, other in zip(first, second, strict=True)]
    return np.asarray(_in_order(across.swapaxes(1, 2)).all(axis=1) & ~np.any(shared, axis=0))


def _best_on(pose: Pose, boxes: Array, scores: Array) -> Array:
    """The ranks (n, 12) with the highest sum of scores for one side, joint by joint from the surest."""
    count, everyone, fingers = len(boxes), np.arange(len(boxes))[:, None], np.arange(len(FINGERS))
    across = pose.upright(points(boxes).reshape(count, -1)).real.reshape(count, len(KNUCKLES), -1)
    ranks = np.full((count, len(KNUCKLES)), DEPTH)
    for joint in (JOINTS.index(name) for name in ("pip", "dip", "mcp")):
        own, taken = slice(joint, None, len(JOINTS)), boxes[everyone, np.arange(len(KNUCKLES)), ranks]
        claimed = (iou(boxes[:, own, :, None], taken[:, None, None]) > _SAME).any(axis=-1)
        totals = np.where(claimed, -np.inf, scores[:, own])[:, fingers, _CHOICES].sum(axis=-1)
        totals[~_in_order(across[:, own][:, fingers, _CHOICES])] = -np.inf
        for one, other in _PAIRS.T:
            shared = iou(boxes[:, own][:, one, :, None], boxes[:, own][:, other, None]) > _SAME
            totals[shared[:, _CHOICES[:, one], _CHOICES[:, other]]] = -np.inf
        ranks[:, own] = _CHOICES[totals.argmax(axis=1)]
    return ranks


def _choose(boxes: Array, scores: Array) -> Array:
    """The ranks (n, 12) of the best possible hand. The best boxes give its axis, and both sides are tried."""
    pose = fit_pose(points(boxes[:, :, 0]), scores[:, :, 0])
    far = abs(pose.upright(points(boxes).reshape(len(boxes), -1)).reshape(scores.shape)) > APART
    scores = np.where(far & (np.arange(scores.shape[2]) > 0), -np.inf, scores)  # A runner-up may be another hand's.
    fitted, other = (_best_on(Pose(pose.centre, pose.turn, left), boxes, scores) for left in (pose.left, ~pose.left))
    fitted_sum, other_sum = (np.take_along_axis(scores, ranks[..., None], 2).sum(axis=1) for ranks in (fitted, other))
    return np.where(other_sum > fitted_sum, other, fitted)


def decode(table: pa.Table, decoding: Decoding) -> pa.Table:
    """At most one box for each knuckle of each image: its best, or by `anatomy` its best in a possible hand."""
    if decoding == "plain":
        return best_per_knuckle(table)
    images = table["image"].combine_chunks().unique()
    boxes, scores = ranked(table, images, DEPTH)
    ranks, faulty = np.zeros(scores.shape[:2], int), np.flatnonzero(~possible(boxes[:, :, 0]))
    for start in range(0, len(faulty), _CHUNK):
        some, none = faulty[start : start + _CHUNK], [(0, 0), (0, 0), (0, 1)]
        ranks[some] = _choose(np.pad(boxes[some], [*none, (0, 0)], constant_values=np.nan), np.pad(scores[some], none))
    image, knuckle = np.nonzero(ranks < DEPTH)
    chosen = image, knuckle, ranks[image, knuckle]
    found = np.isfinite(boxes[chosen][:, 0])
    return box_table(images.take(image[found]), knuckle[found], boxes[chosen][found], scores[chosen][found])
