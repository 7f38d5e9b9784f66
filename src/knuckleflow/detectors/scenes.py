"""Strong augmentation, for a detector that must find any hand and nothing else."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from knuckleflow.anatomy import FINGERS, JOINTS, KNUCKLES, Array, centres
from knuckleflow.boxes import move_boxes
from knuckleflow.detectors.cutouts import closing, outline, spreading, turn_fingers
from knuckleflow.detectors.inputs import CROP_SPAN, PADDING, recolour, upright_crop, warp
from knuckleflow.detectors.scenery import background, decoy, photograph
from knuckleflow.hands.pose import Pose, fit_pose, points

_EMPTY = 0.17  # the share of views with no hand
_CLOSE_UP = 0.58  # the share of the others that are as a second pass sees them
_GENTLE = 0.3  # the share of close-ups that are nearly as they were taken, from which exact boxes are learnt
_NO_KNUCKLES = np.full((len(KNUCKLES), 4), np.nan)


@dataclass
class Example:
    """A training image and its (12, 4) boxes. What is slow to derive from them is kept."""

    pixels: Array
    boxes: Array

    @cached_property
    def pose(self) -> Pose:
        return fit_pose(points(self.boxes))

    @cached_property
    def layers(self) -> Array | None:
        """RGBA, where the hand can be cut out."""
        opacity = outline(self.pixels, self.boxes)
        return None if opacity is None else np.dstack([self.pixels, opacity])

    @cached_property
    def posed(self) -> list[tuple[Array, Array]]:
        """The cut-out as it is, with its fingers nearly and wholly together, and spread in three ways."""
        assert self.layers is not None
        rng = np.random.default_rng(int(self.pixels.sum()))
        turns = [closing(self.boxes, share) for share in (0.6, 1.05)] + [spreading(self.boxes, rng) for _ in range(3)]
        return [(self.layers, self.boxes), *(turn_fingers(self.layers, self.boxes, angles) for angles in turns)]


def _turn(angle: float) -> Array:
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def _framing(
    boxes: Array, size: int, rotation: float, close_up: bool, rng: np.random.Generator, stretch: float = 0.28
) -> Array:
    """A random matrix onto the square: near the upright crop, or anywhere and at any size."""
    slant = _turn(rng.uniform(0, np.pi))
    linear = (
        slant * np.exp(rng.triangular(-stretch, 0, stretch) * np.array([1, -1])) @ slant.T * [rng.choice([-1, 1]), 1]
    )
    pose = fit_pose(points(move_boxes(boxes, np.column_stack([linear, [0, 0]]))))
    if not np.isfinite(pose.turn):  # One knuckle has no pose, and is taken as a quarter of a hand's length.
        pose = Pose(
            np.nansum(centres(boxes) @ linear.T @ [1, 1j]), np.nanmax(boxes[:, 2:] - boxes[:, :2]) * (4 + 0j), np.False_
        )
    if close_up:
        shift, change, wrong = (
            rng.normal(0, 0.07, 2),
            np.exp(rng.normal(0, 0.1) + 1j * rng.normal(0, 0.13)),
            rng.random() < 0.08,
        )
        seen = Pose(pose.centre + abs(pose.turn) * (shift @ [1, 1j]), pose.turn * change, pose.left ^ wrong)
    else:
        span = np.exp(rng.triangular(np.log(1.5), np.log(3.2), np.log(9)))  # of the square, in hand lengths
        turn = abs(pose.turn) * span / CROP_SPAN * np.exp(1j * np.radians(rng.uniform(-rotation, rotation)))
        seen = Pose(
            pose.centre + abs(pose.turn) * span * (rng.triangular(-0.45, 0, 0.45, 2) @ [1, 1j]), turn, np.False_
        )
    matrix = upright_crop(seen, size)
    return np.column_stack([matrix[:, :2] @ linear, matrix[:, 2]])


def _add_rings(picture: Array, boxes: Array, rng: np.random.Generator) -> None:
    joints = centres(boxes).reshape(len(FINGERS), len(JOINTS), 2)
    for base, middle in joints[(rng.random(len(FINGERS)) < 0.08) & np.isfinite(joints[:, :2]).all(axis=(1, 2)), :2]:
        place, bone = base + rng.uniform(0.45, 0.7) * (middle - base), middle - base
        ends = [(place + side * 0.2 * bone[::-1] * [1, -1]).astype(int).tolist() for side in (-1, 1)]
        metal = rng.uniform(0.3, 1) * np.array([255, rng.uniform(190, 255), rng.uniform(60, 255)])
        cv2.line(
            picture,
            ends[0],
            ends[1],
            metal.tolist(),
            max(1, round(rng.uniform(0.05, 0.2) * np.hypot(*bone))),
            cv2.LINE_AA,
        )


def _cut_off(picture: Array, boxes: Array, close_up: bool, rng: np.random.Generator) -> None:
    """End the photograph at a straight edge, as padding does, and forget the knuckles past it or the square's own."""
    size, middle = len(picture), centres(boxes)
    outside = ((middle < 0) | (middle > size)).any(axis=1)
    angle = rng.uniform(0, 2 * np.pi) if close_up else rng.integers(4) * np.pi / 2
    for direction in _turn(angle)[:, 0] * [[1], [-1]]:
        if rng.random() < (0.18 if close_up else 0.5):
            reach = size * rng.uniform(0 if close_up else 0.27, 0.5)
            edge, along = size / 2 + reach * direction, 2 * size * direction[::-1] * [1, -1]
            corners = [edge - along, edge + along, edge + along + size * direction, edge - along + size * direction]
            cv2.fillConvexPoly(picture, np.round(corners).astype(np.int32), PADDING)
            outside |= (middle - size / 2) @ direction > reach
    boxes[outside] = np.nan


def _degrade(picture: Array, rng: np.random.Generator) -> Array:
    picture = recolour(picture, rng)
    if rng.random() < 0.15:
        picture = cv2.convertScaleAbs(picture, alpha=rng.uniform(0.2, 0.6))
    if rng.random() < 0.06:
        picture = cv2.cvtColor(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    if rng.random() < 0.2:
        picture = cv2.GaussianBlur(picture, (0, 0), rng.uniform(0.3, 1.2) * len(picture) / 128)
    if rng.random() < 0.15:
        encoded = cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(15, 80))])[1]
        picture = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
    return picture


def _patch(example: Example, centre: complex, span: float, size: int, rng: np.random.Generator) -> Array:
    """A turned square of a photograph, about a place on the template and so many hand lengths wide."""
    pose = example.pose
    place = pose.centre + pose.turn * (-np.conj(centre) if pose.left else centre)
    turn = pose.turn * span / CROP_SPAN * np.exp(2j * np.pi * rng.random())
    return warp(example.pixels, upright_crop(Pose(place, turn, np.False_), size), (size, size), border=None)


def _empty(example: Example, size: int, rng: np.random.Generator) -> Array:
    """No knuckle is in it. An unlabelled part of a photograph may hold a hand, so only skin is taken from one."""
    if rng.random() < 0.5:
        return photograph(size, rng)
    picture = background(size, rng)
    if not np.isfinite(example.pose.turn) or (kind := rng.random()) < 0.15:
        return picture
    if kind < 0.75:
        return decoy(picture, _patch(example, 0.85j, 0.45, size // 2, rng), rng)
    # Scraps of a hand, each too small to hold a knuckle with its neighbours, have its texture but not its shape.
    for _ in range(rng.integers(5, 25)):
        side = int(rng.uniform(0.12, 0.3) * size)
        scrap, (x, y) = (
            _patch(example, complex(*rng.normal(0, 0.5, 2)), rng.uniform(0.3, 0.6), side, rng),
            rng.integers(size - side, size=2),
        )
        cv2.copyTo(
            scrap,
            cv2.circle(np.zeros((side, side), np.uint8), (side // 2,) * 2, side // 2, (1,), -1),
            picture[y : y + side, x : x + side],
        )
    return picture


def scene(
    example: Example, size: int, rotation: float, second_pass: bool, rng: np.random.Generator
) -> tuple[Array, Array]:
    """A random view and its (12, 4) boxes: mirrored or not, in any light and setting, and at times with no hand."""
    close_up = second_pass and rng.random() < _CLOSE_UP
    if rng.random() < _EMPTY:
        picture, boxes = _empty(example, size, rng), _NO_KNUCKLES.copy()
    elif close_up and rng.random() < _GENTLE:
        matrix = _framing(example.boxes, size, rotation, close_up, rng, stretch=0.05)
        picture, boxes = recolour(warp(example.pixels, matrix, (size, size)), rng), move_boxes(example.boxes, matrix)
        boxes[((centres(boxes) < 0) | (centres(boxes) > size)).any(axis=1)] = np.nan
        return picture, boxes
    elif rng.random() < 0.65 and example.layers is not None:
        layers, boxes = example.posed[rng.integers(len(example.posed))]
        matrix = _framing(boxes, size, rotation, close_up, rng)
        hand, boxes = warp(layers, matrix, (size, size), border=0), move_boxes(boxes, matrix)
        opacity, skin = hand[..., 3].astype(np.float32) / 255, np.ascontiguousarray(hand[..., :3])
        tone = np.linspace(0, 1, 256) ** np.exp(rng.uniform(-1, 0.6))
        picture = cv2.blendLinear(
            cv2.LUT(skin, (255 * tone).astype(np.uint8)), background(size, rng), opacity, 1 - opacity
        )
    else:
        matrix = _framing(example.boxes, size, rotation, close_up, rng)
        picture, boxes = warp(example.pixels, matrix, (size, size)), move_boxes(example.boxes, matrix)
    _add_rings(picture, boxes, rng)
    picture = _degrade(picture, rng)
    _cut_off(picture, boxes, close_up, rng)
    return picture, boxes
