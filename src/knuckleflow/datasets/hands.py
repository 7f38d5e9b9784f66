"""Turning one image's labelled rectangles, from any format, into a hand."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from knuckleflow.anatomy import FINGERS, JOINTS, KNUCKLES, Array, derive_fingers
from knuckleflow.boxes import iou
from knuckleflow.datasets.record import Record
from knuckleflow.errors import InputError

Class = tuple[int | None, int]  # finger, if it is named, and joint
Met = Counter[tuple[str, str]]  # how often something was met in labels, by its kind and name
_DOUBLED = 0.9  # Boxes of one class that overlap by more are one box.
_AGREED = 0.95  # If the inscribed box has this much of the enclosing one's area, the choice doesn't matter.


def upright_boxes(rectangles: Array, rotated: str | None) -> Array:
    """The boxes (n, 4) of rectangles (n, corner, 2). `inscribed` is the box of the ellipse inside a rectangle."""
    if not np.isfinite(rectangles).all():
        raise InputError("a box has a corner that is not a number")
    boxes = np.concatenate([rectangles.min(axis=1), rectangles.max(axis=1)], axis=1)
    edges = rectangles[:, 1:3] - rectangles[:, :2]
    if rotated == "enclosing" or not edges.prod(axis=2).any():
        return boxes
    middle, half = rectangles.mean(axis=1), np.hypot(edges[:, 0], edges[:, 1]) / 2
    if rotated == "inscribed":
        return np.concatenate([middle - half, middle + half], axis=1)
    if (4 * half.prod(axis=1) < _AGREED * (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)).any():
        raise InputError(
            "a rectangle is rotated, and boxes are upright; set the dataset's `rotated_boxes` to enclosing, "
            "or to inscribed to keep a round knuckle's size"
        )
    return boxes


def to_hand(classes: Sequence[Class], boxes: Array, record: Record, met: Met) -> Array:
    """The image's (12, 4) boxes, NaN where a knuckle has none. What is put right on the way is counted in `met`."""
    codes = np.array([joint + len(JOINTS) * (len(FINGERS) if finger is None else finger) for finger, joint in classes])
    empty = (boxes[:, 2:] <= boxes[:, :2]).any(axis=1)
    doubled = np.tril((codes[:, None] == codes) & (iou(boxes[:, None], boxes) > _DOUBLED), -1).any(axis=1)
    met["mended", "have no area, and are dropped"] += int(empty.sum())
    met["mended", "are doubled, and count once"] += int(doubled.sum())
    codes, boxes, size = codes[~(empty | doubled)], boxes[~(empty | doubled)], (record.width, record.height)
    try:
        if not len(boxes):
            raise InputError("no knuckle boxes")
        if ((boxes[:, 2:] <= 0) | (boxes[:, :2] >= size)).any():
            raise InputError(
                f"a box lies outside the {record.width}x{record.height} image; "
                "if a larger copy was labelled, set the dataset's `labelled_size`"
            )
        inside = boxes.clip(0, size * 2)
        cut = (abs(inside - boxes) > 0.01).any(axis=1)
        met["mended", "reach past the image's edge, and are cut there"] += int(cut.sum())
        return (
            _by_geometry(codes % len(JOINTS), inside, record) if codes.min() >= len(KNUCKLES) else _named(codes, inside)
        )
    except InputError as error:
        raise InputError(f"{error}" + " (a box with no area doesn't count)" * bool(empty.any())) from None


def _named(codes: Array, boxes: Array) -> Array:
    if codes.max() >= len(KNUCKLES):
        raise InputError(f"a {JOINTS[codes.max() % len(JOINTS)]} box names no finger, while other boxes do")
    if (counts := np.bincount(codes)).max() > 1:
        raise InputError(f"two {'_'.join(KNUCKLES[counts.argmax()])} boxes; expected one hand")
    hand = np.full((len(KNUCKLES), 4), np.nan)
    hand[codes] = boxes
    return hand


def _by_geometry(joints: Array, boxes: Array, record: Record) -> Array:
    counts = np.bincount(joints, minlength=len(JOINTS))
    if wrong := [f"{count} {joint}" for joint, count in zip(JOINTS, counts, strict=True) if count != len(FINGERS)]:
        raise InputError(f"{' and '.join(wrong)} boxes; expected {len(FINGERS)} of each")
    if record.side is None:
        raise InputError("deriving the fingers needs the hand's side; set the dataset's `side`, or a `side` column")
    return derive_fingers(np.stack([boxes[joints == joint] for joint in range(len(JOINTS))], axis=1), record.side)
