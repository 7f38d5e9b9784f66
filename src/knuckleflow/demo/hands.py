"""Drawing the back of a hand, with exact knuckle boxes.

A hand is drawn as a right hand that points down, in units of its palm's width, with the middle MCP near the origin.
"""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from knuckleflow.anatomy import FINGERS, JOINTS, Array
from knuckleflow.boxes import mirror

_CANVAS, _UNIT = 640, 200  # the sheet that a hand is drawn on, and the pixels of a palm's width there
_ORIGIN = np.array([290.0, 340.0])
_BASES = np.array([[0.36, -0.02], [0.11, 0.03], [-0.13, 0.0], [-0.36, -0.09]])  # the MCPs, index to little
_LENGTHS = np.array([0.98, 1.08, 1.0, 0.8])
_SPLAY = np.array([0.17, 0.03, -0.11, -0.3])  # radians from straight down, when spread
_ALONG = np.array([0.0, 0.45, 0.73, 1.0])  # MCP, PIP, DIP and tip, as shares of a finger's length
_RADII = np.array([0.125, 0.125, 0.1])  # of each joint's knuckle
_CREASES = 6


@dataclass(frozen=True)
class Hand:
    """What stays the same from one picture of a hand to the next."""

    skin: Array  # RGB
    lengths: Array
    girth: float
    creases: Array  # (finger, joint, crease, 5): place along the finger, centre across it, half length, bend, tilt

    @classmethod
    def random(cls, skin: Array, rng: np.random.Generator) -> Self:
        """A hand with creases of its own."""
        shape = (len(FINGERS), len(JOINTS), _CREASES, 5)
        creases = rng.uniform([-0.8, -0.3, 0.25, -0.35, -0.3], [0.8, 0.3, 0.7, 0.35, 0.3], shape)
        return cls(skin, _LENGTHS * rng.uniform(0.93, 1.07, len(FINGERS)), rng.uniform(0.2, 0.235), creases)


def _pixels(points: Array) -> Array:
    return np.asarray(np.round(points * _UNIT + _ORIGIN), dtype=np.int32)


def _stroke(sheet: Array, points: Array, width: float, value: int) -> None:
    cv2.polylines(sheet, [_pixels(points)], False, (value,), max(1, round(width * _UNIT)), cv2.LINE_AA)


def _sheet(hand: Hand, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """Pose and draw a hand: its colours, its opacity, and the centres (12, 2) of its knuckles, in pixels."""
    angles = _SPLAY * rng.uniform(0.25, 1.3) + rng.normal(0, 0.025, len(FINGERS))
    along = np.column_stack([np.sin(angles), np.cos(angles)])
    points = _BASES[:, None] + along[:, None] * hand.lengths[:, None, None] * _ALONG[:, None]
    thumb = np.array([[0.25, -0.85], [0.62, -0.5], [rng.uniform(0.7, 1.0), -0.08]])

    outline, marks = np.zeros((_CANVAS, _CANVAS), np.uint8), np.full((_CANVAS, _CANVAS), 128, np.uint8)
    palm = np.array([[-0.45, -0.1], *_BASES[::-1], [0.46, -0.05], [0.55, -0.55], [0.32, -1.0], [-0.33, -1.0]])
    cv2.fillPoly(outline, [_pixels(palm)], (255,), cv2.LINE_AA)
    _stroke(outline, np.array([[0.0, -0.8], [0.0, -1.3]]), 0.7, 255)
    _stroke(outline, thumb, 1.15 * hand.girth, 255)
    for finger, (line, direction) in enumerate(zip(points, along, strict=True)):
        across = np.array([direction[1], -direction[0]])
        _stroke(outline, line[:2], hand.girth, 255)
        _stroke(outline, line[1:], 0.86 * hand.girth, 255)
        _stroke(marks, line[3] - direction * [[0.07], [0.0]], 0.55 * hand.girth, 160)  # the nail
        for centre, radius, creases in zip(line, _RADII, hand.creases[finger], strict=False):
            _stroke(marks, np.array([centre, centre]), 1.5 * radius, 119)
            for place, middle, half, bend, tilt in creases:
                t = np.linspace(-1, 1, 9)[:, None]
                curve = (middle + half * t) * across + (place + half * (bend * t**2 + tilt * t)) * direction
                _stroke(marks, centre + 0.8 * radius * curve, 0.005, 60)
    opacity = outline.astype(np.float32) / 255
    roundness = 0.45 + 0.6 * cv2.GaussianBlur(opacity, (0, 0), 7)
    light = roundness * cv2.GaussianBlur(marks, (0, 0), 0.8) / 128
    return light[..., None] * hand.skin.astype(np.float32), opacity, points[:, :3].reshape(-1, 2) * _UNIT + _ORIGIN


def draw_hand(hand: Hand, left: bool, scene: Array, degrees: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """Put a hand into a float RGB scene, turned by `degrees` from pointing down. Gives pixels and (12, 4) boxes."""
    colours, opacity, knuckles = _sheet(hand, rng)
    height, width = scene.shape[:2]
    scale = rng.uniform(0.33, 0.41) * height / _UNIT
    matrix = cv2.getRotationMatrix2D((float(_ORIGIN[0]), float(_ORIGIN[1] + 0.15 * _UNIT)), degrees, scale)
    matrix[:, 2] += np.array([width, height]) * rng.uniform(0.45, 0.55, 2) - _ORIGIN - [0, 0.15 * _UNIT]
    colours, opacity = (cv2.warpAffine(layer, matrix, (width, height)) for layer in (colours, opacity))
    shadow = 1 - 0.3 * cv2.GaussianBlur(opacity, (0, 0), 6)[..., None]
    picture = scene * shadow * (1 - opacity[..., None]) + colours * opacity[..., None]
    picture = picture * rng.uniform(0.9, 1.1) + rng.normal(0, 2, picture.shape)
    centres = knuckles @ matrix[:, :2].T + matrix[:, 2] + 0.5  # OpenCV counts from pixel centres
    radii = np.tile(_RADII, len(FINGERS))[:, None] * _UNIT * scale
    boxes = np.hstack([centres - radii, centres + radii])
    picture = picture.clip(0, 255).astype(np.uint8)
    return (picture[:, ::-1], mirror(boxes, width)) if left else (picture, boxes)
