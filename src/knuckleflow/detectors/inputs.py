"""The one input pipeline: a photograph becomes a square of pixels, plain for inference or augmented for training."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from knuckleflow.anatomy import FINGERS, JOINTS, Array, centres, hand_axis
from knuckleflow.boxes import move_boxes
from knuckleflow.hands.pose import Pose

PADDING = (114, 114, 114)
CROP_SPAN = 2.1  # the side of an upright crop, in lengths from MCP to DIP
# Hands count as posed alike when this share of them point within this many degrees of their mean direction.
_ALIKE_SHARE, _ALIKE_DEGREES = 0.95, 45.0
_POSED_ROTATION = 20.0


def sampling(shape: Sequence[int], matrix: Array) -> tuple[int, Array]:
    """How often an image is halved before `warp`, so that no pixel is skipped, and the matrix on its pixel centres."""
    (a, b, right), (c, d, down) = matrix.tolist()
    halvings = 0
    while abs(a * d - b * c) * 4**halvings < 0.25 and min(shape[:2]) > 2**halvings:
        halvings += 1
    shifted = np.array([[a, b, right + ((a + b) / 2 - 0.5)], [c, d, down + ((c + d) / 2 - 0.5)]])
    return halvings, shifted * [2**halvings, 2**halvings, 1]


def warp(pixels: Array, matrix: Array, size: Sequence[int], border: Any = PADDING) -> Array:
    """Map an image onto a (width, height) by an affine (2, 3) matrix on continuous coordinates.

    Past its edges is the colour `border`, or with None its mirror image.
    """
    halvings, shifted = sampling(pixels.shape, matrix)
    for _ in range(halvings):
        pixels = cv2.pyrDown(pixels)
    mode = cv2.BORDER_REFLECT if border is None else cv2.BORDER_CONSTANT
    return cv2.warpAffine(pixels, shifted, size, flags=cv2.INTER_LINEAR, borderMode=mode, borderValue=border or 0)


def upright_crop(pose: Pose, size: int) -> Array:
    """The matrix that puts a hand into the middle of the square as a right hand that points up."""
    step = complex(size / CROP_SPAN / pose.turn)
    linear = np.array([[step.real, -step.imag], [step.imag, step.real]]) * [[-1 if pose.left else 1], [1]]
    return np.column_stack([linear, size / 2 - linear @ [np.real(pose.centre), np.imag(pose.centre)]])


def letterbox(shape: Sequence[int], size: int) -> Array:
    """The matrix that fits a whole image into the middle of the square, keeping its shape."""
    extent = np.array(shape[1::-1])
    scale = size / extent.max()
    return np.column_stack([np.eye(2) * scale, (size - extent * scale) // 2])


def rotation_for(hands: Array) -> float:
    """The degrees to turn training hands (n, 12, 4) by, either way.

    Hands from a rig all point one way, and a short schedule is best spent on that pose. Others get the full circle.
    """
    axes = hand_axis(centres(hands).reshape(-1, len(FINGERS), len(JOINTS), 2))
    angles = np.arctan2(axes[:, 1], axes[:, 0])
    directions = np.exp(1j * angles[np.isfinite(angles)])
    if not len(directions):
        return 180.0
    spread = np.abs(np.angle(directions * directions.sum().conjugate(), deg=True))
    return _POSED_ROTATION if np.quantile(spread, _ALIKE_SHARE) < _ALIKE_DEGREES else 180.0


def augment(pixels: Array, boxes: Array, size: int, rotation: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """A random view of a hand and its (12, 4) boxes. Nothing is mirrored: that would change the hand's side."""
    angle = np.radians(rng.uniform(-rotation, rotation))
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    stretch = np.exp(rng.uniform(-0.12, 0.12) * np.array([1, -1]))
    linear = turn * stretch * np.exp(rng.uniform(-0.3, 0.3)) * size / max(pixels.shape[:2])
    target = size * (0.5 + rng.uniform(-0.15, 0.15, 2))
    matrix = np.column_stack([linear, target - linear @ np.nanmean(centres(boxes), axis=0)])
    moved = move_boxes(boxes, matrix)
    moved[((centres(moved) < 0) | (centres(moved) > size)).any(axis=1)] = np.nan
    return warp(recolour(pixels, rng), matrix, (size, size)), moved


def recolour(pixels: Array, rng: np.random.Generator) -> Array:
    """Vary saturation, then exposure, white balance and gamma, as skin, lamps and cameras do."""
    saturation = rng.uniform(0.4, 1.4)
    pixels = cv2.transform(pixels, saturation * np.eye(3) + (1 - saturation) / 3)
    levels = np.linspace(0, 1, 256)[:, None] ** np.exp(rng.uniform(-0.6, 0.7))
    levels = levels * np.exp(rng.uniform(-0.4, 0.3) + rng.uniform(-0.15, 0.15, 3))
    return cv2.LUT(pixels, (255 * levels).clip(0, 255).astype(np.uint8)[:, None])
