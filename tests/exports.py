"""Writing one set of boxes as each labelling tool would. globox writes the formats that it knows."""

import csv
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from globox import Annotation, AnnotationSet, BoundingBox

from knuckleflow.anatomy import KNUCKLES
from knuckleflow.datasets.index import index_dataset
from knuckleflow.study.schema import Dataset

NAMES = ["_".join(knuckle) for knuckle in KNUCKLES]


def read(images, boxes=None, **settings):
    """Each image's row of the index, and the notes."""
    found = index_dataset(Dataset(images=images, boxes=boxes, **settings), images.parent / ".memory")
    return {row["image"]: row for row in found.images.to_pylist()}, found.notes


def labelled(rows, names=NAMES):
    """By image: its size, and its named boxes."""
    return {
        image: (
            (row["width"], row["height"]),
            list(zip(names, np.reshape(row["boxes"], (12, 4)).tolist(), strict=True)),
        )
        for image, row in rows.items()
        if row["boxes"]
    }


def _set(labels):
    return AnnotationSet(
        Annotation(image, size, [BoundingBox.create(label=name, coords=box) for name, box in boxes])
        for image, (size, boxes) in labels.items()
    )


def _classes(labels):
    return {name: number for number, name in enumerate(sorted(_set(labels)._labels()))}


def yolo(labels, folder):
    _set(labels).save_yolo_darknet(folder / "yolo", label_to_id=_classes(labels))
    (folder / "yolo/obj.names").write_text("\n".join(_classes(labels)))
    return folder / "yolo"


def coco(labels, folder):
    _set(labels).save_coco(folder / "coco.json", auto_ids=True)
    return folder / "coco.json"


def voc(labels, folder):
    _set(labels).save_pascal_voc(folder / "voc")
    return folder / "voc"


def cvat(labels, folder):
    _set(labels).save_cvat(folder / "cvat.xml")
    return folder / "cvat.xml"


def labelme(labels, folder):
    _set(labels).save_labelme(folder / "labelme")
    return folder / "labelme"


def label_studio(labels, folder):
    tasks = []
    for image, ((width, height), boxes) in labels.items():
        values = (
            {"x": 100 * x1 / width, "y": 100 * y1 / height, "rectanglelabels": [name]}
            | {"width": 100 * (x2 - x1) / width, "height": 100 * (y2 - y1) / height}
            for name, (x1, y1, x2, y2) in boxes
        )
        results = [{"original_width": width, "original_height": height, "value": value} for value in values]
        tasks.append({"data": {"image": f"/data/upload/3/0badf00d-{image}"}, "annotations": [{"result": results}]})
    (folder / "tasks.json").write_text(json.dumps(tasks))
    return folder / "tasks.json"


def corners_csv(labels, folder):
    with (folder / "corners.csv").open("w", newline="") as file:
        rows = [[image, *size, name, *box] for image, (size, boxes) in labels.items() for name, box in boxes]
        csv.writer(file).writerows([["filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax"], *rows])
    return folder / "corners.csv"


def extents_parquet(labels, folder):
    rows = [
        {"image": image, "label": name, "x": x1, "y": y1, "width": x2 - x1, "height": y2 - y1}
        for image, (_, boxes) in labels.items()
        for name, (x1, y1, x2, y2) in boxes
    ]
    pq.write_table(pa.Table.from_pylist(rows), folder / "extents.parquet")
    return folder / "extents.parquet"


SIZED = [coco, voc, cvat, labelme, label_studio, corners_csv]  # those that state the labelled size
WRITERS = [yolo, *SIZED, extents_parquet]
