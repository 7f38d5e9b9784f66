"""What the classes in a dataset's labels mean."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from knuckleflow.anatomy import parse_class
from knuckleflow.datasets.hands import Class, Met
from knuckleflow.errors import InputError
from knuckleflow.formats.sheets import Shape

_LISTED = 10
_KNUCKLES = ("knuckle", "")


def ignored_classes(counts: Mapping[str, int], source: Path) -> list[str]:
    """A note on the boxes whose class is no knuckle, so that a misspelt one doesn't go unseen."""
    listed = ", ".join(f"'{name}' ({count})" for name, count in list(counts.items())[:_LISTED])
    return [f"{source.name} has boxes of other classes, which are ignored: {listed}"] if counts else []


def _in_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (len(name), name) if name.isdigit() else (99, name))


class Classes:
    """Reads class names, through a study's mapping if it has them."""

    def __init__(self, mapping: Mapping[str, str]) -> None:
        self._mapping = {name.strip().casefold(): meaning for name, meaning in mapping.items()}

    def of(self, shape: Shape, met: Met) -> Class | None:
        """The knuckle that a shape is a box of, if any. It is counted in `met`."""
        name = shape.name.strip()
        mapped = self._mapping.get(name.casefold()) or self._mapping.get(shape.number or "") if self._mapping else None
        knuckle = parse_class(mapped or name)
        if not shape.points:
            met["unboxed", name] += 1
            return None
        met[_KNUCKLES if knuckle else ("ignored", name)] += 1
        if not knuckle and name.isdigit() and not mapped:
            met["unnamed", name] += 1
        return knuckle


def of_kind(met: Met, kind: str) -> Counter[str]:
    """The counts of one kind, by name."""
    return Counter({name: count for (own, name), count in met.items() if own == kind and count})


def check_classes(met: Met, source: Path) -> None:
    """Raise `InputError` if the labels can't mean what was read."""
    numbers = of_kind(met, "unnamed")
    if unknown := numbers or (not met[_KNUCKLES] and of_kind(met, "ignored")):
        keys = (name if name.isdigit() else json.dumps(name, ensure_ascii=False) for name in _in_order(unknown)[:30])
        what = "nothing says what the class numbers mean" if numbers else "no class is a knuckle"
        raise InputError(
            f"{source}: {what}. Add this to the dataset, with a name such as index_pip or pip, or `ignore`, "
            f"for each: classes: {{{', '.join(f'{key}: ...' for key in keys)}}}"
        )
    if of_kind(met, "unboxed") and not met[_KNUCKLES]:
        raise InputError(f"{source} has polygons, points or lines, and no rectangle; label knuckles as rectangles")


def passed_over(met: Met, source: Path) -> list[str]:
    """Notes on the shapes that are no knuckle's box."""
    listed = ", ".join(f"'{name}' ({count})" for name, count in of_kind(met, "unboxed").most_common(_LISTED))
    unboxed = [f"{source.name} has shapes that are not rectangles, which are ignored: {listed}"]
    return ignored_classes(of_kind(met, "ignored"), source) + unboxed * bool(listed)
