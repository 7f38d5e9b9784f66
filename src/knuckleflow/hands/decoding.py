"""Choosing a hand's twelve boxes together, so that no two claim one knuckle and the fingers stay in order."""

from collections.abc import Sequence
from itertools import combinations, product

import numpy as np
import pyarrow as pa

from knuckleflow.anatomy import FINGERS, JOINTS, KNUCKLES, Array
from knuckleflow.boxes import hands_table, iou, ranked
from knuckleflow.hands.pose import Pose, fit_pose, points
from knuckleflow.study.settings import Decoding

DEPTH = 3  # candidates of each class that are weighed
_GAP = 0.08  # in hand lengths. Fingers that touch are about 0.2 apart.
_SAME = 0.5  # Boxes that overlap by more are on one knuckle.
_PAIRS = np.array(list(combinations(range(len(FINGERS)), 2))).T
_CHOICES = np.array(list(product(range(DEPTH + 1), repeat=len(FINGERS))))  # the last is to leave a knuckle out
CHUNK = 2048  # hands whose arrays fit a processor's cache
APART = 1.2  # in hand lengths from its middle: what lies further is no part of a hand


def _in_order(across: Array) -> Array:
    """Whether places across the hand (..., finger) run from index to little, with room between. NaN fits anywhere."""
    return np.asarray(~(across[..., _PAIRS[1]] - across[..., _PAIRS[0]] < _GAP).any(axis=-1))


def possible(hands: Array) -> Array:
    """Whether hands (n, 12, 4) have their fingers in order, and no two boxes on one knuckle."""
    places, (first, second) = points(hands), np.triu_indices(len(KNUCKLES), 1)
    across = fit_pose(places).upright(places).real.reshape(-1, len(FINGERS), len(JOINTS))
    boxes = np.ascontiguousarray(hands.transpose(1, 2, 0)).swapaxes(1, 2)  # so that each corner's values are adjacent
    shared = [(iou(boxes[one], boxes[other]) > _SAME) for one, other in zip(first, second, strict=True)]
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


def choose(boxes: Array, scores: Array, decoding: Decoding) -> tuple[Array, Array]:
    """Of `ranked` candidates, hands (n, 12, 4) and their scores: the best, or by `anatomy` the best possible hand."""
    hands, sureness = boxes[:, :, 0].copy(), scores[:, :, 0].copy()
    for start in range(0, len(boxes) if decoding == "anatomy" else 0, CHUNK):
        if len(some := start + np.flatnonzero(~possible(hands[start : start + CHUNK]))):
            none = [(0, 0), (0, 0), (0, 1)]
            own, worth = np.pad(boxes[some], [*none, (0, 0)], constant_values=np.nan), np.pad(scores[some], none)
            chosen = np.arange(len(some))[:, None], np.arange(len(KNUCKLES)), _choose(own, worth)
            hands[some], sureness[some] = own[chosen], worth[chosen]
    return hands, sureness


def decoded(table: pa.Table, images: Sequence[str] | pa.Array, decoding: Decoding) -> tuple[Array, Array]:
    """What `choose` gives for some images, from a table of candidates."""
    return choose(*ranked(table, pa.array(images, pa.string()), DEPTH), decoding)


def decode(table: pa.Table, decoding: Decoding) -> pa.Table:
    """The same for all of a table's images, as a table with at most one box for each knuckle."""
    images = table["image"].unique()
    return hands_table(images, *decoded(table, images, decoding))
