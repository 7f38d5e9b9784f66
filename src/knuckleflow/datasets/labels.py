"""Turning one image's labelled boxes, from any format, into a hand."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from knuckleflow.anatomy import FINGERS, JOINTS, KNUCKLES, Array, derive_fingers, parse_class
from knuckleflow.datasets.record import Record
from knuckleflow.errors import InputError

Label = tuple[str, Sequence[float]]  # a class name and corners in pixels


def attach_labels(record: Record, source: str, read: Callable[[Record], Sequence[Label]]) -> list[str]:
    """Give a record its boxes, or the fault in its labels. Returns the class of each label that was read."""
    labels: Sequence[Label] = []
    try:
        if record.boxes is not None or record.label_problem:
            raise InputError("the image is labelled twice")
        labels = read(record)
        record.boxes = _to_hand(labels, record)
    except (InputError, OSError, UnicodeError) as error:
        record.boxes, record.label_problem = None, f"{source}: {error}"
    return [name for name, _ in labels]


def ignored_classes(classes: Iterable[str], source: Path) -> list[str]:
    """A note on the boxes whose class is no knuckle, so that a misspelt one doesn't go unseen."""
    ignored = [f"'{name}' ({count})" for name, count in Counter(classes).items() if not parse_class(name)]
    return (
        [f"{source.name} has boxes of other classes, which are ignored: {', '.join(ignored[:10])}"] if ignored else []
    )


def _to_hand(labels: Sequence[Label], record: Record) -> Array:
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
