"""What the classes in a dataset's labels mean."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from knuckleflow.anatomy import parse_class
from knuckleflow.datasets.hands import Class
from knuckleflow.errors import InputError
from knuckleflow.formats.sheets import Shape

_LISTED = 10


def ignored_classes(counts: Mapping[str, int], source: Path) -> list[str]:
    """A note on the boxes whose class is no knuckle, so that a misspelt one doesn't go unseen."""
    listed = ", ".join(f"'{name}' ({count})" for name, count in list(counts.items())[:_LISTED])
    return [f"{source.name} has boxes of other classes, which are ignored: {listed}"] if counts else []


def _in_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (len(name), name) if name.isdigit() else (99, name))


class Classes:
    """Reads class names, through a study's mapping if it has them, and keeps count of what it passes over."""

    def __init__(self, mapping: Mapping[str, str]) -> None:
        self._mapping = {name.strip().casefold(): meaning for name, meaning in mapping.items()}
        self.knuckles = 0
        self._ignored: Counter[str] = Counter()
        self._unboxed: Counter[str] = Counter()
        self._numbers: set[str] = set()

    def of(self, shape: Shape) -> Class | None:
        """The knuckle that a shape is a box of, if any."""
        name = shape.name.strip()
        mapped = self._mapping.get(name.casefold()) or self._mapping.get(shape.number or "") if self._mapping else None
        knuckle = parse_class(mapped or name)
        if not shape.points:
            self._unboxed[name] += 1
            return None
        if knuckle:
            self.knuckles += 1
        else:
            self._ignored[name] += 1
            self._numbers |= {name} if name.isdigit() and not mapped else set()
        return knuckle

    def check(self, source: Path) -> None:
        """Raise `InputError` if the labels can't mean what was read."""
        if unknown := self._numbers or (not self.knuckles and self._ignored):
            keys = (
                name if name.isdigit() else json.dumps(name, ensure_ascii=False) for name in _in_order(unknown)[:30]
            )
            what = "nothing says what the class numbers mean" if self._numbers else "no class is a knuckle"
            raise InputError(
                f"{source}: {what}. Add this to the dataset, with a name such as index_pip or pip, or `ignore`, "
                f"for each: classes: {{{', '.join(f'{key}: ...' for key in keys)}}}"
            )
        if self._unboxed and not self.knuckles:
            raise InputError(f"{source} has polygons, points or lines, and no rectangle; label knuckles as rectangles")

    def notes(self, source: Path) -> list[str]:
        """What was passed over."""
        listed = ", ".join(f"'{name}' ({count})" for name, count in self._unboxed.most_common(_LISTED))
        unboxed = [f"{source.name} has shapes that are not rectangles, which are ignored: {listed}"]
        return ignored_classes(self._ignored, source) + unboxed * bool(listed)
