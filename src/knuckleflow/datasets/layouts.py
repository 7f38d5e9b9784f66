"""The folder layouts of public datasets: which files are dorsal hand photographs, and whose they are."""

from collections.abc import Callable
from pathlib import PurePosixPath

from knuckleflow.datasets.metadata import apply_facts, choice, read_rows
from knuckleflow.datasets.names import ImageNames
from knuckleflow.datasets.record import Record
from knuckleflow.errors import InputError
from knuckleflow.study.schema import Dataset


def plain(dataset: Dataset, names: ImageNames) -> list[Record]:
    """Any folder. `metadata`, if given, says who is in each image."""
    if dataset.metadata:
        apply_facts(list(read_rows(dataset.metadata, ("image",))), dataset.metadata, names)
    return list(names.records.values())


def polyu_hd(dataset: Dataset, names: ImageNames) -> list[Record]:
    """PolyU Hand Dorsal: right hands, named `<subject>_...`. Its `Segmented Images` are not hand photographs."""
    for image, record in names.records.items():
        subject, separator, _ = PurePosixPath(image).name.partition("_")
        record.subject, record.side = (subject if separator else None), dataset.side or "right"
    return [record for record in plain(dataset, names) if "segmented images/" not in record.image.lower()]


def hands_11k(dataset: Dataset, names: ImageNames) -> list[Record]:
    """11k Hands: `HandInfo.csv` gives the subject and the aspect. Palms are not part of the dataset."""
    nearby = (folder / "HandInfo.csv" for folder in (dataset.images, *dataset.images.parents[:2]))
    info = dataset.metadata or next((path for path in nearby if path.is_file()), None)
    if info is None:
        raise InputError(f"no HandInfo.csv in or above {dataset.images}; give its path as `metadata`")
    rows, palms = [], set()
    for place, row in read_rows(info, ("id", "aspectofhand", "imagename")):
        aspect, _, side = row["aspectofhand"].partition(" ")
        if choice(place, "aspect", aspect, {"dorsal": False, "palmar": True}):
            palms |= {record.image for record in names.candidates(row["imagename"])}
        # Spreadsheets drop the official zero padding, and that must not move a subject to the other split.
        subject = row["id"] and row["id"].zfill(7)
        rows.append((place, row | {"image": row["imagename"], "subject": subject, "side": side.strip()}))
    apply_facts(rows, info, names)
    for record in names.records.values():
        if record.side is None:
            record.problem = f"no aspect in {info.name}, so it may be a palm"
    return [record for record in names.records.values() if record.image not in palms]


LAYOUTS: dict[str | None, Callable[[Dataset, ImageNames], list[Record]]] = {
    None: plain,
    "polyu-hd": polyu_hd,
    "11k": hands_11k,
}
