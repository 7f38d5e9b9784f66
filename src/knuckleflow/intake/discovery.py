"""What a folder of data holds: its images and their layout, metadata, labels and keypoints."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from knuckleflow import images
from knuckleflow.datasets.classes import Classes
from knuckleflow.datasets.hands import Met
from knuckleflow.datasets.labels import image_of
from knuckleflow.datasets.layouts import SIZES, hand_info
from knuckleflow.datasets.metadata import COLUMNS, SPLITS, match_rows, read_metadata
from knuckleflow.datasets.names import ImageNames, list_files
from knuckleflow.datasets.record import Record
from knuckleflow.datasets.splits import folder_split
from knuckleflow.errors import InputError
from knuckleflow.formats import reading, spreadsheets
from knuckleflow.formats.sheets import Sheet

_OPENPOSE = "_keypoints.json"
_MOST_VALUES = 8  # of a column that is worth breaking results down by
_SAMPLE = 20  # sheets of a file or format that show what its classes are


@dataclass
class Found:
    """Paths are absolute. `remarks` say what was passed over."""

    images: Path
    count: int
    layout: str | None = None
    identity_folder: str | None = None
    split_folders: bool = False
    metadata: Path | None = None
    columns: list[str] = field(default_factory=list)  # of the metadata
    breakdowns: list[str] = field(default_factory=list)
    boxes: Path | None = None
    box_format: str | None = None
    voc_in_doubt: bool = False
    keypoints: list[Path] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


def _common(folder: Path, files: Iterable[str]) -> Path:
    return folder / os.path.commonpath([file.rpartition("/")[0] for file in files])


def _mostly(pattern: str, files: Sequence[str]) -> bool:
    return 2 * sum(bool(re.search(pattern, file, re.IGNORECASE)) for file in files) > len(files)


def _public_layout(root: Path, names: Sequence[str]) -> str | None:
    if _mostly(r"(^|/)Hand_\d+\.", names) and hand_info(root):
        return "11k"
    whole = [f"{root.name}/{name}" for name in names if "segmented images/" not in name.lower()]
    if _mostly(r"/\d{1,3}_IMG_\d+\.|original images/(.*/)?\d+_", whole):
        return "polyu-hd"
    with suppress(InputError, OSError):
        if _mostly(r"/([^/]+)/\1_\d{4}\.jpg$", whole) and images.Photo(root / names[0]).read(32)[1] == SIZES["lfw"]:
            return "lfw"
    return None


def _metadata(found: Found, folder: Path, files: Iterable[str], names: ImageNames) -> None:
    """The table that says most about the most images, one row for each."""
    best = (0, 0)
    for file in files:
        try:
            listed = read_metadata(folder / file)
            rows = [row for (_, row), own in zip(listed, match_rows(listed, folder / file, names), strict=True) if own]
        except spreadsheets.NoHeader:
            found.remarks.append(f"{file} is passed over: it has no `image` column")
            continue
        except InputError as error:
            found.remarks.append(str(error))
            continue
        facts = [name for name in ("subject", "side", "split") if rows and name in rows[0]]
        if not facts:
            why = "it has no column `subject`, `side` or `split`" if rows else "it names none of the images"
            found.remarks += [f"{file} is passed over: {why}"] * (folder / file != found.boxes)
        elif (merit := (len({row["image"] for row in rows}), len(facts))) > best:
            best, found.metadata = merit, folder / file
            values = {name: {row[name].casefold() for row in rows} for name in rows[0] if name and name not in COLUMNS}
            few = [name for name, own in values.items() if 1 < len(own) <= min(_MOST_VALUES, len(rows) / 4)]
            found.breakdowns = few if best[0] == len(rows) else []
            found.columns = [*facts, *values]


def _has_knuckles(sheets: Sequence[Sheet]) -> bool:
    for sheet in sheets[:: 1 + len(sheets) // _SAMPLE]:
        with suppress(InputError, OSError, UnicodeError, AttributeError, KeyError, TypeError):
            if any(Classes({}).of(shape, Met()) for shape in sheet.shapes(sheet.size or (1, 1))):
                return True
    return False


def _fit(sheet: Sheet, names: ImageNames) -> list[Record]:
    """A study names the labels' own folder, so that need not agree with the images'."""
    return image_of(sheet, names) or image_of(replace(sheet, names=[sheet.names[0].rpartition("/")[2]]), names)


def _boxes(found: Found, folder: Path, labels: reading.Labels, names: ImageNames) -> None:
    """The labels that name knuckles, are not a model's, and cover the most images, in that order."""
    choices = []
    for kind, sheets in labels.sheets.items():
        groups: dict[Path, list[tuple[str, Sheet, str]]] = defaultdict(list)
        fitting = [(file, sheet, fit[0].image) for file, sheet in sheets if len(fit := _fit(sheet, names)) == 1]
        if sheets and not fitting:
            example = f"{sheets[0][0]} is of {sheets[0][1].names[0]}, and an image is {next(iter(names.records))}"
            found.remarks.append(f"There are {kind} labels, but they fit no image, or fit several: {example}")
        owners = Counter(image for _, image in {(file, image) for file, _, image in fitting})
        together = 2 * sum(count > 1 for count in owners.values()) <= len(owners)  # or else versions of one another
        for entry in fitting:
            place = entry[0].rpartition("/")[0] if kind in ("yolo", "voc", "labelme") else entry[0]
            groups[folder if together else folder / place].append(entry)
        for entries in groups.values():
            files = {file for file, _, _ in entries}
            alone = len(files) == 1 and kind not in ("yolo", "voc", "labelme")
            path, knuckles = (
                folder / min(files) if alone else _common(folder, files),
                _has_knuckles([each[1] for each in entries]),
            )
            choices.append((knuckles, not by_model(path), len({each[2] for each in entries}), path, kind))
    if choices:
        *others, (*_, found.boxes, found.box_format) = sorted(choices)
        found.voc_in_doubt = labels.voc_in_doubt and found.box_format == "voc"
        found.remarks += [f"{path} also has {kind} labels, which are not used" for *_, path, kind in others[-5:]]


def by_model(boxes: Path) -> bool:
    """Whether the name of some labels says that a model made them."""
    return bool(re.search(r"model.?label|pseudo|predict|auto.?label", boxes.name, re.IGNORECASE))


def discover(folder: Path) -> Found:
    """Look at a folder's names and label files. At most one image is read."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    remarks: list[str] = []
    listed = list_files(folder, [*images.SUFFIXES, *reading.SUFFIXES], remarks)
    if not (pictures := [file for file in listed if not file.lower().endswith(reading.SUFFIXES)]):
        raise InputError(f"no images in {folder}; looked for {', '.join(sorted(images.SUFFIXES))}")
    root = _common(folder, pictures)
    below = [file[len(str(root)) - len(str(folder)) :] for file in pictures]
    names = ImageNames({image: Record(image) for image in below}, [])
    found = Found(root, len(below), _public_layout(root, below), remarks=remarks)
    found.split_folders = "train" in (splits := set(map(folder_split, below)) - {None}) and len(splits) > 1

    openpose = {file for file in listed if file.endswith(_OPENPOSE) and names.candidates(file[: -len(_OPENPOSE)])}
    others = [file for file in listed if file.lower().endswith(reading.SUFFIXES) and file not in openpose]
    labels = reading.read_labels(folder, others, None)
    found.keypoints = [folder / file for file in labels.keypoints] + ([_common(folder, openpose)] if openpose else [])
    _boxes(found, folder, labels, names)
    if found.layout == "11k":
        found.metadata = hand_info(root)
    else:
        tables = [file for file in others if file.lower().endswith(spreadsheets.SUFFIXES)]
        _metadata(found, folder, [file for file in tables if file not in labels.unreadable], names)
    found.remarks += list(labels.unreadable.values())[:10]
    if found.columns and not {"subject", "side", "split"} <= {*found.columns}:
        unused = ", ".join(name for name in found.columns if name not in COLUMNS)
        found.remarks += [
            f"Rename any of the metadata's columns that is `subject`, `side` or `split`: {unused}"
        ] * bool(unused)
    parents = Counter(image.split("/")[-2] for image in below if "/" in image)
    people = [count for name, count in parents.items() if name.lower() not in (*SPLITS, "images")]
    if not (found.layout or "subject" in found.columns) and len(people) > 2 and max(people) > 1:
        found.layout, found.identity_folder = "folders", "parent" if found.split_folders else None
    return found
