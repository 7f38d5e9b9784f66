"""Another tool's hand landmarks, as boxes without area: OpenPose's `--write_json` folder, or COCO keypoints."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from knuckleflow.anatomy import FINGERS, JOINTS, Array, parse_class
from knuckleflow.boxes import SCHEMA, answers, box_table
from knuckleflow.datasets.frames import Frame
from knuckleflow.datasets.names import ImageNames, list_files
from knuckleflow.datasets.record import Record
from knuckleflow.errors import InputError
from knuckleflow.formats.coco import Annotations, Category, Image, read_coco
from knuckleflow.formats.sheets import read_json
from knuckleflow.hands.pose import fit_pose, points

_LANDMARKS = 21
# OpenPose and MediaPipe count alike: the wrist, four points of the thumb, then MCP, PIP, DIP and tip of each finger.
_STANDARD = [5 + 4 * finger + joint for finger in range(len(FINGERS)) for joint in range(len(JOINTS))]
_BOX_SIDES = (0.22, 0.25, 0.19)  # of the MCP, PIP and DIP, in lengths from MCP to DIP
_OPENPOSE_ENDING = "_keypoints.json"


def read_keypoints(path: Path, labels: Path | None, names: ImageNames) -> tuple[pa.Table, dict[str, str]]:
    """The knuckles of each image's most confident hand, and the fault of each image whose entry can't be read."""
    readers: list[tuple[str, Callable[[Record], list[Array]]]]
    if path.is_dir():
        files = list_files(path, [_OPENPOSE_ENDING], names.notes)
        readers = [(file[: -len(_OPENPOSE_ENDING)], partial(_openpose_hands, path / file)) for file in files]
    else:
        readers = [(entry[0].file_name, partial(_coco_hands, *entry)) for entry in read_coco(path, labels)]
    hands, faults = {}, {}
    for (_, read), record in zip(readers, names.match([name for name, _ in readers], path), strict=True):
        if record:
            try:
                hands[record.image] = read(record)
            except InputError as error:
                faults[record.image] = f"{path.name}: {error}"
                names.unread |= path.is_dir()
    if faults and not hands:
        raise InputError(next(iter(faults.values())))
    tables = [_points(image, found) for image, found in hands.items() if found]
    return pa.concat_tables([SCHEMA.empty_table(), *tables]), faults


def label_from_keypoints(table: pa.Table, records: Sequence[Record]) -> None:
    """Give each image that has all twelve keypoints square boxes about them, sized by the length of its hand."""
    hands = answers(table, [record.image for record in records])
    halves = abs(fit_pose(points(hands)).turn)[:, None] * np.tile(_BOX_SIDES, len(FINGERS)) / 2
    for record, boxes in zip(records, hands + halves[..., None] * [-1, -1, 1, 1], strict=True):
        if np.isfinite(boxes).all():
            record.boxes = boxes
        else:
            record.label_problem = "its keypoints lack a hand, or some of its knuckles"


def _coco_hands(image: Image, annotations: Annotations, record: Record) -> list[Array]:
    frame = Frame(record, image.size, "upright")
    hands = [_knuckles(each.keypoints, kind) * [1, 1, each.score or 1] for kind, each in annotations if each.keypoints]
    return [np.column_stack([frame.upright(hand[:, :2]), hand[:, 2]]) for hand in hands]


def _openpose_hands(path: Path, _record: Record) -> list[Array]:
    try:
        people = read_json(path)["people"]
        lists = [person.get(f"hand_{side}_keypoints_2d") for person in people for side in ("left", "right")]
        return [_knuckles(values) for values in lists if values]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path.name} is not OpenPose hand output: {error}") from error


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
