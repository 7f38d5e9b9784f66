"""Subjects, sides and splits from a CSV file."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from knuckleflow.anatomy import Side
from knuckleflow.datasets.names import ImageNames
from knuckleflow.errors import InputError, unknown

T = TypeVar("T")

_BLANKS = ("", "-", "?", "na", "n/a", "nan", "none", "null", "unknown")
_SIDES: dict[str, Side] = {"left": "left", "l": "left", "right": "right", "r": "right"}
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("val", "valid", "validation"), "validation"
)


def read_rows(path: Path, required: tuple[str, ...]) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield each row below the header as its place in the file, and its text by lower-case column name.

    Words for a missing value become blank, or every `unknown` subject would be one person.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
        for delimiter in ",;\t":
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            for row in reader:
                if set(required) <= set(header := [cell.strip().lower() for cell in row]):
                    for cells in reader:
                        if any(stripped := ["" if cell.strip().lower() in _BLANKS else cell.strip() for cell in cells]):
                            padded = stripped + [""] * len(header)
                            yield f"{path}, line {reader.line_num}", dict(zip(header, padded, strict=False))
                    return
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError(f"can't read {path} ({error}); save it as CSV in UTF-8") from error
    raise InputError(f"{path} has no header row with the columns {', '.join(required)}")


def choice(place: str, what: str, value: str, choices: Mapping[str, T]) -> T | None:
    """Read a cell that is blank or one of a few words."""
    if value and value.lower() not in choices:
        raise InputError(f"{place}: {unknown(what, value, choices)}")
    return choices.get(value.lower())


def apply_facts(rows: list[tuple[str, dict[str, str]]], path: Path, names: ImageNames, traits: Sequence[str]) -> None:
    """Fill in `subject`, `side`, `split` and some `traits` from their columns. Rows of absent images are skipped."""
    for trait in traits:
        if rows and trait not in rows[0][1]:
            raise InputError(f"`breakdowns` in {path}: {unknown('column', trait, rows[0][1])}")
    seen: dict[str, object] = {}
    matched = names.match([row["image"] for _, row in rows], path, complete=False)
    for (place, row), record in zip(rows, matched, strict=True):
        if record:
            side = choice(place, "side", row.get("side", ""), _SIDES)
            facts = (row.get("subject"), side, choice(place, "split", row.get("split", ""), _SPLITS))
            record.traits = {trait: row[trait].casefold() for trait in traits}
            if seen.setdefault(record.image, (facts, record.traits)) != (facts, record.traits):
                raise InputError(f"{place}: {record.image} is listed twice, with different values")
            record.subject, record.side, record.split = facts[0] or record.subject, side or record.side, facts[2]
    if not seen:
        raise InputError(f"{path} names none of the images, such as {next(iter(names.records))}")
