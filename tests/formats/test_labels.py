import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image

from knuckleflow.anatomy import parse_class
from knuckleflow.errors import InputError

import exports
from exports import NAMES, SIZED, WRITERS, labelled, read

FIRST = "001_left_1.jpg"
each_format = pytest.mark.parametrize("write", WRITERS)


@pytest.fixture
def scans(lab):
    """The folder, and its true labels. Its images are 400x360."""
    folder = lab / "scans"
    return folder, labelled(read(folder / "images", folder / "labels", metadata=folder / "metadata.csv")[0])


def changed(labels, change, size=None):
    return {
        image: (size or own, [(name, change(box)) for name, box in boxes]) for image, (own, boxes) in labels.items()
    }


def assert_reads(folder, path, labels, within=1e-6, **settings):
    rows, notes = read(folder / "images", path, **settings)
    found = labelled(rows)
    assert found.keys() == labels.keys(), [row["label_problem"] for row in rows.values()]
    for image, (_, boxes) in labels.items():
        np.testing.assert_allclose([box for _, box in found[image][1]], [box for _, box in boxes], atol=within)
    return " ".join(notes)


def problems(folder, path, **settings):
    rows = read(folder / "images", path, **settings)[0]
    return {image: row["label_problem"] for image, row in rows.items() if row["label_problem"]}


@each_format
def test_every_format_gives_the_same_boxes(scans, write):
    folder, labels = scans
    assert assert_reads(folder, write(labels, folder), labels) == ""


@each_format
def test_the_real_labels_in_every_format(shared, tmp_path, write):
    data = shared / "data/hd-boxes"
    (tmp_path / "images").mkdir()
    for image in (data / "images").iterdir():
        (tmp_path / "images" / image.name).symlink_to(image)
    labels = labelled(read(tmp_path / "images", data / "labels", side="right")[0], ["mcp", "pip", "dip"] * 4)
    assert len(labels) == 143
    assert_reads(tmp_path, write(labels, tmp_path), labels, side="right")


def turn_photographs(folder, orientation):
    """Store each as a camera would. Gives where a box of the upright image lies on the stored pixels."""
    flips = Image.Transpose
    back = {2: flips.FLIP_LEFT_RIGHT, 3: flips.ROTATE_180, 4: flips.FLIP_TOP_BOTTOM, 5: flips.TRANSPOSE}
    back = (back | {6: flips.ROTATE_90, 7: flips.TRANSVERSE, 8: flips.ROTATE_270})[orientation]
    (exif := Image.Exif())[0x0112] = orientation
    for path in (folder / "images").iterdir():
        (stored := Image.open(path).transpose(back)).save(path, exif=exif)

    def moved(box):
        (mask := Image.new("1", (400, 360))).paste(1, [int(value) for value in box])
        return mask.transpose(back).getbbox()

    return moved, stored.size


@pytest.mark.parametrize("write", SIZED)
def test_the_stated_size_shows_whether_a_turned_photograph_was_labelled_upright(scans, write):
    folder, labels = scans[0], changed(scans[1], lambda box: np.round(box).tolist())
    moved, size = turn_photographs(folder, 6)
    assert_reads(folder, write(labels, folder), labels, voc_origin=0)
    assert_reads(folder, write(changed(labels, moved, size), folder), labels, voc_origin=0)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_yolo_on_a_turned_photograph_needs_the_setting(scans, orientation):
    folder, labels = scans[0], changed(scans[1], lambda box: np.round(box).tolist())
    path = exports.yolo(changed(labels, *turn_photographs(folder, orientation)), folder)
    assert_reads(folder, path, labels, labelled_on="stored")
    assert_reads(folder, exports.yolo(labels, folder), labels, labelled_on="upright")
    assert ["`labelled_on`" in each for each in problems(folder, path).values()] == [True] * 8


@each_format
def test_labels_made_on_a_resized_copy(scans, write):
    folder, labels = scans
    path = write(changed(labels, lambda box: [value / 4 for value in box], (100, 90)), folder)
    if write is exports.extents_parquet:
        assert "`labelled_size`" in read(folder / "images", path)[1][0]
    assert_reads(folder, path, labels, labelled_size={"width": 100, "height": 90} if "parquet" in path.name else None)


@pytest.mark.parametrize(
    ("write", "swaps"),
    [(exports.cvat, "xtl|xbr"), (exports.voc, "ymin|ymax"), (exports.corners_csv, "xmin|xmax")],
)
def test_corners_in_drag_order(scans, write, swaps):
    folder, labels = scans
    path, (one, other) = write(labels, folder), swaps.split("|")
    for file in path.iterdir() if path.is_dir() else [path]:
        file.write_text(re.sub(swaps, lambda found: one if found[0] == other else other, file.read_text()))
    assert_reads(folder, path, labels)


def test_voc_counted_from_0_or_from_1(scans):
    folder, labels = scans[0], changed(scans[1], lambda box: np.round(box).tolist())
    path = exports.voc(changed(labels, lambda box: np.add(box, [1, 1, 0, 0]).tolist()), folder)
    with pytest.raises(InputError, match=r"from 0 or from 1.*`voc_origin`"):
        read(folder / "images", path)
    assert_reads(folder, path, labels, voc_origin=1)
    labels[FIRST][1].append(("ruler", [0, 5, 9, 9]))
    path = exports.voc(labels, folder)
    labels[FIRST][1].pop()
    assert "'ruler' (1)" in assert_reads(folder, path, labels)


def test_decimal_commas_and_grouped_thousands(scans):
    folder, labels = scans
    for file in (path := exports.yolo(labels, folder)).glob("*.txt"):
        file.write_text(file.read_text().replace(".", ","))
    assert_reads(folder, path, labels)
    for marks in (",.", ".,"):
        swap = str.maketrans(",.", marks)
        rows = [
            ";".join([image, name, *(f"{10 * value:,.2f}".translate(swap) for value in box)])
            for image, (_, boxes) in labels.items()
            for name, box in boxes
        ]
        (folder / "boxes.csv").write_text("\n".join(["Image;Class;Left;Top;Right;Bottom", *rows]))
        assert_reads(folder, folder / "boxes.csv", labels, 1e-3, labelled_size={"width": 4000, "height": 3600})


@each_format
def test_stray_doubled_and_overhanging_boxes_are_mended_and_counted(scans, write):
    folder, labels = scans
    size, boxes = labels[FIRST]
    boxes[0][1][1] = -0.7
    near = (boxes[1][0], [value + 0.1 for value in boxes[1][1]])
    path = write(labels | {FIRST: (size, [*boxes, near, boxes[2], ("ring_pip", [9, 9, 9, 9])])}, folder)
    boxes[0][1][1] = 0
    notes = assert_reads(folder, path, labels)
    assert all(words in notes for words in ("1 boxes have no area", "2 boxes are doubled", "1 boxes reach past"))


def test_a_rotated_rectangle_needs_the_setting(scans):
    folder, labels = scans
    labels[FIRST][1][0] = NAMES[0], [100, 100, 140, 120]
    cvat, tasks = exports.cvat({FIRST: labels[FIRST]}, folder), exports.label_studio({FIRST: labels[FIRST]}, folder)
    cvat.write_text(cvat.read_text().replace("<box ", '<box rotation="30" ', 1))
    data = json.loads(tasks.read_text())
    # It turns about its first corner, which for the same rectangle has moved by (20 - 12.32, 10 - 18.66).
    data[0]["annotations"][0]["result"][0]["value"] |= {"rotation": 30, "x": 107.68 / 4, "y": 91.34 / 3.6}
    tasks.write_text(json.dumps(data))
    for path in (cvat, tasks):
        assert "`rotated_boxes`" in problems(folder, path)[FIRST]
        for setting, half in (("enclosing", [22.32, 18.66]), ("inscribed", [18.03, 13.23])):
            box = read(folder / "images", path, rotated_boxes=setting)[0][FIRST]["boxes"][:4]
            np.testing.assert_allclose(box, [*np.subtract([120, 110], half), *np.add([120, 110], half)], atol=0.02)


@pytest.mark.parametrize("write", [exports.coco, exports.cvat, exports.corners_csv])
def test_one_name_in_two_folders_by_windows_paths(scans, write):
    folder, labels = scans
    moves = {FIRST: "day 1/händ.JPG", "002_left_1.jpg": "day 2/händ.JPG"}
    for old, new in moves.items():
        (folder / "images" / new).parent.mkdir()
        (folder / "images" / old).rename(folder / "images" / new)
    labels = {moves.get(image, image): own for image, own in labels.items()}
    assert_reads(folder, write({"D:\\Lab\\" + k.replace("/", "\\"): own for k, own in labels.items()}, folder), labels)
    path = write({image.rpartition("/")[2]: own for image, own in labels.items()}, folder)
    assert "could be day 1/händ.JPG or day 2/händ.JPG" in read(folder / "images", path)[1][0]


def test_an_empty_label_file_is_told_from_a_missing_one(scans):
    folder, labels = scans
    (path := exports.yolo(labels, folder)).joinpath("001_left_1.txt").write_text("")
    (path / "001_left_2.txt").unlink()
    assert problems(folder, path) == {FIRST: "yolo/001_left_1.txt: no knuckle boxes"}
    assert read(folder / "images", path)[0]["001_left_2.jpg"]["boxes"] is None


@pytest.mark.parametrize("write", [exports.voc, exports.labelme])
def test_a_damaged_file_of_one_image_costs_that_image(scans, write):
    folder, labels = scans
    file = next((path := write(labels, folder)).glob("001_left_1.*"))
    file.write_text(file.read_text()[:200])
    assert {image: "can't read" in why for image, why in problems(folder, path).items()} == {FIRST: True}


def test_roboflows_layout_with_its_splits(scans):
    folder, labels = scans
    source = exports.yolo(labels, folder)
    (folder / "images/data.yaml").write_text(f"names: {json.dumps((source / 'obj.names').read_text().split())}")
    (folder / "images/README.roboflow.txt").write_text("Exported")
    moved = {}
    for image, own in labels.items():
        split = "train" if image.startswith("001") else "test"
        moved[f"{split}/images/{image[4:]}"] = own
        for kind, old in (("images", folder / "images" / image), ("labels", source / image.replace("jpg", "txt"))):
            (folder / "images" / split / kind).mkdir(parents=True, exist_ok=True)
            shutil.move(old, folder / "images" / split / kind / old.name[4:])
    assert assert_reads(folder, folder / "images", moved) == ""
    rows = read(folder / "images", split="folders")[0]
    assert all(image.startswith(row["split"]) for image, row in rows.items())


def test_an_image_that_is_labelled_twice(scans):
    folder, labels = scans
    shifted = changed(labels, lambda box: [value + 2 for value in box])
    tasks = [json.loads(exports.label_studio(each, folder).read_text()) for each in (labels, shifted)]
    for first, second in zip(*tasks, strict=True):
        first["annotations"] += [*second["annotations"], {"result": [], "was_cancelled": True}]
    (path := folder / "tasks.json").write_text(json.dumps(tasks[0]))
    assert "`repeats`" in problems(folder, path)[FIRST]
    assert_reads(folder, path, labels, repeats="first")
    assert_reads(folder, path, shifted, repeats="last")


@each_format
def test_bare_numbers_are_an_error_that_shows_the_mapping(scans, write):
    folder, labels = scans
    path = write(
        {k: (size, [(str(NAMES.index(n)), box) for n, box in own]) for k, (size, own) in labels.items()}, folder
    )
    with pytest.raises(InputError, match=r"classes: \{0: \.\.\., 1: \.\.\., 2: .* 11: \.\.\.\}"):
        read(folder / "images", path)
    assert_reads(folder, path, labels, classes=dict(enumerate(NAMES)))


def test_yolo_without_a_class_list_takes_the_mapping(scans):
    folder, labels = scans
    (folder / "labels/classes.txt").unlink()
    with pytest.raises(InputError, match=r"classes: \{0: \.\.\., 1: \.\.\., 2: \.\.\.\}"):
        read(folder / "images", folder / "labels")
    assert_reads(folder, folder / "labels", labels, classes=["base", "PIP", "dip"], metadata=folder / "metadata.csv")


def test_extents_in_the_columns_of_corners_are_refused(scans):
    folder, labels = scans
    path = exports.corners_csv(changed(labels, lambda box: [*box[:2], box[2] - box[0], box[3] - box[1]]), folder)
    with pytest.raises(InputError, match="which numbers are corners"):
        read(folder / "images", path)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Index_PIP", (0, 1)),
        ("major index", (0, 1)),
        ("ring-mcp", (2, 0)),
        ("PIP", (None, 1)),
        ("pinkyDIP", (3, 2)),
        ("MIDDLEPIPJ", (1, 1)),
        ("ring finger, distal interphalangeal", (2, 2)),
        ("thumb_mcp", None),
        ("thumbmcp", None),
        ("pipe", None),
        ("database", None),
    ],
)
def test_class_names(name, expected):
    assert parse_class(name) == expected


def test_labels_beside_their_image_go_to_no_namesake(scans):
    folder, labels = scans
    (folder / "images/002_left_1.jpg").rename(
        exports.yolo({FIRST: labels["002_left_1.jpg"]}, folder / "images") / FIRST
    )
    assert_reads(folder, folder / "images/yolo", {f"yolo/{FIRST}": labels["002_left_1.jpg"]})


def test_the_setting_overrules_a_stated_size(scans):
    folder, labels = scans
    _, stored = turn_photographs(folder, 6)
    assert_reads(folder, exports.coco(changed(labels, list, stored), folder), labels, labelled_on="upright")
    path = exports.extents_parquet(changed(labels, lambda box: [value / 2 for value in box]), folder)
    assert_reads(folder, path, labels, labelled_on="upright", labelled_size={"width": 180, "height": 200})
    assert len(problems(folder, path, labelled_size={"width": 180, "height": 200})) == 8


def test_yolo_with_scores_polygons_and_label_studios_prefix(scans):
    folder, labels = scans
    for file in list((path := exports.yolo(labels, folder)).glob("*.txt")):
        lines = [f"{line} 0.87" for line in file.read_text().splitlines()] + ["0 0.1 0.1 0.5 0.1 0.3 0.4"]
        file.rename(path / f"0badf00d-{file.name}").write_text("\n".join(lines))
    assert "not rectangles" in assert_reads(folder, path, labels)


def test_a_table_with_the_images_size_beside_the_boxs(scans):
    folder, labels = scans
    halved = changed(
        labels, lambda box: (np.array([*box[:2], box[2] - box[0], box[3] - box[1]]) / 2).tolist(), (200, 180)
    )
    path = exports.corners_csv(halved, folder)
    path.write_text(path.read_text().replace("xmin,ymin,xmax,ymax", "x,y,w,h"))
    assert_reads(folder, path, labels)
