"""Another tool's boxes, from Parquet or COCO results."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from knuckleflow.anatomy import JOINTS, parse_class
from knuckleflow.boxes import box_table, validated
from knuckleflow.datasets.coco import Coco
from knuckleflow.datasets.names import ImageNames
from knuckleflow.datasets.record import Record
from knuckleflow.errors import InputError


def read_predictions(path: Path, labels: Path | None = None, records: Mapping[str, Record] = {}) -> pa.Table:
    """Read one detector's boxes. `labels` explains a bare COCO results list, and `records` give image sizes."""
    return validated(
        _from_coco(path, labels, records) if path.suffix.lower() == ".json" else _from_parquet(path), str(path)
    )


def _from_parquet(path: Path) -> pa.Table:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    try:
        table = pq.read_table(path)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"can't read {path} as Parquet (COCO results must end in .json): {error}") from error
    for column in ("detector", "dataset", "train", "handedness"):
        if column in table.column_names and len(values := table[column].unique()) > 1:
            raise InputError(
                f"{path} mixes several values of `{column}` ({values[0]}, {values[1]}); keep the rows of one"
            )
    return table


def _from_coco(path: Path, labels: Path | None, records: Mapping[str, Record]) -> pa.Table:
    names, rows = ImageNames(records), []
    for image, annotations in Coco.read(path, labels).by_image(path):
        try:
            name = names.find(image.file_name)
            scale = np.tile(image.scale_to(records[name]), 2) if name else 1
            for category, annotation in annotations:
                if knuckle := parse_class(category.name):
                    finger, joint = knuckle
                    if finger is None:
                        raise InputError(f"the class '{category.name}' names no finger; use names such as index_pip")
                    rows.append(
                        (image.file_name, finger * len(JOINTS) + joint, annotation.corners() * scale, annotation.score)
                    )
        except InputError as error:
            raise InputError(f"{path}: {image.file_name}: {error}") from error
    images, knuckles, corners, scores = zip(*rows, strict=True) if rows else ((),) * 4
    return box_table(images, np.array(knuckles), np.array(corners), np.array(scores, dtype=float))


def keyed_by_hash(table: pa.Table, records: Mapping[str, Record], source: Path) -> pa.Table:
    """Replace image names by the images' hashes, dropping rows of images that aren't among the records."""
    names, spellings = ImageNames(records), table["image"].unique()
    found = [names.find(spelling) for spelling in spellings.to_pylist()]
    if not any(found):
        raise InputError(f"{source} has no knuckles for any image of the dataset, such as {next(iter(records))}")
    hashes = pa.array([records[name].sha256 if name else None for name in found], pa.string())
    return table.set_column(0, "image", hashes.take(pc.index_in(table["image"], spellings))).drop_null()
