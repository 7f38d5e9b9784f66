"""Pascal VOC: one XML file per image."""

import math
from collections.abc import Iterable
from functools import partial
from xml.etree.ElementTree import Element

from knuckleflow.errors import InputError
from knuckleflow.formats.sheets import Shape, Sheet, Size, beside, namesake, number, rectangle, stated_size

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def counts_from_zero(roots: Iterable[Element]) -> bool:
    """Whether the files show it. Pixels that are counted from 1 have whole numbers, and none below 1."""
    for root in roots:
        for box in root.iterfind("object/bndbox"):
            try:
                if any((value := number(box.findtext(tag), tag)) < 1 or value % 1 for tag in _CORNERS):
                    return True
            except InputError:
                continue
    return False


def _shape(node: Element, origin: int) -> Shape:
    name = (node.findtext("name") or "").strip()
    if (turned := node.find("robndbox")) is not None:  # roLabelImg's
        x, y, width, height, angle = (number(turned.findtext(tag), tag) for tag in ("cx", "cy", "w", "h", "angle"))
        return Shape(name, rectangle(x - width / 2, y - height / 2, x + width / 2, y + height / 2, math.degrees(angle)))
    if (box := node.find("bndbox")) is None:
        return Shape(name)
    x1, y1, x2, y2 = (number(box.findtext(tag), tag) for tag in _CORNERS)
    turns = (each.findtext("value") for each in node.iter("attribute") if each.findtext("name") == "rotation")  # CVAT's
    degrees = number(next(turns, 0), "rotation")
    return Shape(name, rectangle(min(x1, x2) - origin, min(y1, y2) - origin, max(x1, x2), max(y1, y2), degrees))


def _shapes(root: Element, origin: int, _size: Size) -> list[Shape]:
    return [_shape(node, origin) for node in root.iterfind("object")]


def voc_sheet(root: Element, file: str, origin: int) -> Sheet:
    """From 1, a box names its first and last pixel. From 0, it gives its edges."""
    names, folder = [namesake(file)], (root.findtext("folder") or "").strip()
    if stated := (root.findtext("filename") or "").strip():
        names += [beside(file, stated), *[f"{folder}/{stated}"] * bool(folder)]
    size = stated_size(root.findtext("size/width"), root.findtext("size/height"))
    return Sheet(names, partial(_shapes, root, origin), size)
