"""CVAT's XML for images: one file for a task or a project."""

from collections import Counter
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from knuckleflow.errors import InputError
from knuckleflow.formats.sheets import Shape, Sheet, Size, beside, number, rectangle, stated_size


def _shape(node: Element) -> Shape:
    if node.tag != "box":
        return Shape(node.get("label", ""))
    x1, y1, x2, y2 = (number(node.get(key), key) for key in ("xtl", "ytl", "xbr", "ybr"))
    return Shape(node.get("label", ""), rectangle(x1, y1, x2, y2, number(node.get("rotation", 0), "rotation")))


def _shapes(image: Element, _size: Size) -> list[Shape]:
    return [_shape(node) for node in image if node.tag != "tag"]


def cvat_sheets(root: Element, path: Path, file: str) -> list[Sheet]:
    """A name that several subsets of a project have is looked for in the subset's folder."""
    if root.find("track") is not None:
        raise InputError(f"{path} is CVAT's export for video, which names no images; export it as 'CVAT for images'")
    images = root.findall("image")
    counts, sheets = Counter(image.get("name") for image in images), []
    for image in images:
        name, subset = image.get("name", ""), image.get("subset")
        named = f"{subset}/{name}" if subset and counts[name] > 1 else beside(file, name)
        sheets.append(Sheet([named], partial(_shapes, image), stated_size(image.get("width"), image.get("height"))))
    return sheets
