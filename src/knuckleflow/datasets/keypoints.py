"""Another tool's hand landmarks, as boxes without area: OpenPose's `--write_json` folder, or COCO keypoints."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from knuckleflow.anatomy import FINGERS, JOINTS, Array, parse_class
from knuckleflow.boxes import SCHEMA, box_table
from knuckleflow.datasets.coco import Category, Coco, read_json
from knuckleflow.datasets.names import ImageNames, list_files
from knuckleflow.datasets.record import Record
from knuckleflow.errors import InputError

_LANDMARKS = 21
# OpenPose and MediaPipe count alike: the wrist, four points of the thumb, then MCP, PIP, DIP and tip of each finger.
_STANDARD = [5 + 4 * finger + joint for finger in range(len(FINGERS)) for joint in range(len(JOINTS))]
_OPENPOSE_ENDING = "_keypoints.json"


def read_keypoints(path: Path, records: Mapping[str, Record]) -> tuple[pa.Table, dict[str, str]]:
    """The knuckles of each image's most confident hand, and the fault of each image whose entry can't be read."""
    names = ImageNames(records)
    hands: dict[str, list[Array]] = {}
    faults = {}
    if path.is_dir():
        for file in list_files(path, [_OPENPOSE_ENDING]):
            if image := names.find(file[: -len(_OPENPOSE_ENDING)]):
                try:
                    hands[image] = _openpose_hands(path / file)
                except InputError as error:
                    faults[image] = str(error)
    else:
        for entry, annotations in Coco.read(path).by_image(path):
            if image := names.find(entry.file_name):
                try:
                    scale = np.append(entry.scale_to(records[image]), 1)
                    hands[image] = [
                        _knuckles(each.keypoints, kind) * scale * [1, 1, each.score or 1]
                        for kind, each in annotations
                        if each.keypoints
                    ]
                except InputError as error:
                    faults[image] = f"{path.name}: {error}"
    if faults and not hands:
        raise InputError(next(iter(faults.values())))
    tables = [_points(image, found) for image, found in hands.items() if found]
    return pa.concat_tables([SCHEMA.empty_table(), *tables]), faults


def _openpose_hands(path: Path) -> list[Array]:
    try:
        people = read_json(path)["people"]
        lists = [person.get(f"hand_{side}_keypoints_2d") for person in people for side in ("left", "right")]
        hands = [_knuckles(values) for values in lists if values]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path.name} is not OpenPose hand output: {error}") from error
    if any(0 < hand[:, :2].max() <= 1 for hand in hands):
        raise InputError(f"{path.name} holds fractions, not pixels; run OpenPose with --keypoint_scale 0")
    return hands


def _knuckles(values: list[float], category: Category | None = None) -> Array:
    """Pick (12, 3) of x, y and confidence out of a flat list: by name where all twelve are named, else by position."""
    names = category.keypoints if category else []
    named = {parse_class(name): position for position, name in enumerate(names)}
    positions = [named.get((finger, joint), -1) for finger in range(len(FINGERS)) for joint in range(len(JOINTS))]
    positions, count = (positions, len(names)) if min(positions) >= 0 else (_STANDARD, _LANDMARKS)
    if len(values) != 3 * count:
        raise InputError(f"{len(values)} numbers for a hand; expected 3 for each of {count} keypoints")
    return np.array(values, dtype=float).reshape(-1, 3)[positions]


def _points(image: str, hands: Iterable[Array]) -> pa.Table:
    hand = max(hands, key=lambda points: points[:, 2].sum())
    found = np.flatnonzero(hand[:, 2] > 0)
    return box_table([image] * len(found), found, np.tile(hand[found, :2], 2), hand[found, 2].clip(max=1))
