"""Cutting a labelled hand out of its photograph, and moving its fingers."""

import cv2
import numpy as np

from knuckleflow.anatomy import FINGERS, JOINTS, Array, centres
from knuckleflow.boxes import move_boxes
from knuckleflow.detectors.inputs import warp
from knuckleflow.hands.pose import fit_pose, points

_WORKING = 160  # the longest side at which the outline is found
_TIP = 0.85  # how far a finger goes on past its DIP, in lengths of its middle bone
_WIDEST = np.radians([42, 28, 42])  # from the index finger to the middle one, and so on


def _bones(boxes: Array, beyond: float) -> Array:
    """Each finger's line (4, 4, 2) from its MCP to some way past its DIP."""
    joints = centres(boxes).reshape(len(FINGERS), len(JOINTS), 2)
    return np.concatenate([joints, joints[:, 2:] + beyond * (joints[:, 2:] - joints[:, 1:2])], axis=1)


def outline(pixels: Array, boxes: Array) -> Array | None:
    """A hand's opacity, by GrabCut from its twelve knuckles. None if some are missing, or if it is no hand's shape."""
    if not np.isfinite(boxes).all():
        return None
    scale = _WORKING / max(pixels.shape[:2])
    small = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    pose = fit_pose(points(boxes * scale))
    rows, columns = np.indices(small.shape[:2])
    upright, length = pose.upright((columns + 1j * rows).ravel()).reshape(rows.shape), float(abs(pose.turn))
    # The thumb and the wrist are on these sides, and the fingers are drawn in.
    marks = np.where(
        (upright.imag > -0.3) & (upright.real < 0.9) & (upright.real > -2), cv2.GC_PR_BGD, cv2.GC_BGD
    ).astype(np.uint8)
    for beyond, width, mark in ((1.5, 0.55, cv2.GC_PR_BGD), (0.6, 0.16, cv2.GC_PR_FGD), (0, 0.04, cv2.GC_FGD)):
        cv2.polylines(
            marks, list(_bones(boxes * scale, beyond).astype(np.int32)), False, (mark,), max(1, round(width * length))
        )
    marks[abs(upright - 0.75j) < 0.33] = cv2.GC_FGD  # the back of the hand
    if (marks == cv2.GC_BGD).sum() < 50 or (marks == cv2.GC_FGD).sum() < 50:
        return None
    cv2.setRNGSeed(0)
    cv2.grabCut(small, marks, (0, 0, 0, 0), np.zeros((1, 65)), np.zeros((1, 65)), 2, cv2.GC_INIT_WITH_MASK)
    _, parts = cv2.connectedComponents(marks % 2)
    hand = np.isin(parts, parts[marks == cv2.GC_FGD])
    if not 0.5 < hand[upright.imag < 0.45].sum() / length**2 < 2.1:  # the area of four fingers, and some of the thumb
        return None
    return cv2.resize(cv2.GaussianBlur(255 * hand.astype(np.uint8), (3, 3), 0.6), pixels.shape[1::-1])


def _directions(boxes: Array) -> Array:
    joints = points(boxes).reshape(len(FINGERS), len(JOINTS))
    return np.asarray(np.exp(1j * np.angle(joints[:, 2] - joints[:, 0])))


def closing(boxes: Array, share: float) -> Array:
    """The angles (4,) that take the fingers a share of the way to lying side by side."""
    directions = _directions(boxes)
    return np.asarray(np.angle(directions[1:3].sum() / directions) * share)


def spreading(boxes: Array, rng: np.random.Generator) -> Array:
    """The angles (4,) that open each gap between fingers at random, up to as wide as it can be."""
    directions, outwards = _directions(boxes), -1 if fit_pose(points(boxes)).left else 1
    gaps = outwards * np.angle(directions[1:] / directions[:-1])
    angles = outwards * np.cumsum([0, *(rng.uniform(0, _WIDEST) - gaps).clip(min=0)])
    return np.asarray(angles - np.median(angles).clip(-0.3, 0.3))  # Any further, the index would cover the thumb.


def turn_fingers(layers: Array, boxes: Array, angles: Array) -> tuple[Array, Array]:
    """Turn the fingers of an RGBA hand clockwise about their MCPs."""
    bones = np.asarray(_bones(boxes, _TIP) @ [1, 1j])
    bases, directions = bones[:, 0], _directions(boxes)
    rows, columns = np.indices(layers.shape[:2], dtype=np.float32)
    own = (np.asarray(columns + 1j * rows) + (0.5 + 0.5j) - bases[:, None, None]) / directions[
        :, None, None
    ]  # along, across
    lengths = abs(bones[:, 3] - bases)[:, None, None]
    nearest = abs(own.imag).argmin(axis=0)
    moved, boxes, fingers = layers.copy(), boxes.copy(), []
    for finger, (base, angle) in enumerate(zip(bases, angles, strict=True)):
        region = (
            (nearest == finger)
            & (abs(own[finger].imag) < 0.2 * lengths.max())
            & (own[finger].real < 1.3 * lengths[finger])
        )
        moved[..., 3][region & (own[finger].real > 0.2 * lengths[finger])] = 0
        part = layers.copy()
        part[..., 3] *= region & (own[finger].real > 0.05 * lengths[finger])
        matrix = cv2.getRotationMatrix2D((base.real, base.imag), -np.degrees(angle), 1)
        fingers.append(warp(part, matrix, layers.shape[1::-1], border=0))
        rows_of = slice(finger * len(JOINTS), (finger + 1) * len(JOINTS))
        boxes[rows_of] = move_boxes(boxes[rows_of], matrix)
    for part in fingers:
        cv2.copyTo(part, (part[..., 3] > moved[..., 3] // 2).view(np.uint8) & (part[..., 3] > 0), moved)
    return moved, boxes
