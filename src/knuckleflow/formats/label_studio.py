"""Label Studio's JSON and JSON-MIN: a list of tasks, with boxes in percent of the image."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from knuckleflow.formats.sheets import Shape, Sheet, Size, number, rectangle, stated_size

_Region = dict[str, Any]


def _names(address: str) -> list[str]:
    """An upload gets eight hex digits before its name, and underscores for its spaces."""
    parts = urlsplit(address)
    path = parse_qs(parts.query).get("d", [unquote(parts.path) if parts.scheme or address[:1] == "/" else address])[0]
    if "/upload/" not in path:
        return [path]
    name = re.sub(r"^[0-9a-f]{8}-", "", uploaded := path.rpartition("/")[2])
    return [uploaded, name, name.replace("_", " ")]


def _shapes(regions: list[_Region], size: Size) -> list[Shape]:
    shapes = []
    for region in regions:
        name = " ".join(label for key, labels in region.items() if key.endswith("labels") for label in labels)
        if "height" in region and "keypointlabels" not in region:
            values = zip(("x", "y", "width", "height"), size * 2, strict=True)
            x, y, width, height = (number(region.get(key), key) * extent / 100 for key, extent in values)
            degrees = number(region.get("rotation") or 0, "rotation")
            shapes.append(Shape(name, rectangle(x, y, x + width, y + height, degrees, pivot=0)))
        elif name:
            shapes.append(Shape(name))
    return shapes


def _regions(annotation: dict[str, Any]) -> list[_Region]:
    """A region's box and its labels may be separate results, with one id."""
    regions: dict[object, _Region] = {}
    for position, result in enumerate(annotation["result"]):
        regions.setdefault(result.get("id", position), {}).update(result | result.get("value", {}))
    return list(regions.values())


def _annotations(task: dict[str, Any]) -> list[list[_Region]]:
    if "data" not in task:
        return [
            [each for value in task.values() if isinstance(value, list) for each in value if isinstance(each, dict)]
        ]
    done = [each for each in task.get("annotations", task.get("completions", [])) if not each.get("was_cancelled")]
    return [_regions(each) for each in [each for each in done if each.get("ground_truth")] or done]


def label_studio_sheets(tasks: list[dict[str, Any]]) -> Iterator[Sheet]:
    """One for each annotation that wasn't cancelled. One that is marked as the ground truth stands alone."""
    for task in tasks:
        data = task.get("data", task)
        address = data.get("image") or next(value for value in data.values() if isinstance(value, str))
        for regions in _annotations(task):
            sizes = (stated_size(each.get("original_width"), each.get("original_height")) for each in regions)
            yield Sheet(_names(address), partial(_shapes, regions), next(filter(None, sizes), None), True)
