"""Real tools' files. The expected corners are worked out from their text."""

import numpy as np
import pytest

from knuckleflow.errors import InputError
from knuckleflow.formats.reading import read_labels


def sheets(shared, file):
    path = shared / "data/formats" / file
    (found,) = read_labels(path.parent, [path.name], None, alone=path.suffix != ".txt").sheets.values()
    return [sheet for _, sheet in found]


@pytest.mark.parametrize(
    ("file", "count", "image", "rectangles", "name", "corners"),
    [
        ("coco/datumaro_instances_train.json", 1, "a.jpg", 1, "b", [2, 2, 5, 3]),
        ("coco/datumaro_instances_val.json", 1, "b.jpg", 1, "a", [0, 0, 1, 2]),
        ("coco/roboflow_annotations.coco.json", 2, "train_001.jpg", 1, "label_0", [2, 1, 5, 2]),
        ("cvat/project_images.xml", 6, "Test/img0.jpg", 1, "label1", [0, 2, 4, 4]),
        ("cvat/task_images.xml", 2, "img0.jpg", 1, "label1", [0, 2, 4, 4]),
        ("label_studio/polygon_only.json", 1, "example.png", 0, None, None),
        ("label_studio/rectangles.json", 3, "/image1", 2, "parasites", [1040.44, 1978.87, 1157.74, 2111.48]),
        ("label_studio/rotated_rectangles.json", 3, "/image1", 23, "Butterfly", [62.91, 551.31, 192.47, 664.16]),
        ("labelme/Mandrill.json", 1, "Mandrill.jpg", 1, "Nose", [82.38, 169.57, 160.05, 223.67]),
        ("labelme/backslash.json", 1, "parent/stem.jpg", 0, None, None),
        ("voc/2007_000001.xml", 1, "2007_000001.jpg", 2, "cat", [1, 2, 3, 4]),
        ("voc/val_001.xml", 1, "val_001.jpg", 2, "label_0", [0, 0, 1, 2]),
        ("yolo/darknet/1.txt", 1, "1", 2, "label_2", [0, 1, 2.67, 2]),
        ("yolo/labelstudio/img_1.txt", 1, "img_1", 4, "bus", [0.16, 0.14, 9.8, 4.48]),
        ("yolo/roboflow/val_001.txt", 1, "val_001", 2, "label_0", [0, 0, 1, 2]),
    ],
)
def test_each_file_is_read(shared, file, count, image, rectangles, name, corners):
    found = sheets(shared, file)
    shapes = [shape for shape in found[0].shapes(found[0].size or (10, 5)) if shape.points]
    assert (len(found), image in found[0].names, len(shapes)) == (count, True, rectangles)
    if rectangles:
        points = np.reshape(shapes[0].points, (4, 2))
        assert shapes[0].name == name
        np.testing.assert_allclose([*points.min(axis=0), *points.max(axis=0)], corners, atol=0.02)


def test_a_video_export_is_refused(shared):
    with pytest.raises(InputError, match="export for video"):
        sheets(shared, "cvat/video_tracks.xml")


@pytest.mark.parametrize(("file", "doubt"), [("2007_000001.xml", True), ("val_001.xml", False)])
def test_only_a_zero_settles_where_voc_counts_from(shared, file, doubt):
    assert read_labels(shared / "data/formats/voc", [file], None).voc_in_doubt is doubt
