"""Two visibly different sets of drawn hands, written as a lab would have them."""

import csv
import json
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from knuckleflow.anatomy import JOINTS, KNUCKLES, Array
from knuckleflow.demo.hands import Hand, draw_hand

_DARKEST, _LIGHTEST = np.array([120, 78, 58]), np.array([238, 196, 170])


def _plate(rng: np.random.Generator) -> Array:
    glow = rng.uniform(215, 250, (2, 2, 1)) * [0.93, 0.97, 1.0]
    return cv2.resize(glow, (400, 360))


def _clutter(rng: np.random.Generator) -> Array:
    scene = cv2.resize(
        rng.uniform(30, 225, 3) + rng.normal(0, 25, (5, 5, 3)), (384, 384), interpolation=cv2.INTER_CUBIC
    )
    for _ in range(5):
        start, end = rng.integers(0, 384, (2, 2)).tolist()
        cv2.line(scene, start, end, rng.uniform(0, 255, 3).tolist(), int(rng.integers(2, 24)))
    return scene


def _write_yolo(folder: Path, hands: dict[str, Array], size: tuple[int, int]) -> None:
    """Labels that give only the joint, in no particular order, so that the fingers have to be derived."""
    (folder / "labels").mkdir()
    (folder / "labels" / "classes.txt").write_text("\n".join(JOINTS) + "\n")
    for image, boxes in hands.items():
        fractions = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]]) / np.tile(size, 2)
        rows = np.column_stack([np.arange(len(KNUCKLES)) % len(JOINTS), fractions])
        np.savetxt(folder / "labels" / f"{Path(image).stem}.txt", sorted(rows.tolist()), fmt="%d %.6f %.6f %.6f %.6f")


def _write_coco(folder: Path, hands: dict[str, Array], size: tuple[int, int]) -> None:
    annotations = [
        {"image_id": image, "category_id": knuckle, "bbox": np.round([*box[:2], *(box[2:] - box[:2])], 2).tolist()}
        for image, boxes in enumerate(hands.values(), start=1)
        for knuckle, box in enumerate(boxes, start=1)
    ]
    coco = {
        "images": [
            {"id": i, "file_name": name, "width": size[0], "height": size[1]} for i, name in enumerate(hands, 1)
        ],
        "categories": [{"id": i, "name": "_".join(knuckle)} for i, knuckle in enumerate(KNUCKLES, 1)],
        "annotations": [{"id": i, **annotation} for i, annotation in enumerate(annotations, 1)],
    }
    (folder / "boxes.json").write_text(json.dumps(coco))


@dataclass(frozen=True)
class Style:
    """How a set's pictures are taken and labelled."""

    scene: Callable[[np.random.Generator], Array]
    degrees: float
    write_labels: Callable[[Path, dict[str, Array], tuple[int, int]], None]


SCANS = Style(_plate, 10, _write_yolo)
SNAPSHOTS = Style(_clutter, 35, _write_coco)


def write_dataset(folder: Path, style: Style, subjects: range, pictures: int, seed: int) -> None:
    """Write `images/`, `metadata.csv` and labels: some pictures of each subject's left and right hand."""
    (folder / "images").mkdir(parents=True)
    hands, rows = {}, [("image", "subject", "side")]
    for number in subjects:
        rng, subject = np.random.default_rng([seed, number]), f"{number:03d}"
        skin = _DARKEST + rng.uniform() * (_LIGHTEST - _DARKEST)
        own = {side: Hand.random(skin, rng) for side in ("left", "right")}
        for side, take in product(own, range(1, pictures + 1)):
            name, turn = f"{subject}_{side}_{take}.jpg", rng.uniform(-style.degrees, style.degrees)
            picture, hands[name] = draw_hand(own[side], side == "left", style.scene(rng), turn, rng)
            Image.fromarray(picture).save(folder / "images" / name, quality=92)
            rows.append((name, subject, side))
    style.write_labels(folder, hands, (picture.shape[1], picture.shape[0]))
    with (folder / "metadata.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
