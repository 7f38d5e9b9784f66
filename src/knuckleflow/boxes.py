"""The one box type: an Arrow table with `SCHEMA`, and the arrays that it converts to.

Boxes are continuous pixel corners (x1, y1, x2, y2) on the full-size, upright, unmirrored image.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knuckleflow.anatomy import FINGERS, JOINTS, KNUCKLES, Array, centres
from knuckleflow.errors import InputError, unknown

CORNERS = ("x1", "y1", "x2", "y2")
FRACTIONS = 2  # If no coordinate is larger, they are not pixels.
SCHEMA = pa.schema(
    [(name, pa.string()) for name in ("image", "finger", "joint")]
    + [(name, pa.float64()) for name in (*CORNERS, "score")]
)


def box_table(images: Sequence[str] | pa.Array, knuckles: Array, corners: Array, scores: Array) -> pa.Table:
    """Build a table from one image name, class, row of corners and score per box."""
    finger, joint = np.divmod(np.asarray(knuckles, dtype=np.int64), len(JOINTS))
    columns = [images, pa.array(FINGERS).take(finger), pa.array(JOINTS).take(joint), *corners.reshape(-1, 4).T, scores]
    return pa.table(columns, schema=SCHEMA)


def knuckles_of(table: pa.Table) -> Array:
    """Each row's class, as its position in `KNUCKLES`."""
    return np.asarray(_codes(table, "finger", FINGERS) * len(JOINTS) + _codes(table, "joint", JOINTS))


def _codes(table: pa.Table, column: str, names: Sequence[str]) -> Array:
    codes = pc.index_in(table[column], pa.array(names))
    if codes.null_count:
        raise InputError(unknown(column, str(table[column].filter(codes.is_null())[0]), names))
    return np.asarray(codes)


def corners_of(table: pa.Table) -> Array:
    """The table's boxes as (n, 4)."""
    return np.stack([table[name].to_numpy() for name in CORNERS], axis=1)


def validated(table: pa.Table, source: str) -> pa.Table:
    """Check a user's table of boxes, and return its `SCHEMA` columns."""
    if missing := [name for name in SCHEMA.names if name not in table.column_names]:
        raise InputError(f"{source}: no column {', '.join(missing)}; boxes need {', '.join(SCHEMA.names)}")
    try:
        table = table.select(SCHEMA.names).cast(SCHEMA)
        knuckles_of(table)
    except (pa.ArrowException, InputError) as error:
        raise InputError(f"{source}: {error}") from error
    x1, y1, x2, y2, score = (table[name].to_numpy() for name in (*CORNERS, "score"))
    faults = {
        "has no image": np.asarray(table["image"].is_null()),
        "has a corner that is missing or not finite": ~np.isfinite(x1 + y1 + x2 + y2),
        "has x2 below x1 or y2 below y1; give corners, not width and height": (x2 < x1) | (y2 < y1),
        "has a score that isn't between 0 and 1": ~((score >= 0) & (score <= 1)),
    }
    for fault, rows in faults.items():
        if rows.any():
            raise InputError(f"{source}: row {rows.argmax() + 1} (image {table['image'][rows.argmax()]}) {fault}")
    return table


def best_per_knuckle(table: pa.Table) -> pa.Table:
    """Keep each image's best-scoring box of each class. Ties go by position, so row order doesn't matter."""
    order = [
        (name, "descending" if name == "score" else "ascending") for name in (*SCHEMA.names[:3], "score", *CORNERS)
    ]
    table = table.sort_by(order)
    group = np.asarray(table["image"].combine_chunks().dictionary_encode().indices, dtype=np.int64)
    return table.filter(np.diff(group * len(KNUCKLES) + knuckles_of(table), prepend=-1) != 0)


def ranked(table: pa.Table, images: pa.Array, depth: int) -> tuple[Array, Array]:
    """Each class's best few candidates on some images: boxes (image, 12, depth, 4) and scores, or else NaN and 0.

    Ties go by position, as in `best_per_knuckle`.
    """
    positions = pc.index_in(table["image"], images)
    table = table.filter(positions.is_valid())
    groups = np.asarray(positions.drop_null(), dtype=np.int64) * len(KNUCKLES) + knuckles_of(table)
    keys = pa.table({"group": groups, **{name: table[name] for name in ("score", *CORNERS)}})
    order = np.asarray(
        pc.sort_indices(keys, [(name, "descending" if name == "score" else "ascending") for name in keys.column_names])
    )
    groups = groups[order]
    ranks = np.arange(len(groups)) - np.searchsorted(groups, groups)
    boxes, scores = (
        np.full((len(images) * len(KNUCKLES), depth, 4), np.nan),
        np.zeros((len(images) * len(KNUCKLES), depth)),
    )
    rows, places = order[ranks < depth], (groups[ranks < depth], ranks[ranks < depth])
    boxes[places], scores[places] = corners_of(table)[rows], table["score"].to_numpy()[rows]
    return boxes.reshape(-1, len(KNUCKLES), depth, 4), scores.reshape(-1, len(KNUCKLES), depth)


def answers(table: pa.Table, images: Sequence[str]) -> Array:
    """The best box of each class for each of `images` as (image, 12, 4), with NaN for a missed knuckle."""
    return ranked(table, pa.array(images, pa.string()), depth=1)[0][:, :, 0]


def iou(a: Array, b: Array) -> Array:
    """Intersection over union of boxes (..., 4) that broadcast together. A missing box gives 0."""
    overlap = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(min=0).prod(axis=-1)
    union = (a[..., 2:] - a[..., :2]).prod(axis=-1) + (b[..., 2:] - b[..., :2]).prod(axis=-1) - overlap
    return np.asarray(np.divide(overlap, union, out=np.zeros_like(overlap), where=union > 0))


def mirror(corners: Array, width: float) -> Array:
    """Boxes (..., 4) on the left-right mirror of an image."""
    return np.stack([width - corners[..., 2], corners[..., 1], width - corners[..., 0], corners[..., 3]], axis=-1)


def move_boxes(boxes: Array, matrix: Array) -> Array:
    """Map boxes (n, 4) as their inscribed ellipses, so that turning a roundish knuckle doesn't grow its box."""
    centre = centres(boxes) @ matrix[:, :2].T + matrix[:, 2]
    half = np.sqrt(np.square((boxes[:, 2:] - boxes[:, :2]) / 2) @ np.square(matrix[:, :2]).T)
    return np.concatenate([centre - half, centre + half], axis=1)
