"""YOLO labels: one text file per image, with lines of class, centre and size as fractions of the image."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from knuckleflow.datasets.labels import Label, attach_labels, ignored_classes
from knuckleflow.datasets.names import ImageNames, list_files
from knuckleflow.datasets.record import Record
from knuckleflow.errors import InputError

_CLASS_FILES = ("classes.txt", "obj.names", "data.yaml")


def _class_names(folder: Path) -> dict[int, str]:
    nearby = (place / name for place in (folder, *folder.parents[:2]) for name in _CLASS_FILES)
    path = next((path for path in nearby if path.is_file()), None)
    if path is None:
        raise InputError(f"{folder}: nothing says what the class numbers mean; add classes.txt with one name per line")
    try:
        text = path.read_text(encoding="utf-8-sig")
        names = YAML(typ="safe").load(text)["names"] if path.suffix == ".yaml" else text.strip().splitlines()
        return {
            int(number): str(name) for number, name in (names.items() if isinstance(names, dict) else enumerate(names))
        }
    except (OSError, ValueError, YAMLError, KeyError, TypeError) as error:
        raise InputError(f"can't read the class names in {path}: {error}") from error


def _labels(path: Path, classes: Mapping[int, str], record: Record) -> list[Label]:
    labels: list[Label] = []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), start=1):
        if not line.strip():
            continue
        try:
            label, x, y, width, height = (float(field.replace(",", ".")) for field in line.split())
        except ValueError:
            raise InputError(f"line {number} is not five numbers: class, centre x, centre y, width, height") from None
        if label not in classes:
            raise InputError(f"line {number} has class {label:g}, which has no name")
        if max(width, height) > 1:
            raise InputError(f"line {number} has a box larger than the image; YOLO uses fractions, not pixels")
        x, y, dx, dy = x * record.width, y * record.height, width * record.width / 2, height * record.height / 2
        labels.append((classes[int(label)], (x - dx, y - dy, x + dx, y + dy)))
    return labels


def apply_yolo(folder: Path, names: ImageNames) -> None:
    """Give each record its boxes, or the fault in its label file."""
    classes, seen = _class_names(folder), []
    files = [file for file in list_files(folder, [".txt"], names.notes) if Path(file).name not in _CLASS_FILES]
    for file, record in zip(files, names.match([file[: -len(".txt")] for file in files], folder), strict=True):
        if record:
            seen += attach_labels(record, f"{folder.name}/{file}", partial(_labels, folder / file, classes))
    names.notes += ignored_classes(seen, folder)
