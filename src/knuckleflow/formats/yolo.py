"""YOLO labels: one text file per image, with lines of class, centre and size as fractions of the image."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from knuckleflow.errors import InputError
from knuckleflow.formats.sheets import Shape, Sheet, Size, namesake, rectangle
from knuckleflow.store.digests import digest, file_status

_CLASS_FILES = ("classes.txt", "obj.names", "data.yaml", "data.yml", "dataset.yaml", "classes.names", "_darknet.labels")
_LISTS = {*_CLASS_FILES, "train.txt", "val.txt", "valid.txt", "trainval.txt", "test.txt"}


def _class_names(path: Path) -> dict[float, str]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        names = YAML(typ="safe").load(text)["names"] if path.suffix in (".yaml", ".yml") else text.strip().splitlines()
        return {
            int(number): str(name) for number, name in (names.items() if isinstance(names, dict) else enumerate(names))
        }
    except (OSError, ValueError, YAMLError, KeyError, TypeError) as error:
        raise InputError(f"can't read the class names in {path}: {error}") from error


def _shapes(path: str, classes: Mapping[float, str] | None, size: Size) -> list[Shape]:
    with open(path, encoding="utf-8-sig") as file:  # noqa: PTH123  (A `Path` costs as much as reading the file.)
        lines = file.read().splitlines()
    shapes, (across, down) = [], size
    for place, line in enumerate(lines, start=1):
        if not (fields := line.replace(", ", " ").split()) or line.lstrip().startswith("#"):
            continue
        try:
            label, *values = (float(field.replace(",", ".")) for field in fields)
            values = values[:4] if len(values) == 5 else values  # The fifth is a score.
            if len(values) < 4 or len(values) % 2 or not label.is_integer():
                raise ValueError
        except ValueError:
            raise InputError(f"line {place} is not five numbers: class, centre x, centre y, width, height") from None
        if classes is not None and label not in classes:
            raise InputError(f"line {place} has class {label:g}, which has no name")
        if max(values[2:]) > (1 if len(values) == 4 else 2):
            raise InputError(f"line {place} has a box larger than the image; YOLO uses fractions, not pixels")
        if len(values) == 4:
            x, y, dx, dy = values[0] * across, values[1] * down, values[2] * across / 2, values[3] * down / 2
            points = rectangle(x - dx, y - dy, x + dx, y + dy)
        elif len(values) != 8:  # a polygon
            points = []
        else:  # an oriented box
            points = [value * extent for value, extent in zip(values, size * 4, strict=True)]
        shapes.append(Shape(classes[label] if classes else f"{label:g}", points, f"{label:g}"))
    return shapes


def is_labels(file: str) -> bool:
    """Whether a text file may be one image's, and not a list that exports have beside them."""
    name = file.rpartition("/")[2].lower()
    return name not in _LISTS and not name.startswith("readme")


def class_files(folder: Path, below: str = "") -> Iterator[Path]:
    """The lists that may name the classes in a folder below `folder`, the nearest first and up to two above it."""
    nearby = (own := folder / below, *own.parents[: len(Path(below).parts) + 2])
    return (path for place in nearby for name in _CLASS_FILES if (path := place / name).is_file())


def _status(path: str, classes: str) -> str:
    return f"{path} {file_status(path)} {classes}"


def yolo_sheets(folder: Path, files: Sequence[str]) -> Iterator[Sheet]:
    """Each file's classes are named by the nearest list."""

    @cache
    def classes(below: str) -> tuple[dict[float, str] | None, str]:
        names = next(map(_class_names, class_files(folder, below)), None)
        return names, digest(names)[:16]

    for file in files:
        path, (names, known_by) = f"{folder}{os.sep}{file}", classes(file.rpartition("/")[0])
        yield Sheet([namesake(file)], partial(_shapes, path, names), None, True, partial(_status, path, known_by))
