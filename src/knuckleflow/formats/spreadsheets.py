"""The rows of a CSV, xlsx or Parquet file, as text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pyarrow as pa
import pyarrow.parquet as pq

from knuckleflow.errors import InputError

SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet")
IMAGE = ("image", "filename", "file", "imagename", "imagefile", "imagepath", "filepath", "path", "photo", "imageid")
_BLANKS = ("", "-", "?", "na", "n/a", "#n/a", "nan", "none", "null", "unknown")
_WORKBOOKS = (".xlsx", ".xlsm")
_ABOVE_HEADER = 100  # rows

Row = tuple[str, dict[str, str]]  # its place in the file, and its text by column
_Lines = Iterator[tuple[str, Sequence[str]]]


class NoHeader(InputError):
    """The file is readable, and is not the table that was looked for."""


def _text(value: Any, number_format: str = "") -> str:
    """A whole number keeps the leading zeros that its cell shows."""
    if isinstance(value, int | float) and float(value).is_integer():
        return str(int(value)).zfill(len(number_format) if set(number_format) == {"0"} else 0)
    return "" if value is None else str(value)


def _csv_lines(path: Path, text: str, delimiter: str) -> _Lines:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        if cells and cells[-1].endswith("\n") and text.count('"') % 2:
            raise InputError(f"{path}: the quotation mark before {cells[-1][:40]!r} is never closed")
        yield f"{path}, line {reader.line_num}", cells


def _readings(path: Path) -> Iterator[_Lines]:
    """The ways in which a file may hold a table: a workbook's sheets, or text under each separator."""
    if (suffix := path.suffix.lower()) == ".parquet":
        table = pq.read_table(path)
        records = [table.column_names, *zip(*(map(_text, each.to_pylist()) for each in table.columns), strict=True)]
        yield ((f"{path}, row {number}", cells) for number, cells in enumerate(records))
    elif suffix in _WORKBOOKS:
        from openpyxl import load_workbook

        for sheet in load_workbook(io.BytesIO(path.read_bytes()), data_only=True):
            rows = [[_text(cell.value, cell.number_format or "") for cell in cells] for cells in sheet.iter_rows()]
            for merged in sheet.merged_cells.ranges:  # A cell that spans rows holds for each.
                for row in rows[merged.min_row : merged.max_row]:
                    row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
            yield ((f"{path}, {sheet.title} row {number}", cells) for number, cells in enumerate(rows, start=1))
    else:
        text = path.read_text(encoding="utf-8-sig") + "\n"
        yield from (_csv_lines(path, text, delimiter) for delimiter in ",;\t|")


def _header(cells: Sequence[str], aliases: Mapping[str, Sequence[str]]) -> list[str]:
    """Each name in lower case. A column that is wanted takes the place of the first of its aliases that is there."""
    names = [" ".join(cell.lower().split()) for cell in cells]
    plain = [re.sub(r"[\W_]", "", name) for name in names]
    for wanted, spellings in aliases.items():
        found = next((spelling for spelling in spellings if spelling in plain), None)
        others = [f"other {name}" if found and name == wanted else name for name in names]
        names = [wanted if own == found else name for name, own in zip(others, plain, strict=True)]
    return names


def _rows(lines: _Lines, header: list[str]) -> Iterator[Row]:
    for place, cells in lines:
        stripped = ["" if (text := cell.strip()).lower() in _BLANKS else text for cell in cells]
        if any(stripped[len(header) :]) and ", line " in place:
            raise InputError(f"{place} has more cells than the header; put text that holds a separator in quotes")
        if any(stripped):
            yield place, dict(zip(header, stripped + [""] * len(header), strict=False))


def read_rows(
    path: Path, aliases: Mapping[str, Sequence[str]], fits: Callable[[set[str]], bool], columns: str
) -> list[Row]:
    """The rows below the first header that `fits`, of every sheet. `columns` says in words which it needs.

    Words for a missing value become blank, or every `unknown` subject would be one person.
    """
    found: list[list[Row]] = []
    try:
        for lines in _readings(path):
            for place, cells in islice(lines, _ABOVE_HEADER):
                if fits(set(header := _header(cells, aliases))):
                    if twice := [name for name, count in Counter(header).items() if count > 1 and name in aliases]:
                        raise InputError(f"{place}: two columns are called {twice[0]}; remove one")
                    found.append(list(_rows(lines, header)))
                    break
            if found and path.suffix.lower() not in _WORKBOOKS:
                break
    except InputError:
        raise
    except (OSError, ValueError, KeyError, SyntaxError, csv.Error, BadZipFile, pa.ArrowException) as error:
        raise InputError(f"can't read {path} ({error}); save it as CSV in UTF-8, or as xlsx") from error
    if not found:
        raise NoHeader(f"{path} has no header row with {columns}")
    blank = {name: "" for rows in found for _, row in rows[:1] for name in row}
    return [(place, blank | row) for rows in found for place, row in rows]
