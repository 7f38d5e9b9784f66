"""One heatmap model, trained on drawn hands for a minute, in studies and on its own."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from lir.data.models import LLRData
from lir.metrics import cllr
from PIL import Image
from typer.testing import CliRunner

from knuckleflow.anatomy import centres
from knuckleflow.boxes import answers, iou
from knuckleflow.demo.datasets import SCANS, write_dataset
from knuckleflow.errors import InputError
from knuckleflow.flows.casework import examiner
from knuckleflow.flows.cli import app
from knuckleflow.locator import Locator
from knuckleflow.metrics.verification import eer_and_auc
from knuckleflow.report.results import Results
from knuckleflow.tasks.matchups import matching_rows
from knuckleflow.tasks.report import metric_rows

from processes import command
from shards import compute, prepared

DATASETS = """
datasets:
  scans: {images: scans/images, boxes: scans/labels, metadata: scans/metadata.csv}
  snapshots: {images: snapshots/images, boxes: snapshots/boxes.json, split: train}
"""
STUDY = f"""
recipe: light
{DATASETS}
detectors: [{{name: heatmap, steps: 700, batch_size: 8, size: 96}}]
localisation: [{{train: snapshots, test: scans, robustness: [mirrored, turned-90]}}]
"""


@pytest.fixture(scope="module")
def trained(drawn, tmp_path_factory):
    """A lab after a run, with the model exported."""
    lab = shutil.copytree(drawn, tmp_path_factory.mktemp("heatmap") / "lab")
    (lab / "study.yaml").write_text(STUDY)
    assert command(lab, "run", "study.yaml", "--workers", "1").wait(900) == 0, (lab / "output").read_text()
    assert command(lab, "export", "heatmap", "-o", "model").wait(60) == 0, (lab / "output").read_text()
    return lab


@pytest.fixture(scope="module")
def locate(trained):
    return Locator(trained / "model")


def test_it_finds_unseen_hands_of_either_side_at_any_rotation(trained):
    latest = trained / "knuckleflow-store/runs/study/latest"
    rows = Results.read(latest).robustness
    assert {row["copy"] for row in rows} == {"original", "mirrored", "turned-90"}
    assert min(row["fbb"] for row in rows) > 0.8
    judged = pq.read_table(latest / "verdicts.parquet").to_pylist()
    assert [row["side"] for row in judged] == [row["image"].split("_")[1] for row in judged]
    assert all(title in (latest / "report.html").read_text() for title in ("Robustness on scans", "Verdicts"))


def test_no_hand_no_boxes_and_a_second_hand_is_told(locate, trained, tmp_path):
    left, right = (np.asarray(Image.open(trained / f"scans/images/001_{side}_1.jpg")) for side in ("left", "right"))
    whole = answers(locate(trained / "scans/images/001_right_1.jpg").boxes, ["001_right_1.jpg"])[0]
    edge = int(centres(whole)[::3, 1].max() + 12)  # just past the base knuckles of a hand that points down
    pictures = {"blank": left * 0 + 230, "noise": np.random.default_rng(0).integers(0, 256, left.shape, np.uint8)}
    for name, pixels in (
        pictures | {"both": np.hstack([left[:, 40:-40], right[:, 40:-40]]), "cut": right[:edge], "dot": left[:1, :1]}
    ).items():
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
    (tmp_path / "broken.png").write_text("no picture")
    found = locate(tmp_path)
    reasons = dict(zip(found.verdicts["image"].to_pylist(), found.verdicts["reason"].to_pylist(), strict=True))
    assert [reasons[f"{name}.png"] for name in ("blank", "noise", "dot", "both")] == ["no hand"] * 3 + [
        "more than one hand"
    ]
    assert "not an image" in reasons["broken.png"]
    assert np.isnan(answers(found.boxes, ["cut.png"])[0, 2::3]).all()
    assert set(found.boxes["image"].to_pylist()) <= {"both.png", "cut.png"}


def test_predict_gives_the_studys_boxes_with_overlays_and_crops(trained, tmp_path):
    line = [
        "predict",
        str(trained / "model"),
        str(trained / "scans/images"),
        "-o",
        str(tmp_path),
        "--overlays",
        "--crops",
    ]
    assert CliRunner().invoke(app, line).exit_code == 0
    names = sorted(path.name for path in trained.glob("scans/images/*"))
    tables = (tmp_path, trained / "knuckleflow-store/runs/study/latest")
    ours, studys = (answers(pq.read_table(folder / "predictions.parquet"), names) for folder in tables)
    assert iou(ours, studys)[np.isfinite(studys[..., 0])].min() > 0.9
    assert (len(list(tmp_path.glob("overlays/*.jpg"))), len(list(tmp_path.glob("crops/*/*.png")))) == (
        8,
        np.isfinite(ours[..., 0]).sum(),
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("export yolov3 -o new --store knuckleflow-store", "unknown model 'yolov3'"),
        ("export heatmap -o scans --store knuckleflow-store", "is in the way"),
        ("predict scans scans/images -o new", "not a trained model"),
        ("predict model nowhere.jpg -o new", "does not exist"),
        ("predict model scans/labels -o new", "no images"),
        ("predict model scans/images -o new --side rihgt", "did you mean 'right'"),
    ],
)
def test_a_mistake_exits_with_2(trained, monkeypatch, line, message):
    monkeypatch.chdir(trained)
    result = CliRunner().invoke(app, line.split())
    assert (result.exit_code, message in result.output, (trained / "new").exists()) == (2, True, False), result.output


def test_its_sides_serve_the_other_detectors_and_matching(trained, lab):
    text = f"""
    recipe: smoke
    datasets:
      scans: {{images: scans/images, metadata: scans/metadata.csv}}
      snapshots: {{images: snapshots/images, boxes: snapshots/boxes.json, split: train}}
    detectors: [yolov3, {{name: heatmap, model: {trained / "model"}}}]
    matching: [{{train: snapshots, datasets: scans, matchers: lbp}}]
    """

    def figures():
        graph = prepared(lab, text).graph
        results, worked = compute(graph)
        return matching_rows(graph.matchups.values(), results), worked, graph

    given, _, graph = figures()
    assert all(
        photo.mirrored == ("left" in photo.path.name) for photo in graph.stages["train/snapshots/m2/yolov3"].photos
    )
    metadata = lab / "scans/metadata.csv"
    metadata.write_text(metadata.read_text().replace(",left", ",").replace(",right", ","))
    assert figures()[:2] == (given, {})


@pytest.fixture(scope="module")
def matched(trained):
    """The lab after it has matched a population with that model."""
    write_dataset(trained / "people", SCANS, subjects=range(1, 8), pictures=2, seed=3)
    write_dataset(trained / "later", SCANS, subjects=range(1, 3), pictures=3, seed=3)
    (trained / "people.yaml").write_text("""
    datasets: {people: {images: people/images, metadata: people/metadata.csv}}
    detectors: [{name: heatmap, model: model}]
    matching: [{datasets: people, matchers: [crease, lbp]}]
    """)
    assert command(trained, "run", "people.yaml", "--workers", "1").wait(600) == 0, (trained / "output").read_text()
    return trained


def test_compare_gives_a_ratio_either_way_round_or_says_why_not(matched, monkeypatch):
    monkeypatch.chdir(matched)
    chosen, new = examiner(), "later/images/001_left_3.jpg"
    same, back, other, opposite = (
        chosen.compare(*pair)
        for pair in (
            (new, "people/images/001_left_1.jpg"),
            ("people/images/001_left_1.jpg", new),
            (new, "people/images/004_left_1.jpg"),
            (new, "people/images/001_right_1.jpg"),
        )
    )
    assert (chosen.record.matcher, same.score) == ("combined", pytest.approx(back.score, abs=1e-3))
    assert 1 / 15.01 < other.ratio < 0.5 < 2 < same.ratio < 22.01  # 14 hands, and 21 couples of people
    assert sum(same.knuckles.values()) == pytest.approx(same.score, abs=1e-3)
    assert (opposite.ratio, opposite.score, "opposite sides" in opposite.refusal) == (None, None, True)

    Image.new("RGB", (300, 300), "white").save("<b>blank.png")
    result = CliRunner().invoke(app, ["compare", new, "<b>blank.png", "-o", "page.html"])
    assert (result.exit_code, "No likelihood ratio: no hand in <b>blank.png" in result.output) == (0, True)
    assert "&lt;b&gt;blank.png" in (page := (matched / "page.html").read_text()) and "<b>" not in page
    result = CliRunner().invoke(app, ["compare", new, "people/images/001_left_1.jpg", "--matcher", "crease"])
    assert all(words in result.output for words in ("28 images of 14 hands of 7 people", "not validated", "flatter"))
    assert next(matched.glob("comparison-*.html")).read_text().count("<img") == 2 + 2 * len(same.knuckles)


def test_search_and_scores_use_the_stored_templates(matched, monkeypatch):
    monkeypatch.chdir(matched)
    rows = examiner(study="people.yaml").search("later/images/001_left_3.jpg")
    assert (rows[0]["subject"], len(rows), {row["image"][4:8] for row in rows}) == ("001", 7, {"left"})
    assert "001 left" in CliRunner().invoke(app, ["search", "later/images/001_left_3.jpg", "--top", "1"]).output
    assert "did you mean 'crease'" in CliRunner().invoke(app, ["scores", "-o", "x", "--matcher", "craese"]).output

    latest = matched / "knuckleflow-store/runs/people/latest"
    row = next(row for row in Results.read(latest).matching if (row["matcher"], row["region"]) == ("lbp", "fused"))
    for what in ("fused", "ratio"):
        assert CliRunner().invoke(app, ["scores", "-o", what, "--of", what, "--matcher", "lbp"]).exit_code == 0
    fused, ratio = (
        [np.loadtxt(f"{what}/{kind}.txt") for kind in ("genuine", "impostor")] for what in ("fused", "ratio")
    )
    assert eer_and_auc(-fused[0], -fused[1])[0] == pytest.approx(row["eer"])
    labels = np.repeat([1, 0], [row["genuine"], row["impostor"]])
    assert cllr(LLRData(features=np.concatenate(ratio), labels=labels)) == pytest.approx(row["cllr"], abs=1e-5)
    assert all(words in (latest / "report.html").read_text() for words in ("DET", "CMC", "Tippett", "95% intervals"))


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
    rows = metric_rows(graph.study, graph.trials.values(), compute(graph)[0])["localisation"]
    assert {
        (row["detector"], row["train"], row["train_model_labelled"], row["test_model_labelled"]) for row in rows
    } == {("yolov3", "scans+marked", True, True)}
