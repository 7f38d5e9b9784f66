"""Boxes as COCO and YOLO files, for labelling tools."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from knuckleflow.anatomy import Array
from knuckleflow.formats.sheets import namesake
from knuckleflow.formats.yolo import is_labels


def write_coco(
    folder: Path, classes: Sequence[str], images: Sequence[str], sizes: Array, boxes: Array, scores: Array
) -> None:
    """Write `coco.json` from boxes (image, class, 4), where NaN is none."""
    image, kind = np.nonzero(np.isfinite(boxes[..., 0]))
    rows = zip(image.tolist(), kind.tolist(), boxes[image, kind].tolist(), scores[image, kind].tolist(), strict=True)
    coco = {
        "info": {"description": "Model-labelled boxes from knuckleflow"},
        "images": [
            {"id": number, "file_name": name, "width": width, "height": height}
            for number, (name, (width, height)) in enumerate(zip(images, sizes.tolist(), strict=True), start=1)
        ],
        "categories": [{"id": number, "name": name} for number, name in enumerate(classes, start=1)],
        "annotations": [
            {"id": number, "image_id": owner + 1, "category_id": own + 1, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            | {"area": (x2 - x1) * (y2 - y1), "iscrowd": 0, "segmentation": [], "score": score}
            for number, (owner, own, (x1, y1, x2, y2), score) in enumerate(rows, start=1)
        ],
    }
    (folder / "coco.json").write_text(json.dumps(coco))


def write_yolo(
    folder: Path, classes: Sequence[str], images: Sequence[str], sizes: Array, boxes: Array, _scores: Array
) -> None:
    """Write `labels/`, with `classes.txt`. A file keeps its image's suffix only if its name would be taken."""
    stems, labels = Counter(namesake(name).casefold() for name in images), folder / "labels"
    labels.mkdir()
    (labels / "classes.txt").write_text("".join(f"{name}\n" for name in classes))
    fractions = np.concatenate([boxes[..., :2] + boxes[..., 2:], 2 * (boxes[..., 2:] - boxes[..., :2])], axis=-1)
    for name, own in zip(images, fractions / (2 * np.tile(sizes, 2)[:, None]), strict=True):
        free = stems[(stem := namesake(name)).casefold()] == 1 and is_labels(f"{stem}.txt")
        (path := labels / f"{stem if free else name}.txt").parent.mkdir(parents=True, exist_ok=True)
        rows = ((kind, row) for kind, row in enumerate(own.tolist()) if np.isfinite(row[0]))
        path.write_text("".join("{} {:.10f} {:.10f} {:.10f} {:.10f}\n".format(kind, *row) for kind, row in rows))


WRITERS = {"coco": write_coco, "yolo": write_yolo}
