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
    assert "'007' and '7'" in read(lab / "scans/images", metadata=lab / "m.csv")[1][-1]


def test_merged_cells_and_a_sheet_for_each_session(lab):
    book = Workbook()
    for sheet, subject in ((book.active, "001"), (book.create_sheet(), "002")):
        for row in (["image", "subject", "side"], [f"{subject}_left_1.jpg", subject, "L"], [f"{subject}_left_2.jpg"]):
            sheet.append(row)
        sheet.merge_cells("B2:B3")
        sheet.merge_cells("C2:C3")
    book.save(lab / "m.xlsx")
    rows, notes = read(lab / "scans/images", metadata=lab / "m.xlsx")
    assert [(row["subject"], row["side"]) for image, row in sorted(rows.items()) if "left" in image] == [
        ("001", "left")
    ] * 2 + [("002", "left")] * 2
    assert notes == ["m.xlsx has no row for 4 images, such as 001_right_1.jpg"]


def test_roboflows_copies_keep_their_subject_and_share_a_split(lab):
    images = lab / "snapshots/images"
    for path in list(images.iterdir()):
        for copy in range(1 if path.name == FIRST else 3):
            path.with_name(f"{path.stem}_jpg.rf.{copy}abc.jpg").write_bytes(path.read_bytes() + bytes(copy))
        path.unlink()
    assert len({(image.partition(".rf.")[0], row["split"]) for image, row in read(images)[0].items()}) == 12
    rows = read(images, metadata=lab / "snapshots/metadata.csv")[0]
    assert all(row["subject"] == image[:3] for image, row in rows.items())
    assert [row["side"] for row in rows.values() if row["side"]] == ["left"]
