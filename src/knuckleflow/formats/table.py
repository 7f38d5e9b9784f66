"""A plain table with one box on each row: corners, or a position with a width and a height."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from knuckleflow.boxes import CORNERS, FRACTIONS
from knuckleflow.errors import InputError
from knuckleflow.formats.sheets import Shape, Sheet, Size, beside, number, rectangle, stated_size
from knuckleflow.formats.spreadsheets import IMAGE, Row, read_rows

_ALIASES = {
    "image": IMAGE,
    "class": ("class", "label", "classname", "labelname", "category", "knuckle", "name", "classid"),
    "finger": ("finger",),
    "joint": ("joint",),
    "x1": ("x1", "xmin", "left", "xtl", "bboxx"),
    "y1": ("y1", "ymin", "top", "ytl", "bboxy"),
    "x2": ("x2", "xmax", "right", "xbr"),
    "y2": ("y2", "ymax", "bottom", "ybr"),
    "x": ("x",),
    "y": ("y",),
    "cx": ("cx", "xc", "xcenter", "xcentre", "centerx", "centrex"),
    "cy": ("cy", "yc", "ycenter", "ycentre", "centery", "centrey"),
    "width": ("bboxwidth", "boxwidth", "w", "width"),
    "height": ("bboxheight", "boxheight", "h", "height"),
    "image_width": ("imagewidth", "imgwidth"),
    "image_height": ("imageheight", "imgheight"),
    "rotation": ("rotation",),
}
_FORMS = (CORNERS, *((x, y, "width", "height") for x, y in (("x1", "y1"), ("cx", "cy"), ("x", "y"))))
_COLUMNS = "the columns image, class (or finger and joint), and x1, y1, x2, y2 or x, y, width, height"
_GROUPED = re.compile(r"-?[1-9]\d?[.,]\d{3}")  # It may be thousands of pixels.


def _form(columns: set[str]) -> tuple[str, ...] | None:
    named = "image" in columns and bool(columns & {"class", "joint"})
    return next((form for form in _FORMS if named and columns.issuperset(form)), None)


def _ungroup(rows: Sequence[Row], form: Sequence[str]) -> None:
    """Remove the marks between thousands: those that no cell shows to be the decimal mark."""
    cells = [row[column] for _, row in rows for column in form]
    marks = "".join(
        mark
        for mark in ".,"
        if not any(re.search(rf"\{mark}\d+$", cell) and not _GROUPED.fullmatch(cell) for cell in cells)
    )
    grouping = re.compile(rf"^(-?[1-9]\d?)[{marks}'\s](?=\d{{3}}(?:[.,]|$))")
    for _, row in rows:
        row |= {column: grouping.sub(r"\1", row[column]) for column in form}


def _shapes(rows: Sequence[Row], form: Sequence[str], fractions: bool, size: Size) -> list[Shape]:
    shapes = []
    for place, row in rows:
        if any(row[column] for column in form):  # A row without any says that its image has no box.
            line, scales = place.rpartition(", ")[2], size * 2 if fractions else (1,) * 4
            a, b, c, d = (number(row[key], f"{key} in {line}") * scale for key, scale in zip(form, scales, strict=True))
            a, b = (a - c / 2, b - d / 2) if form[0] == "cx" else (a, b)
            c, d = (c, d) if form == CORNERS else (a + c, b + d)
            name = " ".join(filter(None, (row.get("finger"), row.get("joint") or row.get("class"))))
            shapes.append(Shape(name, rectangle(a, b, c, d, number(row.get("rotation") or 0, f"rotation in {line}"))))
    return shapes


def table_sheets(path: Path, file: str) -> list[Sheet]:
    """`x` and `y` are the top left corner. Beside corners, `width` and `height` may be the image's."""
    rows = read_rows(path, _ALIASES, lambda columns: bool(_form(columns)), _COLUMNS)
    if not rows or not (form := _form(set(rows[0][1]))):
        return []
    _ungroup(rows, form)
    images, largest = defaultdict(list), 0.0
    for place, row in rows:
        if not row["image"]:
            raise InputError(f"{place} names no image")
        images[row["image"]].append((place, row))
        with suppress(InputError):
            largest = max(largest, *(number(row[column], column) for column in form))
    if (fractions := largest <= FRACTIONS) and form[0] == "x" and largest:
        raise InputError(
            f"{path} holds fractions, whose x and y may be the centre or the top left corner; "
            "call the columns cx and cy, or left and top"
        )
    return [
        Sheet([beside(file, image)], partial(_shapes, own, form, fractions), _size(own, form), fractions)
        for image, own in images.items()
    ]


def _size(rows: Sequence[Row], form: Sequence[str]) -> Size | None:
    first = rows[0][1]
    if stated := stated_size(*(first.get(f"image_{key}") or first.get(f"other {key}") for key in ("width", "height"))):
        return stated
    with suppress(InputError):
        if form == CORNERS and (size := stated_size(first.get("width"), first.get("height"))):
            x1, _, x2, _ = (number(first[column], column) for column in form)
            return size if size[0] > abs(x2 - x1) + 2 else None  # Or else they are the box's.
    return None
