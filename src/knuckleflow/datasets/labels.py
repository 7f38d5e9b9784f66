"""Turning one image's labelled boxes, from any format, into a hand."""

from collections.abc import Sequence

import numpy as np

from knuckleflow.anatomy import FINGERS, JOINTS, KNUCKLES, Array, derive_fingers, parse_class
from knuckleflow.datasets.record import Record
from knuckleflow.errors import InputError

Label = tuple[str, Sequence[float]]  # a class name and corners in pixels


def to_hand(labels: Sequence[Label], record: Record) -> Array:
    """The image's (12, 4) boxes, NaN where a knuckle has none. Other classes are ignored, and a repeat counts once."""
    unique = dict.fromkeys((parse_class(name), tuple(box)) for name, box in labels)
    classes = [knuckle for knuckle, _ in unique if knuckle]
    if not classes:
        raise InputError("no knuckle boxes")
    boxes = np.array([box for knuckle, box in unique if knuckle], dtype=float)
    if not (np.isfinite(boxes).all() and (boxes[:, 2:] > boxes[:, :2]).all()):
        raise InputError("a box has no area")
    size = np.array([record.width, record.height])
    if ((boxes[:, 2:] <= 0) | (boxes[:, :2] >= size)).any():
        raise InputError(f"a box lies outside the {record.width}x{record.height} image")
    boxes = boxes.clip(0, np.tile(size, 2))
    if all(finger is None for finger, _ in classes):
        return _by_geometry(np.array([joint for _, joint in classes]), boxes, record)
    hand = np.full((len(FINGERS), len(JOINTS), 4), np.nan)
    for (finger, joint), box in zip(classes, boxes, strict=True):
        if finger is None:
            raise InputError(f"a {JOINTS[joint]} box names no finger, while other boxes do")
        if np.isfinite(hand[finger, joint, 0]):
            raise InputError(f"two {FINGERS[finger]}_{JOINTS[joint]} boxes; expected one hand")
        hand[finger, joint] = box
    return hand.reshape(len(KNUCKLES), 4)


def _by_geometry(joints: Array, boxes: Array, record: Record) -> Array:
    counts = np.bincount(joints, minlength=len(JOINTS))
    if wrong := [f"{count} {joint}" for joint, count in zip(JOINTS, counts, strict=True) if count != len(FINGERS)]:
        raise InputError(f"{' and '.join(wrong)} boxes; expected {len(FINGERS)} of each")
    if record.side is None:
        raise InputError("deriving the fingers needs the hand's side; set the dataset's `side`, or a `side` column")
    return derive_fingers(np.stack([boxes[joints == joint] for joint in range(len(JOINTS))], axis=1), record.side)
