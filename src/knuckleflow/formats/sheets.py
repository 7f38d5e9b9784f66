"""What every label format is read into: one sheet of shapes for each image."""

import cmath
import json
import math
import posixpath
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from knuckleflow.errors import InputError

Size = tuple[float, float]


class Shape(NamedTuple):
    """A rectangle's four corners in order, as x, y, x, y and so on. Any other kind of shape has none."""

    name: str
    points: Sequence[float] = ()
    number: str | None = None  # of its class, in a format that numbers them


@dataclass(frozen=True)
class Sheet:
    """One image's labels."""

    names: Sequence[str]  # what the image may be called
    shapes: Callable[[Size], list[Shape]]  # in pixels, for the size of what was labelled. It raises the sheet's fault.
    size: Size | None = None  # of what was labelled, if the file says
    fractions: bool = False  # whether the shapes fit any size
    status: Callable[[], str] | None = None  # What changes whenever its shapes do, if that is quicker to get.


def rectangle(x1: float, y1: float, x2: float, y2: float, degrees: float = 0, *, pivot: float = 0.5) -> list[float]:
    """From opposite corners. It turns clockwise about the point that is `pivot` of the way from first to second."""
    if not degrees:
        return [x1, y1, x2, y1, x2, y2, x1, y2]
    about, turn = complex(x1 + pivot * (x2 - x1), y1 + pivot * (y2 - y1)), cmath.rect(1, math.radians(degrees))
    corners = [about + (complex(x, y) - about) * turn for x, y in ((x1, y1), (x2, y1), (x2, y2), (x1, y2))]
    return [part for corner in corners for part in (corner.real, corner.imag)]


def number(value: Any, what: str) -> float:
    """A value that must be a finite number. Its decimal mark may be a comma."""
    try:
        if math.isfinite(found := float(value.replace(",", ".") if isinstance(value, str) else value)):
            return found
    except (TypeError, ValueError):
        pass
    raise InputError(f"{what} is {'missing' if value in (None, '') else f'{value!r:.40}, not a number'}")


def stated_size(width: Any, height: Any) -> Size | None:
    """Tools write 0, or nothing, for a size that they don't know."""
    try:
        size = number(width, "width"), number(height, "height")
    except InputError:
        return None
    return size if min(size) > 0 else None


def namesake(file: str) -> str:
    """The image that a label file, at a relative path, is named after."""
    return posixpath.splitext(file)[0]


def beside(file: str, image: str) -> str:
    """The name of an image that a file at a relative path names. A bare one is in the file's folder."""
    image = image.replace("\\", "/")
    if "/" in image and not image.startswith(("./", "../")):
        return image
    return posixpath.normpath(posixpath.join(posixpath.dirname(file), image)).rpartition("../")[2]


def read_json(path: Path) -> Any:
    """Parse a JSON file, or say why it can't be."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"can't read {path} as JSON: {error}") from error
