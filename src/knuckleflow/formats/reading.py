"""Telling label files apart by what they hold, and reading a file or a folder of them."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal, NoReturn
from xml.etree import ElementTree

from knuckleflow.errors import InputError
from knuckleflow.formats import spreadsheets
from knuckleflow.formats.coco import coco_sheets
from knuckleflow.formats.cvat import cvat_sheets
from knuckleflow.formats.label_studio import label_studio_sheets
from knuckleflow.formats.labelme import labelme_sheet
from knuckleflow.formats.sheets import Sheet, Size, namesake, read_json
from knuckleflow.formats.table import table_sheets
from knuckleflow.formats.voc import counts_from_zero, voc_sheet
from knuckleflow.formats.yolo import is_labels, yolo_sheets
from knuckleflow.study.labels import FORMATS

SUFFIXES = (".txt", ".xml", ".json", *spreadsheets.SUFFIXES)


class _NotLabels(InputError):
    """In a folder, such a file is passed over."""


@dataclass
class Labels:
    """What some files hold. A sheet comes with the relative path of its file."""

    sheets: dict[str, list[tuple[str, Sheet]]] = field(default_factory=lambda: defaultdict(list))  # by format
    unreadable: dict[str, str] = field(default_factory=dict)  # each file's fault
    keypoints: list[str] = field(default_factory=list)  # COCO files of those alone
    voc_in_doubt: bool = False  # whether nothing shows where its pixels are counted from


def _xml(path: Path) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(path.read_bytes().lstrip())
    except (OSError, ValueError, LookupError, ElementTree.ParseError) as error:
        raise InputError(f"can't read {path} as XML: {error}") from error


def _json(path: Path, file: str) -> tuple[str, list[Sheet]]:
    data = read_json(path)
    listed = data if isinstance(data, list) else [data]
    keys = listed[0].keys() if listed and isinstance(listed[0], dict) else set()
    if "shapes" in keys and isinstance(data, dict):
        return "labelme", [labelme_sheet(data, file)]
    if "data" in keys or "annotation_id" in keys:
        try:
            return "label-studio", list(label_studio_sheets(listed))
        except (AttributeError, KeyError, StopIteration, TypeError, RuntimeError, ValueError) as error:
            raise InputError(f"{path} is not a whole Label Studio export: {error!r}") from error
    if "annotations" in keys or "images" in keys:
        sheets = coco_sheets(data, path, file)
        points = data["annotations"] and all(each.get("keypoints") for each in data["annotations"])
        return "keypoints" if points and len(data["categories"]) < 3 else "coco", sheets
    if "image_id" in keys:
        raise _NotLabels(f"{path} is a bare list of COCO results, which names no images; give it as `predictions`")
    raise _NotLabels(f"{path} is not a COCO, LabelMe or Label Studio file")


def read_labels(folder: Path, files: Sequence[str], voc_origin: Literal[0, 1] | None, *, alone: bool = False) -> Labels:
    """Read some files below a folder. A file that was given `alone` must hold labels."""
    found, texts, vocs = Labels(), [], {}
    for file in files:
        if (suffix := file.rpartition(".")[2].lower()) == "txt" and not alone:
            texts += [file] * is_labels(file)
            continue
        path = folder / file
        try:
            if suffix == "xml":
                if (root := _xml(path)).tag == "annotation":
                    vocs[file] = root
                    continue
                if root.tag != "annotations":
                    raise _NotLabels(f"{path} is neither Pascal VOC nor CVAT")
                kind, sheets = "cvat", cvat_sheets(root, path, file)
            elif suffix == "json":
                kind, sheets = _json(path, file)
            elif f".{suffix}" in spreadsheets.SUFFIXES or suffix == "txt":
                kind, sheets = "table", _table(path, file)
            else:
                raise _NotLabels(f"{path} has no known format; expected a folder, or one of {', '.join(SUFFIXES)}")
        except InputError as error:
            if alone:
                raise
            if not isinstance(error, _NotLabels | spreadsheets.NoHeader):
                found.unreadable[file] = str(error)
            continue
        if kind == "keypoints" and not alone:
            found.keypoints.append(file)
        else:
            found.sheets[kind if kind in FORMATS else "coco"] += [(file, sheet) for sheet in sheets]
    if texts:
        found.sheets["yolo"] = list(zip(texts, yolo_sheets(folder, texts), strict=True))
    if vocs:
        found.voc_in_doubt = voc_origin is None and not counts_from_zero(vocs.values())
        found.sheets["voc"] = [(file, voc_sheet(root, file, voc_origin or 0)) for file, root in vocs.items()]
    return found


def _table(path: Path, file: str) -> list[Sheet]:
    if path.suffix.lower() == ".txt":
        with suppress(spreadsheets.NoHeader):
            return table_sheets(path, file)
        raise InputError(f"{path} has no header row; for YOLO labels, give their folder")
    return table_sheets(path, file)


def _raise(fault: str, _size: Size) -> NoReturn:
    raise InputError(fault)


def unreadable_sheet(file: str, fault: str) -> Sheet:
    """Stands for a damaged file, which may be named after an image."""
    return Sheet([namesake(file)], partial(_raise, fault), fractions=True)
