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
    finger, joint = np.divmod(np.asarray(knuckles, dtype=np.int8), len(JOINTS))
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
    """The table's boxes as (n, 4), with each column adjacent in memory, as Arrow has it."""
    corners = np.empty((len(CORNERS), len(table)))
    for name, own in zip(CORNERS, corners, strict=True):
        np.concatenate([[], *(np.asarray(chunk) for chunk in table[name].chunks)], out=own)
    return corners.T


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


def ranked(table: pa.Table, images: pa.Array, depth: int) -> tuple[Array, Array]:
    """Each class's best few candidates on some images: boxes (image, 12, depth, 4) and scores, or else NaN and 0.

    Ties go by position in the image, so the order of the rows doesn't matter.
    """
    positions = np.asarray(pc.index_in(table["image"], images).fill_null(-1), dtype=np.int64)
    groups, corners, scores = (
        positions * len(KNUCKLES) + knuckles_of(table),
        corners_of(table),
        table["score"].to_numpy(),
    )
    order = np.argsort(groups, kind="stable")[np.count_nonzero(positions < 0) :]
    groups, sizes = groups[order], np.bincount(groups[order], minlength=len(images) * len(KNUCKLES))
    # Candidates mostly come by falling score. Only the other groups need the slow sort.
    muddled = np.zeros(len(sizes), bool)
    muddled[groups[1:][(np.diff(groups) == 0) & (np.diff(scores[order]) >= 0)]] = True
    rows = order[slow := muddled[groups]]
    order[slow] = rows[np.lexsort([*corners[rows].T[::-1], -scores[rows], groups[slow]])]
    ranks = np.arange(len(groups)) - (np.cumsum(sizes) - sizes)[groups]
    rows, places = order[ranks < depth], (groups * depth + ranks)[ranks < depth]
    boxes, best = np.full((len(sizes) * depth, 4), np.nan), np.zeros(len(sizes) * depth)
    boxes[places], best[places] = corners.T.take(rows, axis=1).T, scores[rows]
    return boxes.reshape(-1, len(KNUCKLES), depth, 4), best.reshape(-1, len(KNUCKLES), depth)


def hands_table(images: pa.Array, hands: Array, scores: Array) -> pa.Table:
    """The table of some images' hands (n, 12, 4) and scores (n, 12). A knuckle of NaN has no row."""
    image, knuckle = np.nonzero(found := np.isfinite(hands[..., 0]))
    return box_table(images.take(image), knuckle, hands[found], scores[found])


def best_per_knuckle(table: pa.Table) -> pa.Table:
    """Keep each image's best-scoring box of each class, in the order of the images' names."""
    images = table["image"].unique().sort()
    return hands_table(images, *(each[:, :, 0] for each in ranked(table, images, depth=1)))


def answers(table: pa.Table, images: Sequence[str]) -> Array:
    """The best box of each class for each of `images` as (image, 12, 4), with NaN for a missed knuckle."""
    return ranked(table, pa.array(images, pa.string()), depth=1)[0][:, :, 0]


def iou(a: Array, b: Array) -> Array:
    """Intersection over union of boxes (..., 4) that broadcast together. A missing box gives 0."""
    (ax1, ay1, ax2, ay2), (bx1, by1, bx2, by2) = np.moveaxis(a, -1, 0), np.moveaxis(b, -1, 0)
    across, down = np.minimum(ax2, bx2) - np.maximum(ax1, bx1), np.minimum(ay2, by2) - np.maximum(ay1, by1)
    overlap = np.maximum(across, 0) * np.maximum(down, 0)
    union = (ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - overlap
    return np.asarray(np.divide(overlap, union, out=np.zeros_like(overlap), where=union > 0))


def mirror(corners: Array, width: float | Array) -> Array:
    """Boxes (..., 4) on the left-right mirror of an image."""
    return np.stack([width - corners[..., 2], corners[..., 1], width - corners[..., 0], corners[..., 3]], axis=-1)


def move_boxes(boxes: Array, matrix: Array) -> Array:
    """Map boxes (n, 4) by one matrix (2, 3), or each by its own.

    They move as their inscribed ellipses, so that turning a roundish knuckle doesn't grow its box.
    """
    centre = (matrix[..., :2] * centres(boxes)[:, None]).sum(axis=-1) + matrix[..., 2]
    half = np.sqrt((np.square(matrix[..., :2]) * np.square((boxes[:, 2:] - boxes[:, :2]) / 2)[:, None]).sum(axis=-1))
    return np.concatenate([centre - half, centre + half], axis=1)
