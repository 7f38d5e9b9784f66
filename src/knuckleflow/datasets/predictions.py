"""Another tool's boxes, from Parquet or COCO results."""

from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from knuckleflow.anatomy import JOINTS, parse_class
from knuckleflow.boxes import FRACTIONS, box_table, corners_of, validated
from knuckleflow.datasets.classes import ignored_classes
from knuckleflow.datasets.frames import Frame
from knuckleflow.datasets.names import ImageNames
from knuckleflow.errors import InputError
from knuckleflow.formats.coco import read_coco


def read_predictions(path: Path, labels: Path | None = None, names: ImageNames | None = None) -> pa.Table:
    """Read one detector's boxes. `labels` explains a bare COCO results list, and `names` give image sizes."""
    table = (
        _from_coco(path, labels, names or ImageNames({}, [])) if path.suffix.lower() == ".json" else _from_parquet(path)
    )
    return validated(table, str(path))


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


def _from_coco(path: Path, labels: Path | None, names: ImageNames) -> pa.Table:
    entries, rows = read_coco(path, labels), []
    classes = (category.name for _, annotations in entries for category, _ in annotations)
    names.notes += ignored_classes(Counter(name for name in classes if not parse_class(name)), path)
    for image, annotations in entries:
        try:
            fit = names.candidates(image.file_name)
            frame = Frame(fit[0], image.size, "upright") if annotations and fit and fit[0].width else None
            for category, annotation in annotations:
                if knuckle := parse_class(category.name):
                    finger, joint = knuckle
                    if finger is None:
                        raise InputError(f"the class '{category.name}' names no finger; use names such as index_pip")
                    corners = frame.corners(annotation.corners()) if frame else annotation.corners()
                    rows.append((image.file_name, finger * len(JOINTS) + joint, corners, annotation.score))
        except InputError as error:
            raise InputError(f"{path}: {image.file_name}: {error}") from error
    images, knuckles, boxes, scores = zip(*rows, strict=True) if rows else ((),) * 4
    return box_table(images, np.array(knuckles), np.array(boxes), np.array(scores, dtype=float))


def keyed_by_hash(table: pa.Table, names: ImageNames, source: Path) -> pa.Table:
    """Replace image names by the images' hashes, dropping the rows of images that the dataset lacks."""
    spellings = table["image"].unique()
    found = names.match(spellings.to_pylist(), source)
    if not any(found):
        raise InputError(f"{source} has no knuckles for any image of the dataset, such as {next(iter(names.records))}")
    if corners_of(table).max() <= FRACTIONS:
        raise InputError(f"{source} holds fractions of the image; give pixels")
    hashes = pa.array([record and record.sha256 for record in found], pa.string())
    places = np.asarray(pc.index_in(table["image"], spellings))
    order = np.argsort(np.asarray(pc.rank(hashes))[places], kind="stable")  # so that a span of hashes lies together
    return table.set_column(0, "image", hashes.take(places)).take(order).drop_null()
