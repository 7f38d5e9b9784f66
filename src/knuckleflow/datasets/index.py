"""Reading a dataset's folder, metadata and labels into one table."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from knuckleflow.anatomy import KNUCKLES
from knuckleflow.datasets.fingerprints import Fingerprint, fingerprint_images
from knuckleflow.datasets.keypoints import label_from_keypoints, read_keypoints
from knuckleflow.datasets.labels import apply_labels
from knuckleflow.datasets.layouts import LAYOUTS, SIZES
from knuckleflow.datasets.names import ImageNames, list_files
from knuckleflow.datasets.predictions import keyed_by_hash, read_predictions
from knuckleflow.datasets.record import Record
from knuckleflow.datasets.selection import TRAIT
from knuckleflow.datasets.splits import assign_splits
from knuckleflow.errors import InputError
from knuckleflow.images import SUFFIXES
from knuckleflow.study.schema import Dataset

_LISTED = 10
_OUTSIDE_LAYOUT = Fingerprint(problem="not part of the layout")
_COLUMNS = dict.fromkeys(("image", "sha256", "subject", "side", "split", "label_problem"), pa.string())
_COLUMNS |= dict.fromkeys(("width", "height"), pa.int32())


@dataclass(frozen=True)
class Index:
    """A dataset as it is now."""

    images: pa.Table  # one row per usable image, in the order of their hashes
    imported: dict[str, pa.Table]  # predictions and keypoints, whose `image` is the hash
    left_out: list[tuple[str, str]]  # image and reason
    notes: list[str]
    files_read: int
    records: list[Record]  # of every readable image, copies too
    errors: list[str]  # what must be put right before a run
    all_read: bool  # whether every file that was listed could be read


def index_dataset(dataset: Dataset, memory: Path, labels_memory: Path | None = None) -> Index:
    """Look at a dataset's files. The two memories are files that keep image hashes and labels between runs."""
    if errors := (found := survey_dataset(dataset, memory, labels_memory)).errors:
        more = [f"and {len(errors) - _LISTED} more, which `knuckleflow check` lists"] * (len(errors) > _LISTED)
        raise InputError("\n".join(errors[:_LISTED] + more))
    return found


def survey_dataset(dataset: Dataset, memory: Path, labels_memory: Path | None = None) -> Index:
    """As `index_dataset`, but it goes on after each fault that it can."""
    if not dataset.images.is_dir():
        raise InputError(f"`images` must be a folder, and {dataset.images} is a file")
    notes: list[str] = []
    names = ImageNames({image: Record(image) for image in list_files(dataset.images, SUFFIXES, notes)}, notes)
    records = LAYOUTS[dataset.layout](dataset, names) if names.records else []
    if not records:
        raise InputError(f"no images of this layout in {dataset.images}; looked for {', '.join(sorted(SUFFIXES))}")
    records = _with_enough(records, dataset.min_images, notes)
    prints, files_read = fingerprint_images(dataset.images, [record.image for record in records], memory)
    for image, record in names.records.items():
        seen = prints.get(image, _OUTSIDE_LAYOUT)
        _, record.sha256, record.width, record.height, record.orientation, record.thumbnail, problem = seen
        record.problem, record.side = record.problem or problem, record.side or dataset.side
        size = SIZES.get(dataset.layout or "")
        if size and not record.problem and (record.width, record.height) != size:
            record.problem = (
                f"it is not {size[0]}x{size[1]} as {dataset.layout}'s are; for cut images use `layout: folders`"
            )

    readable = [record for record in records if not record.problem]
    if not readable:
        raise InputError(f"no usable image in {dataset.images}; for example, {records[0].image}: {records[0].problem}")
    if dataset.boxes:
        with names.gathering():
            apply_labels(dataset.boxes, dataset.images, dataset, names, labels_memory)
    with names.gathering():
        assign_splits(readable, dataset.split)

    imported, left_out = {}, []
    for name, path in dataset.predictions.items():
        with names.gathering():
            imported[name] = keyed_by_hash(read_predictions(path, dataset.boxes, names), names, path)
    for name, path in dataset.keypoints.items():
        with names.gathering():
            points, faults = read_keypoints(path, dataset.boxes, names)
            imported[name] = keyed_by_hash(points, names, path)
            if name == dataset.boxes_from:
                label_from_keypoints(points, readable)
            left_out += [(image, f"counted as missed by {name}: {fault}") for image, fault in faults.items()]
    usable = _without_copies(readable)
    left_out += [(record.image, record.problem) for record in records if record.problem]
    errors = [line for error in names.errors for line in error.splitlines()]
    all_read = not names.unread and all(seen.status for seen in prints.values())
    return Index(_table(usable), imported, left_out, notes, files_read, readable, errors, all_read)


def _table(records: list[Record]) -> pa.Table:
    columns = {name: pa.array([getattr(each, name) for each in records], kind) for name, kind in _COLUMNS.items()}
    labelled = np.array([each.boxes is not None for each in records])
    corners = np.array([each.boxes for each in records if each.boxes is not None], float).ravel()
    ends = np.cumsum(np.append(0, labelled * 4 * len(KNUCKLES)), dtype=np.int32)
    columns["boxes"] = pa.ListArray.from_arrays(ends, corners, mask=pa.array(~labelled))
    for trait in dict.fromkeys(trait for record in records for trait in record.traits):
        columns[f"{TRAIT}{trait}"] = pa.array([each.traits.get(trait, "") for each in records])
    return pa.table(columns)


def _with_enough(records: list[Record], least: int, notes: list[str]) -> list[Record]:
    """The images of subjects that have at least so many. The others are not part of the dataset, and aren't read."""
    if least == 1:
        return records
    counts = Counter(record.subject for record in records if record.subject)
    kept = [record for record in records if counts[record.subject or ""] >= least]
    if not kept:
        most = f"no subject has more than {max(counts.values())}" if counts else "no image has a subject; set `layout`"
        raise InputError(f"`min_images` is {least}, and {most}")
    if len(kept) < len(records):
        subjects = len({record.subject for record in kept})
        notes.append(
            f"`min_images` keeps {subjects} of {len(counts)} subjects, and {len(kept)} of {len(records)} images"
        )
    return kept


def _without_copies(records: Iterable[Record]) -> list[Record]:
    """Keep one of each set of byte-identical images: a labelled one, and then one whose subject is known."""
    kept: dict[str, Record] = {}
    for record in sorted(records, key=lambda each: (each.sha256, each.boxes is None, each.subject is None, each.image)):
        if (first := kept.setdefault(record.sha256, record)) is not record:
            record.problem = f"a byte-identical copy of {first.image}, which counts once"
            if record.subject and first.subject != record.subject:
                record.problem += f", though their subjects differ ({record.subject} and {first.subject})"
            if {first.split, record.split} == {"train", "test"}:
                record.problem += f", in the {first.split} split; this one was in the {record.split} split"
    return list(kept.values())
