"""The folder layouts of public datasets: which files are dorsal hand photographs, and whose they are."""

from collections.abc import Callable
from pathlib import PurePosixPath

from knuckleflow.datasets.metadata import SIDES, apply_metadata, choice, read_rows
from knuckleflow.datasets.names import ImageNames
from knuckleflow.datasets.record import Record
from knuckleflow.errors import InputError
from knuckleflow.study.schema import Dataset


def plain(dataset: Dataset, records: dict[str, Record]) -> dict[str, Record]:
    """Any folder. `metadata`, if given, says who is in each image."""
    if dataset.metadata and records:
        apply_metadata(dataset.metadata, records)
    return records


def polyu_hd(dataset: Dataset, records: dict[str, Record]) -> dict[str, Record]:
    """PolyU Hand Dorsal: right hands, named `<subject>_...`. Its `Segmented Images` are not hand photographs."""
    hands = {image: record for image, record in records.items() if "segmented images/" not in image.lower()}
    for image, record in hands.items():
        subject, separator, _ = PurePosixPath(image).name.partition("_")
        record.subject, record.side = (subject if separator else None), "right"
    return plain(dataset, hands)


def hands_11k(dataset: Dataset, records: dict[str, Record]) -> dict[str, Record]:
    """11k Hands: `HandInfo.csv` gives the subject and the aspect. Palms are not part of the dataset."""
    nearby = (folder / "HandInfo.csv" for folder in (dataset.images, *dataset.images.parents[:2]))
    info = dataset.metadata or next((path for path in nearby if path.is_file()), None)
    if info is None:
        raise InputError(f"no HandInfo.csv in or above {dataset.images}; give its path as `metadata`")
    names, palms = ImageNames(records), set()
    for place, row in read_rows(info, ("id", "aspectofhand", "imagename")):
        if image := names.find(row["imagename"]):
            aspect, _, side = row["aspectofhand"].partition(" ")
            if choice(place, "aspect", aspect, {"dorsal": False, "palmar": True}):
                palms.add(image)
            # Spreadsheets drop the official zero padding, and that must not move a subject to the other split.
            records[image].subject = row["id"].zfill(7) if row["id"] else None
            records[image].side = choice(place, "side", side.strip(), SIDES)
    for record in records.values():
        if record.side is None:
            record.problem = f"no aspect in {info.name}, so it may be a palm"
    return {image: record for image, record in records.items() if image not in palms}


LAYOUTS: dict[str | None, Callable[[Dataset, dict[str, Record]], dict[str, Record]]] = {
    None: plain,
    "polyu-hd": polyu_hd,
    "11k": hands_11k,
}
