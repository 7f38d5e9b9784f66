import csv

import pytest
from openpyxl import Workbook

from knuckleflow.errors import InputError

from exports import read

FIRST = "001_left_1.jpg"


def test_a_workbook_gives_the_same_as_the_csv(lab):
    folder, book = lab / "scans", Workbook()
    book.active.append(["Notes on the session"])
    sheet = book.create_sheet("Hands")
    for row in (["Photo"], [], ["File name", "Subject ID", "Hand"], []):
        sheet.append(row)
    for image, subject, side in list(csv.reader((folder / "metadata.csv").read_text().splitlines()))[1:]:
        sheet.append([image, int(subject) if side == "left" else subject, side[0].upper()])
        sheet.cell(sheet.max_row, 2).number_format = "000"
    book.save(folder / "hands.xlsx")
    rows = read(folder / "images", metadata=folder / "hands.xlsx")[0]
    assert rows == read(folder / "images", metadata=folder / "metadata.csv")[0]
    assert (rows[FIRST]["subject"], rows[FIRST]["side"]) == ("001", "left")


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("m.csv", f"image,subject,subject\n{FIRST},1,2".encode(), "two columns are called subject"),
        ("m.csv", f"image,subject\n{FIRST},Doe, J.".encode(), "line 2 has more cells"),
        ("m.csv", f'image,subject\n{FIRST},"1\n001_left_2.jpg,1'.encode(), "never closed"),
        ("m.csv", f"image,subject\n{FIRST},Müller".encode("cp1252"), "save it as CSV in UTF-8"),
        ("m.xlsx", b"no workbook", "can't read"),
        ("m.csv", f"image,side\n{FIRST},up\n001_left_2.jpg,down".encode(), "(?s)line 2.*'up'.*line 3.*'down'"),
    ],
)
def test_what_cannot_be_read_says_why(lab, name, data, message):
    (lab / name).write_bytes(data)
    with pytest.raises(InputError, match=message):
        read(lab / "scans/images", metadata=lab / name)


def test_ids_that_differ_in_their_zeros_are_noted(lab):
    (lab / "m.csv").write_text(f"image,subject\n{FIRST},007\n001_left_2.jpg,7")
    assert "'007' and '7'" in read(lab / "scans/images", metadata=lab / "m.csv")[1][0]
