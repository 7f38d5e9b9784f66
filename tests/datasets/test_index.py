import json
import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from knuckleflow.anatomy import centres
from knuckleflow.boxes import answers, box_table
from knuckleflow.datasets.index import index_dataset
from knuckleflow.datasets.names import ImageNames
from knuckleflow.datasets.record import Record
from knuckleflow.datasets.splits import hashed_split
from knuckleflow.demo.datasets import SCANS, SNAPSHOTS, Style, write_dataset
from knuckleflow.errors import InputError
from knuckleflow.study.schema import Dataset

FIRST = "001_left_1.jpg"


def index(folder, **fields):
    boxes = folder / "labels" if (folder / "labels").exists() else folder / "boxes.json"
    defaults = {"images": folder / "images", "boxes": boxes, "metadata": folder / "metadata.csv"}
    return index_dataset(Dataset(**defaults | fields), folder / "memory.parquet")


def rows(found):
    return {row["image"]: row for row in found.images.to_pylist()}


def edit_json(path, change):
    data = json.loads(path.read_text())
    change(data)
    path.write_text(json.dumps(data))


def test_yolo_with_derived_fingers_gives_the_boxes_of_coco(tmp_path):
    for name, writer in (("yolo", SCANS.write_labels), ("coco", SNAPSHOTS.write_labels)):
        write_dataset(tmp_path / name, Style(SCANS.scene, 180, writer), subjects=range(4), pictures=1, seed=3)
    yolo, coco = (index(tmp_path / name).images["boxes"].to_pylist() for name in ("yolo", "coco"))
    assert len(yolo) == 8
    np.testing.assert_allclose(yolo, coco, atol=0.02)


def test_unchanged_images_are_not_read_again(lab):
    assert [index(lab / "scans").files_read for _ in range(2)] == [8, 0]
    with (lab / "scans/images" / FIRST).open("ab") as file:
        file.write(b"\0")
    assert index(lab / "scans").files_read == 1
    (lab / "scans/memory.parquet").write_bytes(b"damaged")
    assert index(lab / "scans").files_read == 8


def test_unreadable_images_and_copies_are_named_and_left_out(lab):
    images = lab / "scans/images"
    (images / FIRST).write_bytes((images / FIRST).read_bytes()[:3000])
    (images / "empty.PNG").touch()
    (images / "._hidden.jpg").touch()
    shutil.copy(images / "002_left_1.jpg", images / "000.jpg")
    found = index(lab / "scans")
    reasons = dict(found.left_out)
    assert reasons.keys() == {FIRST, "empty.PNG", "000.jpg"}
    assert "truncated" in reasons[FIRST]
    assert "copy of 002_left_1.jpg" in reasons["000.jpg"]
    assert len(found.images) == 7


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda lines: lines[1:], "3 mcp boxes; expected 4 of each"),
        (lambda lines: [*lines, "1 0.5 0.5"], "line 13 is not five numbers"),
        (lambda lines: [*lines, "7 0.5 0.5 0.1 0.1"], "class 7"),
        (lambda lines: [*lines[1:], "0 200 200 30 30"], "fractions, not pixels"),
        (lambda lines: [*lines[1:], "0 0.5 0.5 0 0.1"], "no area"),
        (lambda lines: [*lines[1:], "0 nan 0.5 0.1 0.1"], "not a number"),
        (lambda lines: [], "no knuckle boxes"),
    ],
)
def test_a_faulty_label_file_costs_one_image(lab, change, message):
    path = lab / "scans/labels/001_left_1.txt"
    path.write_text("\n".join(change(path.read_text().splitlines())))
    found = rows(index(lab / "scans"))
    assert [name for name, row in found.items() if row["boxes"] is None] == [FIRST]
    assert found[FIRST]["label_problem"].startswith("labels/001_left_1.txt: ")
    assert message in found[FIRST]["label_problem"]


def test_a_faulty_coco_box_costs_one_image(lab):
    edit_json(lab / "snapshots/boxes.json", lambda data: data["annotations"][0].update(bbox=None))
    assert [name for name, row in rows(index(lab / "snapshots")).items() if row["boxes"] is None] == [FIRST]


def test_coco_labels_made_on_a_resized_copy_are_scaled(lab):
    before = rows(index(lab / "snapshots"))[FIRST]["boxes"]
    edit_json(lab / "snapshots/boxes.json", lambda data: data["images"][0].update(width=768, height=768))
    np.testing.assert_allclose(rows(index(lab / "snapshots"))[FIRST]["boxes"], np.divide(before, 2))


def test_a_side_is_never_assumed(lab):
    assert all("side" in row["label_problem"] for row in rows(index(lab / "scans", metadata=None)).values())
    assert {row["side"] for row in rows(index(lab / "scans", metadata=None, side="left")).values()} == {"left"}


def test_metadata_as_a_spreadsheet_saves_it(lab):
    before, path = index(lab / "scans").images, lab / "scans/metadata.csv"
    text = path.read_text().replace(",left", ",L").replace(",", ";").replace("image;subject", "Image; Subject")
    path.write_text(f"My hands;;\n\n{text};;\n", encoding="utf-8-sig")
    assert index(lab / "scans").images == before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("picture,side\n", "no header row"),
        ("image,side\nelse.jpg,left\n", "names none of the images"),
        (f"image,side\n{FIRST},lfet\n", "line 2: unknown side 'lfet'; did you mean 'left'"),
        (f"image,side\n{FIRST},left\n{FIRST},right\n", "listed twice"),
        (f"image,subject,split\n{FIRST},1,train\n001_left_2.jpg,1,test\n", "subject 1 in both"),
    ],
)
def test_bad_metadata_stops_the_run(lab, text, message):
    (lab / "scans/metadata.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        index(lab / "scans")


def test_splits_share_no_subject(lab):
    found = rows(index(lab / "snapshots")).values()
    assert {row["split"] for row in found} == {"train", "test"}
    assert len({(row["subject"], row["split"]) for row in found}) == 6
    assert {row["split"] for row in rows(index(lab / "snapshots", split="train")).values()} == {"train"}


@pytest.mark.parametrize("share", [0.5, 0.8])
def test_the_hashed_share(share):
    assert np.mean([hashed_split(str(i), share) == "train" for i in range(4000)]) == pytest.approx(share, abs=0.03)


def test_the_11k_layout_takes_dorsal_images_only(lab):
    header = "id,age,aspectOfHand,imageName,split\n"
    lines = f'"0000007",20,"dorsal left","{FIRST}",val\n7,20,palmar left,001_left_2.jpg\n8,20,dorsal right,absent.jpg\n'
    (lab / "scans/HandInfo.csv").write_text(header + lines)
    found = index(lab / "scans", layout="11k", metadata=None)
    assert [(row["image"], row["subject"], row["side"]) for row in rows(found).values()] == [(FIRST, "0000007", "left")]
    assert (len(found.left_out), rows(found)[FIRST]["split"]) == (6, "validation")


def test_the_polyu_layout_skips_segmented_images(lab):
    for source, target in (
        (FIRST, "Original Images/1-501/195_IMG_1.JPG"),
        ("001_left_2.jpg", "Segmented Images/195_1.jpg"),
    ):
        (lab / "hd" / target).parent.mkdir(parents=True)
        shutil.copy(lab / "scans/images" / source, lab / "hd" / target)
    (row,) = index(lab / "scans", images=lab / "hd", layout="polyu-hd", metadata=None, boxes=None).images.to_pylist()
    assert (row["image"], row["subject"], row["side"]) == ("Original Images/1-501/195_IMG_1.JPG", "195", "right")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("a/1.jpg", "a/1.jpg"),
        ("C:\\Data\\B\\1.JPG", "b/1.jpg"),
        ("b/1", "b/1.jpg"),
        ("x/2.jpg", "2.png"),
        ("c/1.jpg", None),
        ("3", "3.jpg"),
    ],
)
def test_image_names(name, expected):
    (found,) = names_of("a/1.jpg", "b/1.jpg", "2.png", "3.jpg", "old/3.jpg").match([name], Path("labels"))
    assert (found and found.image) == expected


def names_of(*images):
    return ImageNames({image: Record(image) for image in images}, [])


def test_an_ambiguous_name_is_skipped_and_noted_unless_all_are():
    names = names_of("a/1.jpg", "b/1.jpg", "2.jpg")
    assert [found and found.image for found in names.match(["1.jpg", "2.jpg"], Path("labels"))] == [None, "2.jpg"]
    assert "a/1.jpg or b/1.jpg" in names.notes[0]
    with pytest.raises(InputError, match=r"a/1\.jpg or b/1\.jpg"):
        names.match(["1.jpg"], Path("labels"))


def test_linked_folders_are_followed_once(lab):
    (lab / "scans/images/more").symlink_to(lab / "snapshots/images")
    (lab / "scans/images/loop").symlink_to(lab / "scans/images")
    found = index(lab / "scans", boxes=None, metadata=None)
    assert (len(found.images), found.left_out) == (8 + 12, [])


def test_an_unreadable_images_labels_go_to_no_other_image(lab):
    for folder, suffix in (("images", "jpg"), ("labels", "txt")):
        (lab / "scans" / folder / "day2").mkdir()
        (lab / "scans" / folder / f"day2/001_left_1.{suffix}").write_text("broken")
    assert rows(index(lab / "scans"))[FIRST]["boxes"] is not None


def test_what_is_passed_over_is_noted(lab):
    (lab / "snapshots/images/002_left_1.jpg").unlink()
    (lab / "snapshots/images" / os.fsdecode(b"m\xfcller.jpg")).touch()

    def spoil(data):
        data["categories"][0]["name"] = "index_mpc"
        data["annotations"].append({"image_id": 99, "category_id": 2, "bbox": [1, 1, 5, 5]})

    edit_json(lab / "snapshots/boxes.json", spoil)
    name, absent, ignored = index(lab / "snapshots").notes
    assert "not UTF-8" in name
    assert "2 images that aren't in the folder, such as 002_left_1.jpg" in absent
    assert "'index_mpc' (11)" in ignored


def test_words_for_a_missing_value_are_blank(lab):
    (lab / "scans/metadata.csv").write_text(f"image,subject,side\n{FIRST},N/A,unknown\n")
    row = rows(index(lab / "scans"))[FIRST]
    assert (row["subject"], row["side"]) == (None, None)


def test_openpose_and_coco_keypoints_give_the_knuckles(lab):
    row = rows(index(lab / "scans"))[FIRST]
    expected = centres(np.reshape(row["boxes"], (12, 4)))
    landmarks = np.ones((21, 3))
    landmarks[[5, 6, 7, 9, 10, 11, 13, 14, 15, 17, 18, 19], :2] = expected
    landmarks[19, 2], expected[11] = 0, np.nan
    flat = landmarks.ravel().tolist()
    (lab / "openpose").mkdir()
    person = {"hand_left_keypoints_2d": flat, "hand_right_keypoints_2d": [9, 9, 0.01] * 21}
    (lab / "openpose/001_left_1_keypoints.json").write_text(json.dumps({"people": [person]}))
    (lab / "openpose/001_left_2_keypoints.json").write_text("{")
    coco = {
        "images": [{"id": 1, "file_name": FIRST}],
        "categories": [{"id": 1, "name": "hand"}],
        "annotations": [{"image_id": 1, "category_id": 1, "keypoints": flat}],
    }
    (lab / "points.json").write_text(json.dumps(coco))
    found = index(lab / "scans", keypoints={"openpose": lab / "openpose", "coco": lab / "points.json"})
    for name in ("openpose", "coco"):
        np.testing.assert_allclose(centres(answers(found.imported[name], [row["sha256"]])[0]), expected)
    assert [image for image, _ in found.left_out] == ["001_left_2.jpg"]


@pytest.mark.parametrize(
    ("image", "scale", "message"), [("else.jpg", 100, "no knuckles for any"), (FIRST, 0.3, "fractions")]
)
def test_predictions_that_cannot_be_meant_are_an_error(lab, image, scale, message):
    pq.write_table(box_table([image], np.array([0]), np.arange(4.0) * scale, np.array([1.0])), lab / "theirs.parquet")
    with pytest.raises(InputError, match=message):
        index(lab / "scans", predictions={"theirs": lab / "theirs.parquet"})
