"""The twelve knuckles, and how to tell fingers apart by geometry."""

import re
from functools import lru_cache
from itertools import permutations, product
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from knuckleflow.errors import InputError

Array = NDArray[Any]
Side = Literal["left", "right"]

FINGERS = ("index", "middle", "ring", "little")
JOINTS = ("mcp", "pip", "dip")
# A knuckle's class is its position here, so an array of 12 reshapes to (finger, joint).
KNUCKLES = tuple(product(FINGERS, JOINTS))
# The paper's words, in the order of its tables.
PAPER_WORDS = {"pip": "major", "dip": "minor", "mcp": "base"}

_ORDERS = np.array(list(permutations(range(len(FINGERS)))))
_SYNONYMS = {word: joint for joint, word in PAPER_WORDS.items()} | {"forefinger": "index", "pointer": "index"}
_SYNONYMS |= dict.fromkeys(("pinky", "pinkie", "small"), "little") | {f"{joint}j": joint for joint in JOINTS}
_SYNONYMS |= {"metacarpophalangeal": "mcp", "proximalinterphalangeal": "pip", "distalinterphalangeal": "dip"}
_WORD = "|".join(sorted({*FINGERS, *JOINTS, *_SYNONYMS, "thumb", "finger"}, key=len, reverse=True))


@lru_cache(maxsize=1024)
def parse_class(name: str) -> tuple[int | None, int] | None:
    """Read a class name such as `index_pip` or `pip` as (finger or None, joint). Other classes give None."""
    spaced = re.sub(r"[^a-z]+(?=interphalangeal)", "", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    known = (run for run in re.findall(r"[a-z]+", spaced) if not re.sub(_WORD, "", run))  # as in `indexpip`
    words = {_SYNONYMS.get(word, word) for run in known for word in re.findall(_WORD, run)}
    joints = [i for i, joint in enumerate(JOINTS) if joint in words]
    fingers = [i for i, finger in enumerate(FINGERS) if finger in words]
    if len(joints) != 1 or len(fingers) > 1 or "thumb" in words:
        return None
    return (fingers[0] if fingers else None), joints[0]


def centres(boxes: Array) -> Array:
    """Centres (..., 2) of boxes (..., 4)."""
    return np.asarray((boxes[..., :2] + boxes[..., 2:]) / 2)


def bones(hand: Array) -> Array:
    """The lines (n, 4) between the centres of boxes (12, 4): along each finger, and from base to base."""
    grid = centres(hand).reshape(len(FINGERS), len(JOINTS), 2)
    along, across = np.concatenate([grid[:, :-1], grid[:, 1:]], axis=2), np.hstack([grid[:-1, 0], grid[1:, 0]])
    lines = np.concatenate([along.reshape(-1, 4), across])
    return np.asarray(lines[np.isfinite(lines).all(axis=1)])


def hand_axis(points: Array) -> Array:
    """The vector (..., 2) from the mean MCP to the mean DIP of knuckle centres (..., finger, joint, 2)."""
    return np.asarray((points[..., 2, :] - points[..., 0, :]).mean(axis=-2))


def derive_fingers(boxes: Array, side: Side) -> Array:
    """Put boxes (4, joint, 4), in any order within each joint, into the order of `KNUCKLES`: (12, 4).

    Two readings must agree: the order of each joint's boxes across the hand, and the shortest links between joints.
    """
    points = centres(boxes)
    along = hand_axis(points)
    if np.linalg.norm(along) < np.mean(boxes[..., 2:] - boxes[..., :2]):
        raise InputError("the fingers can't be told apart: the mcp and dip boxes lie on top of each other")
    # With y down, a dorsal right hand that points down has its little finger on the left.
    towards_little = np.array([-along[1], along[0]]) * (1 if side == "right" else -1)
    order = np.argsort(points @ towards_little, axis=0)[..., None]
    points = np.take_along_axis(points, order, axis=0)
    for joint in range(len(JOINTS) - 1):
        lengths = np.square(points[_ORDERS, joint + 1] - points[:, joint]).sum(axis=(1, 2))
        if lengths.argmin() != 0:
            raise InputError(
                f"the fingers can't be told apart: they cross between the {JOINTS[joint]} and {JOINTS[joint + 1]} "
                "boxes; name the finger in each class"
            )
    return np.take_along_axis(boxes, order, axis=0).reshape(len(KNUCKLES), 4)
