"""Fitting a typical hand to knuckle centres. Points are complex numbers x + iy, with y down."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from knuckleflow.anatomy import FINGERS, JOINTS, Array, centres

# A dorsal right hand that points up, with its fingers apart, in the order of `KNUCKLES`. MCP to DIP is about 1.
_ACROSS = [-0.42, -0.54, -0.61, -0.12, -0.14, -0.15, 0.15, 0.23, 0.28, 0.39, 0.58, 0.70]
_ALONG = [0.03, 0.66, 1.02, 0.06, 0.76, 1.18, 0.0, 0.66, 1.06, -0.12, 0.38, 0.68]
_RIGHT = np.array(_ACROSS) - 1j * np.array(_ALONG)
TEMPLATES = np.array([_RIGHT - _RIGHT.mean(), -(_RIGHT - _RIGHT.mean()).conj()])  # right, then left
_AGREEMENT = 0.3  # in hand lengths: how near its place in a pose a knuckle must be to support it


def points(boxes: Array) -> Array:
    """The centres of boxes (..., 4)."""
    middle = centres(boxes)
    return np.asarray(middle[..., 0] + 1j * middle[..., 1])


@dataclass(frozen=True)
class Pose:
    """Where hands are: each knuckle is near `centre + turn * template`. Each field is a NumPy scalar or array."""

    centre: Any
    turn: Any  # Its size is the hand's length in pixels, and its angle that from pointing up.
    left: Any

    def places(self) -> Array:
        """Where a typical hand in this pose has its knuckles (..., 12)."""
        return np.asarray(self.centre[..., None] + self.turn[..., None] * TEMPLATES[self.left.astype(int)])

    def upright(self, places: Array) -> Array:
        """Points (..., n) on the right-handed template's axes."""
        with np.errstate(invalid="ignore"):  # A hand without a pose gives NaN.
            own = (places - self.centre[..., None]) / self.turn[..., None]
        return np.asarray(np.where(self.left[..., None], -own.conj(), own))


def fit_pose(knuckles: Array, weights: Array | float = 1.0) -> Pose:
    """The least-squares pose of knuckles (..., 12), where NaN is a missing one. It is NaN with fewer than two.

    The side is that of the template that fits better.
    """
    weights = (np.isfinite(knuckles) * weights)[..., None, :]  # (..., side, knuckle)
    knuckles = np.nan_to_num(knuckles)[..., None, :]
    with np.errstate(invalid="ignore", divide="ignore"):
        weights = weights / weights.sum(axis=-1, keepdims=True)
        middle, typical = ((weights * each).sum(axis=-1, keepdims=True) for each in (knuckles, TEMPLATES))
        spread = (weights * abs(TEMPLATES - typical) ** 2).sum(axis=-1)
        turns = (weights * (knuckles - middle) * (TEMPLATES - typical).conj()).sum(axis=-1) / spread
    left = abs(turns[..., 1]) > abs(turns[..., 0])
    centre, turn = (
        np.where(left, each[..., 1], each[..., 0]) for each in (middle[..., 0] - turns * typical[..., 0], turns)
    )
    return Pose(centre, np.where(abs(turn) > 0, turn, np.nan), left)


def sides(hands: Array) -> Array:
    """`left` or `right` for hands (n, 12, 4) seen from the back, or None without two joints of each of two fingers."""
    known = np.isfinite(hands[..., 0]).reshape(-1, len(FINGERS), len(JOINTS))
    enough = (known.sum(axis=2) >= 2).sum(axis=1) >= 2
    return np.where(enough, np.where(fit_pose(points(hands)).left, "left", "right"), None)  # type: ignore[call-overload, no-any-return]


def find_hands(knuckles: Array, boxes: Array, scores: Array, least: float) -> list[Pose]:
    """Group one image's candidates into up to two hands, the best first. Each needs `least` in the sum of its scores.

    Every pair of candidates proposes a pose for each side, and the pose that most others agree with wins.
    """
    found: list[Pose] = []
    places = points(boxes)
    while len(found) < 2 and scores.sum() >= least:
        first, second = np.nonzero(np.triu(knuckles[:, None] != knuckles))
        if not len(first):
            break
        typical = TEMPLATES[:, knuckles]  # (side, candidate)
        turns = ((places[first] - places[second]) / (typical[:, first] - typical[:, second]))[..., None]
        expected = places[first, None] + turns * (typical[:, None] - typical[:, first, None])  # (side, pair, candidate)
        support = (
            scores * (1 - abs(places - expected) ** 2 / (_AGREEMENT * abs(turns) + 1e-9) ** 2).clip(min=0)
        ).reshape(-1, len(scores))
        agreeing = support[support.sum(axis=1).argmax()]
        hand, weights = np.full(len(TEMPLATES[0]), np.nan, complex), np.zeros(len(TEMPLATES[0]))
        for candidate in np.argsort(agreeing)[np.count_nonzero(agreeing == 0) :]:  # The best of a class comes last.
            hand[knuckles[candidate]], weights[knuckles[candidate]] = places[candidate], scores[candidate]
        if weights.sum() < least or not np.isfinite((pose := fit_pose(hand, weights)).turn):
            break
        found.append(pose)
        apart = abs(pose.upright(places)) > 1
        knuckles, places, scores = knuckles[apart], places[apart], scores[apart]
    return found
