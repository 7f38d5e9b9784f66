"""The folder layouts of public datasets: which files belong, and whose they are."""

import unicodedata
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path, PurePosixPath

from knuckleflow.datasets.metadata import apply_facts, choice, read_metadata
from knuckleflow.datasets.names import ImageNames
from knuckleflow.datasets.record import Record
from knuckleflow.errors import InputError
from knuckleflow.formats.spreadsheets import read_rows
from knuckleflow.images import View
from knuckleflow.study.schema import Dataset

FACE = View((78, 70, 172, 195), (84, 112))  # of an LFW image, as the face paper has it
_HAND_INFO = {name: (name,) for name in ("id", "aspectofhand", "imagename")}


def plain(dataset: Dataset, names: ImageNames) -> list[Record]:
    """Any folder. `metadata`, if given, says who is in each image."""
    if dataset.metadata:
        with names.gathering():
            apply_facts(read_metadata(dataset.metadata), dataset.metadata, names, dataset.breakdowns or ())
    return list(names.records.values())


def polyu_hd(dataset: Dataset, names: ImageNames) -> list[Record]:
    """PolyU Hand Dorsal: right hands, named `<subject>_...`. Its `Segmented Images` are not hand photographs."""
    for image, record in names.records.items():
        subject, separator, _ = PurePosixPath(image).name.partition("_")
        record.subject, record.side = (subject if separator else None), dataset.side or "right"
    return [record for record in plain(dataset, names) if "segmented images/" not in record.image.lower()]


def hand_info(images: Path) -> Path | None:
    """11k Hands' table, in a folder or one of the two above it."""
    return next((path for each in (images, *images.parents[:2]) if (path := each / "HandInfo.csv").is_file()), None)


def hands_11k(dataset: Dataset, names: ImageNames) -> list[Record]:
    """11k Hands: `HandInfo.csv` gives the subject and the aspect. Palms are not part of the dataset."""
    info = dataset.metadata or hand_info(dataset.images)
    if info is None:
        raise InputError(f"no HandInfo.csv in or above {dataset.images}; give its path as `metadata`")
    rows, palms = [], set()
    for place, row in read_rows(info, _HAND_INFO, set(_HAND_INFO).issubset, "the columns id, aspectOfHand, imageName"):
        aspect, _, side = row["aspectofhand"].partition(" ")
        with names.gathering():
            if choice(place, "aspect", aspect, {"dorsal": False, "palmar": True}):
                palms |= {record.image for record in names.candidates(row["imagename"])}
        # Spreadsheets drop the official zero padding, and that must not move a subject to the other split.
        subject = row["id"] and row["id"].zfill(7)
        rows.append((place, row | {"image": row["imagename"], "subject": subject, "side": side.strip()}))
    usual = [trait for trait in ("skincolor", "gender", "accessories") if rows and trait in rows[0][1]]
    apply_facts(rows, info, names, usual if dataset.breakdowns is None else dataset.breakdowns)
    for record in names.records.values():
        if record.side is None:
            record.problem = f"no aspect in {info.name}, so it may be a palm"
    return [record for record in names.records.values() if record.image not in palms]


def folders(dataset: Dataset, names: ImageNames) -> list[Record]:
    """One folder per identity. Folders that hold all of the images, as an unpacked archive's does, don't count."""
    paths = {image: PurePosixPath(image).parts[:-1] for image in names.records}
    filed = [parts for parts in paths.values() if parts]
    alike = takewhile(lambda level: len(set(level)) == 1, zip(*filed, strict=False))
    shared = min(len(list(alike)), max(map(len, filed), default=1) - 1)
    for image, parts in paths.items():
        if len(below := parts[shared:]) > 1 and not dataset.identity_folder:
            raise InputError(
                f"{image} could be of '{below[0]}' or of '{below[-1]}'; set `identity_folder` to top, parent or path"
            )
        if below:
            chosen = {"parent": below[-1:], "path": below}.get(dataset.identity_folder or "top", below[:1])
            names.records[image].subject = unicodedata.normalize("NFC", "/".join(chosen))
    return plain(dataset, names)


def view_of(dataset: Dataset) -> View:
    """What identification sees of a dataset's images."""
    size = (dataset.resize.width, dataset.resize.height) if dataset.resize else None
    return View(FACE.crop, size or FACE.size) if dataset.layout == "lfw" else View(size=size)


SIZES = {"lfw": (250, 250)}  # of a layout's images, where its view rests on it
LAYOUTS: dict[str | None, Callable[[Dataset, ImageNames], list[Record]]] = {
    None: plain,
    "polyu-hd": polyu_hd,
    "11k": hands_11k,
    "lfw": folders,
    "folders": folders,
}
