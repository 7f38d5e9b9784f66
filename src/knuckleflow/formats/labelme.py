"""LabelMe: one JSON file per image."""

from functools import partial
from typing import Any

from knuckleflow.errors import InputError
from knuckleflow.formats.sheets import Shape, Sheet, Size, beside, namesake, number, rectangle, stated_size

_RECTANGLES = ("rectangle", "rotation", "oriented_rectangle")


def _shape(shape: dict[str, Any]) -> Shape:
    name = str(shape["label"])
    if shape.get("shape_type") not in _RECTANGLES:
        return Shape(name)
    points = [number(value, f"a corner of {name}") for point in shape["points"] for value in point]
    if len(points) not in (4, 8):
        raise InputError(f"the rectangle {name} has {len(shape['points'])} points; expected 2 or 4")
    return Shape(name, rectangle(*points) if len(points) == 4 else points)


def _shapes(shapes: list[dict[str, Any]], _size: Size) -> list[Shape]:
    return [_shape(shape) for shape in shapes]


def labelme_sheet(data: dict[str, Any], file: str) -> Sheet:
    """From a parsed file, whose relative path is `file`."""
    names = [namesake(file), *([beside(file, str(data["imagePath"]))] if data.get("imagePath") else [])]
    return Sheet(names, partial(_shapes, data["shapes"]), stated_size(data.get("imageWidth"), data.get("imageHeight")))
