"""What a study expands to, and what a change invalidates. Shards run in this process, without Prefect."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from knuckleflow.boxes import box_table
from knuckleflow.flows.cli import app
from knuckleflow.tasks.localisation import localisation_tables

from shards import compute, prepared

STUDY = """
recipe: smoke
datasets:
  scans: {images: scans/images, boxes: scans/labels, metadata: scans/metadata.csv}
  snapshots: {images: snapshots/images, boxes: snapshots/boxes.json, metadata: snapshots/metadata.csv}
detectors: [yolov2, yolov3]
localisation:
  - {train: snapshots, test: [snapshots, scans]}
"""


def graph_of(lab, text=STUDY):
    return prepared(lab, text).graph


def rerun(lab, text=STUDY):
    return compute(graph_of(lab, text))[1]


def kinds(worked):
    return {name.partition("/")[0] for name in worked}


def test_a_change_reruns_only_what_it_bears_on(lab):
    assert kinds(rerun(lab)) == {"train", "predict", "fuse", "evaluate"}
    assert rerun(lab) == {}

    lab = lab.rename(lab.with_name("moved"))
    for path in (*lab.glob("scans/*/001_left_1.*"),):
        path.rename(path.with_stem("renamed"))
    metadata = lab / "scans/metadata.csv"
    metadata.write_text(metadata.read_text().replace("001_left_1", "renamed"))
    assert rerun(lab) == {}

    label = lab / "scans/labels/renamed.txt"
    label.write_text(label.read_text().rstrip() + "9\n")
    assert rerun(lab).keys() == {f"evaluate/snapshots/m2/{name}/scans" for name in ("yolov2", "yolov3", "wbf")}

    coco = json.loads((lab / "snapshots/boxes.json").read_text())
    tested = graph_of(lab).trials["snapshots", "m2", "snapshots"].scored.column("image")[0]
    coco["annotations"][12 * [image["file_name"] for image in coco["images"]].index(tested)]["bbox"][0] += 3
    (lab / "snapshots/boxes.json").write_text(json.dumps(coco))
    assert kinds(rerun(lab)) == {"evaluate"}

    assert kinds(rerun(lab, STUDY + "fusion: {iou: 0.01}")) == {"fuse", "evaluate"}

    (lab / "scans/images/new.jpg").write_bytes((lab / "scans/images/renamed.jpg").read_bytes() + b"\0")
    metadata.write_text(metadata.read_text() + "new.jpg,001,left\n")
    worked = {name: images for name, images in rerun(lab).items() if images}
    assert worked == {"predict/snapshots/m2/yolov2/scans": 1, "predict/snapshots/m2/yolov3/scans": 1}

    worked = rerun(lab, STUDY.replace("yolov3]", "{name: yolov3, seed: 1}]"))
    assert "train/snapshots/m2/yolov3" in worked
    assert not [name for name in worked if "yolov2" in name]


def test_only_m2_mirrors_left_hands(lab):
    stages = graph_of(lab, STUDY.replace("scans]}", "scans], handedness: [m1, m2]}")).stages
    for name, photos in (
        ("train/snapshots/{}/yolov2", lambda stage: stage.photos),
        ("predict/snapshots/{}/yolov2/scans", lambda stage: stage.images.photos()),
    ):
        assert not any(photo.mirrored for photo in photos(stages[name.format("m1")]))
        assert all(photo.mirrored == ("left" in photo.path.name) for photo in photos(stages[name.format("m2")]))


def test_a_trained_model_is_never_scored_on_its_training_subjects(lab):
    graph = graph_of(lab)
    results, _ = compute(graph)
    shutil.copytree(results["train/snapshots/m2/yolov3"].path, lab / "model")
    (seen,) = graph.stages["train/snapshots/m2/yolov3"].images
    (lab / "snapshots/images/later.jpg").write_bytes(seen.photos()[0].path.read_bytes() + b"\0")
    with (lab / "snapshots/metadata.csv").open("a") as file:
        file.write(f"later.jpg,{seen.column('subject')[0]},left\n")
    text = STUDY.replace("yolov2, yolov3", "{name: mine, model: model}").replace("train: snapshots, ", "")
    reused = graph_of(lab, text)
    assert kinds(reused.stages) == {"predict", "evaluate"}
    for dataset in ("snapshots", "scans"):
        assert (
            reused.trials[None, "m2", dataset].scored.hashes()
            == graph.trials["snapshots", "m2", dataset].scored.hashes()
        )
    assert compute(reused)[1] == {}


def test_datasets_with_one_metadata_file_share_their_subjects(lab):
    (lab / "first").mkdir()
    (lab / "snapshots/images/001_left_1.jpg").rename(lab / "first/001_left_1.jpg")
    text = """
    recipe: smoke
    datasets:
      first: {images: first, boxes: snapshots/boxes.json, metadata: snapshots/metadata.csv, split: train}
      rest: {images: snapshots/images, boxes: snapshots/boxes.json, metadata: snapshots/metadata.csv}
    detectors: yolov3
    localisation: [{train: first, test: rest}]
    """
    assert [image for _, image, _ in graph_of(lab, text).left_out()] == ["001_right_1.jpg"]


def test_imported_predictions_are_fused_and_evaluated_without_sides(lab):
    coco = json.loads((lab / "snapshots/boxes.json").read_text())
    shifted = [
        each | {"bbox": np.add(each["bbox"], [2, 0, 0, 0]).tolist(), "score": 0.5} for each in coco["annotations"]
    ]
    (lab / "right.json").write_text(json.dumps(shifted))
    x, y, width, height = np.array([each["bbox"] for each in coco["annotations"]]).T
    names = [image["file_name"] for image in coco["images"] for _ in range(12)]
    corners = np.column_stack([x - 2, y, x + width - 2, y + height])
    pq.write_table(box_table(names, np.arange(len(x)) % 12, corners, np.full(len(x), 0.5)), lab / "left.parquet")
    text = """
    datasets:
      d: {images: snapshots/images, boxes: snapshots/boxes.json, predictions: {a: left.parquet, b: right.json}}
    localisation: [{test: d}]
    """
    graph = graph_of(lab, text)
    rows = localisation_tables(graph.study, graph.trials.values(), compute(graph)[0])["localisation"]
    figures = {row["detector"]: row["mean_iou"] for row in rows if row["joint"] == "pip"}
    expected = np.mean((width[1::3] - 2) / (width[1::3] + 2))
    assert figures == pytest.approx({"a": expected, "b": expected, "wbf": 1})


def test_a_plugin_is_keyed_on_its_source(lab, repository):
    source = lab / "keyed_peaks.py"
    shutil.copy(repository / "examples/peaks.py", source)
    text = STUDY.replace("yolov2, yolov3", "'keyed_peaks:Peaks'")
    before = graph_of(lab, text).stages["train/snapshots/m2/Peaks"].identity.key
    source.write_text(source.read_text() + "# edited\n")
    assert graph_of(lab, text).stages["train/snapshots/m2/Peaks"].identity.key != before


def test_an_image_of_unknown_side_is_named_and_left_out(lab):
    metadata = lab / "snapshots/metadata.csv"
    tested = graph_of(lab).trials["snapshots", "m2", "snapshots"].images.column("subject")[0]
    metadata.write_text(metadata.read_text().replace(f"{tested},left", f"{tested},"))
    ((dataset, image, reason),) = graph_of(lab).left_out()
    assert (dataset, image) == ("snapshots", f"{tested}_left_1.jpg")
    assert "side is unknown" in reason


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("recipe: smoke", "recipe: smoke\ntime_limits: {trian: 1h}", "did you mean 'train'"),
        ("recipe: smoke", "recipe: smoke\ntime_limits: {report: 1h}", "unknown stage 'report'"),
        ("recipe: smoke", "recipe: smoke\nbaseline: yesterday", "no run of this study has results"),
        ("recipe: smoke", "recipe: smoke\ncluster: {class: absent.Cluster}", "is its package installed"),
        ("recipe", "recipes", "did you mean 'recipe'"),
        ("scans/images", "nowhere", "nowhere does not exist"),
        ("scans/images", "scans/labels", "no images of this layout"),
        (", metadata: snapshots/metadata.csv", "", "side is unknown; set the dataset's `side`"),
        (", metadata: scans/metadata.csv", ", side: right, split: 2", "less than 1"),
        ("boxes: scans/labels", "boxes: empty.json", "empty.json holds no labels"),
        ("snapshots/boxes.json", "empty.json", "empty.json holds no labels"),
        ("snapshots/metadata.csv", "snapshots/metadata.csv, split: train", "no image in its test split"),
        ("yolov2,", "'absent:Detector',", "no module for the plug-in"),
        ("yolov2,", "'json:loads',", "not a subclass"),
        ("yolov2,", "{name: yolov2, backbone: resnet34, grow_from: resnet50.a1_in1k},", "can't build yolov2"),
        ("yolov2,", "{name: old, model: scans},", "not a trained model"),
        (
            "localisation:",
            "matching: [{datasets: snapshots, train: snapshots}]\nlocalisation:",
            "two images of some hand",
        ),
    ],
)
def test_bad_input_exits_with_2_before_any_work(lab, old, new, message):
    (lab / "empty.json").write_text('{"images": [], "categories": [], "annotations": []}')
    (lab / "study.yaml").write_text(STUDY.replace(old, new))
    result = CliRunner().invoke(app, ["run", str(lab / "study.yaml"), "--store", str(lab / "store")])
    assert result.exit_code == 2
    assert message in result.output
    assert not list(lab.glob("store/prefect")) + list(lab.glob("store/stages/train"))
