"""Subjects, sides and splits from a spreadsheet."""

import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from knuckleflow.anatomy import Side
from knuckleflow.datasets.names import ImageNames, original_of
from knuckleflow.datasets.record import Record
from knuckleflow.errors import InputError, unknown
from knuckleflow.formats.spreadsheets import IMAGE, Row, read_rows

T = TypeVar("T")

COLUMNS = {
    "image": IMAGE,
    "subject": (
        "subject",
        "subjectid",
        "subjectno",
        "subjectnumber",
        "participant",
        "participantid",
        "person",
        "personid",
    ),
    "side": ("side", "handside", "hand", "lr"),
    "split": ("split", "subset"),
}
_SIDES: dict[str, Side] = {"left": "left", "l": "left", "right": "right", "r": "right"}
_SIDES |= {"left hand": "left", "lh": "left", "right hand": "right", "rh": "right"}
SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("val", "valid", "validation"), "validation"
)


def read_metadata(path: Path) -> list[Row]:
    """A title may be the one word `Photo`, so a header needs a second column."""
    return read_rows(
        path, COLUMNS, lambda names: "image" in names and len(names - {""}) > 1, "`image` and another column"
    )


def choice(place: str, what: str, value: str, choices: Mapping[str, T]) -> T | None:
    """Read a cell that is blank or one of a few words."""
    if value and value.lower() not in choices:
        raise InputError(f"{place}: {unknown(what, value, choices)}")
    return choices.get(value.lower())


def match_rows(rows: list[Row], path: Path, names: ImageNames) -> list[list[Record]]:
    """Each row's image, or else the copies that Roboflow made of it."""
    copies = defaultdict(list)
    for image, record in names.records.items():
        if ".rf." in image and (original := original_of(image)):
            copies[original].append(record)
    listed, originals = [row["image"] for _, row in rows], ImageNames({name: Record(name) for name in copies}, [])
    own, sources = (each.match(listed, path, complete=False) for each in (names, originals))
    return [[one] if one else copies[source.image] if source else [] for one, source in zip(own, sources, strict=True)]


def apply_facts(rows: list[Row], path: Path, names: ImageNames, traits: Sequence[str]) -> None:
    """Fill in `subject`, `side`, `split` and some `traits` from their columns. Rows of absent images are skipped."""
    for trait in traits:
        if rows and trait not in rows[0][1]:
            raise InputError(f"`breakdowns` in {path}: {unknown('column', trait, rows[0][1])}")
    seen: dict[str, object] = {}
    matched = match_rows(rows, path, names)
    if not any(matched):
        raise InputError(f"{path} names none of the images, such as {next(iter(names.records))}")
    for place, row, record, augmented in (
        (place, row, each, len(own) > 1) for (place, row), own in zip(rows, matched, strict=True) for each in own
    ):
        with names.gathering():
            subject = unicodedata.normalize("NFC", row.get("subject", ""))
            side = None if augmented else choice(place, "side", row.get("side", ""), _SIDES)  # It may be mirrored.
            facts = (subject, side, choice(place, "split", row.get("split", ""), SPLITS))
            record.traits = {trait: row[trait].casefold() for trait in traits}
            if seen.setdefault(record.image, (facts, record.traits)) != (facts, record.traits):
                raise InputError(f"{place}: {record.image} is listed twice, with different values")
            record.subject, record.side, record.split = facts[0] or record.subject, side or record.side, facts[2]
    if unlisted := sorted(names.records.keys() - {record.image for own in matched for record in own}):
        names.notes.append(f"{path.name} has no row for {len(unlisted)} images, such as {unlisted[0]}")
    _note_alike({record.subject for own in matched for record in own if record.subject}, path, names.notes)


def _note_alike(subjects: set[str], path: Path, notes: list[str]) -> None:
    spellings: dict[str, str] = {}
    for subject in sorted(subjects):
        if (first := spellings.setdefault(subject.casefold().lstrip("0").removesuffix(".0"), subject)) != subject:
            notes.append(f"{path.name} has the subjects '{first}' and '{subject}', who count as two people")
            return
