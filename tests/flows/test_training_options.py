"""Sides, tuned fusion, and labels from keypoints, in studies."""

import json

import numpy as np
import pytest

from knuckleflow.boxes import iou
from knuckleflow.errors import InputError
from knuckleflow.locator import Locator
from knuckleflow.tasks.localisation import localisation_tables

from shards import compute, prepared

DATASETS = """
datasets:
  scans: {images: scans/images, boxes: scans/labels, metadata: scans/metadata.csv}
  snapshots: {images: snapshots/images, boxes: snapshots/boxes.json, split: train}
"""


def test_a_model_that_saw_one_side_is_never_given_a_guess(lab):
    graph = prepared(
        lab, f"recipe: smoke\n{DATASETS}detectors: yolov3\nlocalisation: [{{train: snapshots, test: scans}}]"
    ).graph
    locate = Locator(compute(graph)[0]["train/snapshots/m2/yolov3"].path)
    with pytest.raises(InputError, match="seen only right hands"):
        locate(lab / "scans/images")
    assert locate(lab / "scans/images", side="left").boxes != locate(lab / "scans/images", side="right").boxes


def test_a_fusion_is_tuned_on_subjects_that_are_neither_trained_nor_tested_on(lab):
    text = DATASETS.replace("split: train", "metadata: snapshots/metadata.csv")
    metadata = lab / "snapshots/metadata.csv"
    header, *rows = metadata.read_text().splitlines()
    metadata.write_text(
        "\n".join([f"{header},split", *(f"{row},{'test' if row.startswith('006') else 'train'}" for row in rows)])
    )
    text += (
        "recipe: smoke\ntune_fusion: true\ndetectors: [yolov2, yolov3]\n"
        "localisation: [{train: snapshots, test: snapshots}]"
    )
    graph = prepared(lab, text).graph
    (fitted,), (tuned,) = (graph.stages[name].images for name in ("train/snapshots/m2/yolov2", "tune/snapshots/m2/wbf"))
    parts = [
        set(images.column("subject")) for images in (fitted, tuned, graph.trials["snapshots", "m2", "snapshots"].images)
    ]
    assert (all(parts), sum(map(len, parts)), len(set().union(*parts))) == (True, 6, 6)
    results, _ = compute(graph)
    fuse = graph.stages["fuse/snapshots/m2/wbf/snapshots"]
    chosen = results["tune/snapshots/m2/wbf"].read().to_pydict()
    used = fuse.plan(*(results[name] for name in fuse.inputs)).identity.parameters
    assert (used["weights"], used["iou"]) == (chosen["weight"], chosen["iou"][0])


def test_keypoints_and_a_second_dataset_can_be_trained_on(lab):
    coco = json.loads((lab / "snapshots/boxes.json").read_text())
    boxes = np.array([each["bbox"] for each in coco["annotations"]]).reshape(-1, 4, 3, 4)
    marks = np.zeros((len(boxes), 21, 3))
    marks[:, 5:].reshape(-1, 4, 4, 3)[:, :, :3] = np.concatenate(
        [boxes[..., :2] + boxes[..., 2:] / 2, boxes[..., :1] * 0 + 1], axis=3
    )
    marks[0, 6] = 0
    coco["annotations"] = [
        {"image_id": n, "category_id": 1, "keypoints": each.ravel().tolist()} for n, each in enumerate(marks, 1)
    ]
    (lab / "marks.json").write_text(json.dumps(coco | {"categories": [{"id": 1, "name": "hand"}]}))
    text = """
    recipe: smoke
    datasets:
      scans: {images: scans/images, boxes: scans/labels, metadata: scans/metadata.csv, split: train}
      marked:
        images: snapshots/images
        metadata: snapshots/metadata.csv
        keypoints: {tool: marks.json}
        boxes_from: tool
    detectors: yolov3
    localisation: [{train: [scans, marked], test: marked}]
    """
    graph = prepared(lab, text).graph
    images = graph.indexes["marked"].images
    order = [[image["file_name"] for image in coco["images"]].index(name) for name in images.column("image")]
    corners = np.concatenate([boxes[..., :2], boxes[..., :2] + boxes[..., 2:]], axis=3).reshape(-1, 12, 4)[order]
    assert iou(images.truth(), corners)[images.has("boxes")].min() > 0.3
    assert [image for _, image, reason in graph.left_out() if "keypoints lack" in reason] == [
        coco["images"][0]["file_name"]
    ]
    assert [len(each) > 0 for each in graph.stages["train/scans+marked/m2/yolov3"].images] == [True, True]
    rows = localisation_tables(graph.study, graph.trials.values(), compute(graph)[0])["localisation"]
    assert {
        (row["detector"], row["train"], row["train_model_labelled"], row["test_model_labelled"]) for row in rows
    } == {("yolov3", "scans+marked", True, True)}
