"""One heatmap model, trained on drawn hands for a few minutes, in studies and on its own."""

import filecmp
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from lir.data.models import LLRData
from lir.metrics import cllr
from PIL import Image, ImageFilter
from typer.testing import CliRunner

from knuckleflow.anatomy import centres
from knuckleflow.boxes import answers, iou
from knuckleflow.demo.datasets import SCANS, write_dataset
from knuckleflow.flows.casework import examiner
from knuckleflow.flows.cli import app
from knuckleflow.locator import Locator
from knuckleflow.metrics.verification import eer_and_auc
from knuckleflow.report.results import Results
from knuckleflow.tasks.matchups import matching_rows

from processes import command
from shards import compute, prepared

STUDY = """
recipe: light
datasets:
  scans: {images: scans/images, boxes: scans/labels, metadata: scans/metadata.csv}
  practice: {images: practice/images, boxes: practice/labels, metadata: practice/metadata.csv, split: train}
detectors: [{name: heatmap, steps: 900, batch_size: 8, size: 96}]
localisation: [{train: practice, test: scans, robustness: [mirrored, turned-90]}]
"""


@pytest.fixture(scope="module")
def trained(drawn, tmp_path_factory):
    """A lab after a run, with the model exported."""
    lab = shutil.copytree(drawn, tmp_path_factory.mktemp("heatmap") / "lab")
    write_dataset(lab / "practice", SCANS, subjects=range(11, 31), pictures=1, seed=4)
    (lab / "study.yaml").write_text(STUDY)
    assert command(lab, "run", "study.yaml").wait(1500) == 0, (lab / "output").read_text()
    assert command(lab, "export", "heatmap", "-o", "model").wait(60) == 0, (lab / "output").read_text()
    return lab


@pytest.fixture(scope="module")
def locate(trained):
    return Locator(trained / "model")


def sound(locate, folder):
    """The images of a folder that so short a training gets right. The first test says that most are."""
    rows = locate(folder).verdicts.to_pylist()
    return [row["image"] for row in rows if row["verdict"] == "accept" and f"_{row['side']}_" in row["image"]]


def test_it_finds_unseen_hands_of_either_side_at_any_rotation(trained):
    latest = trained / "knuckleflow-store/runs/study/latest"
    rows = Results.read(latest).robustness
    assert {row["copy"] for row in rows} == {"original", "mirrored", "turned-90"}
    assert min(row["fbb"] for row in rows) > 0.6
    judged = pq.read_table(latest / "verdicts.parquet").to_pylist()
    assert sum(row["verdict"] == "accept" and f"_{row['side']}_" in row["image"] for row in judged) >= 6
    assert all(title in (latest / "report.html").read_text() for title in ("Robustness on scans", "Verdicts"))


def test_no_hand_no_boxes_and_a_second_hand_is_told(locate, trained, tmp_path):
    name = sound(locate, trained / "scans/images")[0]
    right = np.asarray(Image.open(trained / "scans/images" / name))
    left, whole = right[:, ::-1], answers(locate(trained / "scans/images" / name).boxes, [name])[0]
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
    assert (len(list(tmp_path.glob("overlays/*.jpg"))), len(list(tmp_path.glob("crops/*/*/*.png")))) == (
        np.isfinite(ours).any(axis=(1, 2)).sum(),
        np.isfinite(ours[..., 0]).sum(),
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("export yolov3 -o new --store knuckleflow-store", "unknown export or model 'yolov3'"),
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


def test_its_sides_serve_the_other_detectors_and_matching(trained, locate, lab):
    for path in set((lab / "scans/images").iterdir()) - {
        lab / "scans/images" / name for name in sound(locate, lab / "scans/images")
    }:
        path.unlink()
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
def matched(trained, locate):
    """The lab after it has matched a population with that model."""
    write_dataset(trained / "people", SCANS, subjects=range(1, 10), pictures=3, seed=3)
    names = sound(locate, trained / "people/images")
    for path in trained.glob("people/images/*"):
        if path.name not in names:
            path.unlink()
    hand = next(name[:-6] for name in names if "left" in name and sum(name[:-6] in other for other in names) == 3)
    (trained / f"people/images/{hand}_3.jpg").rename(trained / "new.jpg")
    shutil.copy(trained / f"people/images/{hand}_1.jpg", trained / "same.jpg")
    for copy, side in (("other", "left"), ("opposite", "right")):
        shutil.copy(trained / "people/images" / max(name for name in names if side in name), trained / f"{copy}.jpg")
    (trained / "people.yaml").write_text("""
    datasets: {people: {images: people/images, metadata: people/metadata.csv}}
    detectors: [{name: heatmap, model: model}]
    matching: [{datasets: people, matchers: [crease, lbp]}]
    """)
    assert command(trained, "run", "people.yaml").wait(600) == 0, (trained / "output").read_text()
    return trained


def test_compare_gives_a_ratio_either_way_round_or_says_why_not(matched, monkeypatch):
    monkeypatch.chdir(matched)
    chosen, new = examiner(), "new.jpg"
    same, other, opposite = (chosen.compare(new, f"{name}.jpg") for name in ("same", "other", "opposite"))
    back = chosen.compare("same.jpg", new)
    assert (chosen.record.matcher, same.score) == ("combined", pytest.approx(back.score, abs=1e-3))
    assert 1 / 19.01 < other.ratio < 1 < same.ratio < 37.01  # 18 hands, and 36 couples of people
    assert sum(same.knuckles.values()) == pytest.approx(same.score, abs=1e-3)
    assert (opposite.ratio, opposite.score, "opposite sides" in opposite.refusal) == (None, None, True)

    Image.new("RGB", (300, 300), "white").save("<b>blank.png")
    result = CliRunner().invoke(app, ["compare", new, "<b>blank.png", "-o", "page.html"])
    assert (result.exit_code, "No likelihood ratio: no hand in <b>blank.png" in result.output) == (0, True)
    assert "&lt;b&gt;blank.png" in (page := (matched / "page.html").read_text()) and "<b>" not in page
    result = CliRunner().invoke(app, ["compare", new, "same.jpg", "--matcher", "crease"])
    assert all(words in result.output for words in ("hands of 9 people", "not validated", "flatter"))
    assert next(matched.glob("comparison-*.html")).read_text().count("<img") == 2 + 2 * len(same.knuckles)


def test_a_blurred_or_small_photograph_gets_no_ratio(matched, monkeypatch):
    monkeypatch.chdir(matched)
    image, chosen = Image.open("new.jpg"), examiner(matcher="crease")
    image.filter(ImageFilter.GaussianBlur(2)).save("soft.png")
    image.resize((160, 144)).save("small.png")
    for name, words in (("soft.png", "less detail"), ("small.png", "too small")):
        found = chosen.compare("same.jpg", name)
        assert (found.ratio, words in found.refusal) == (None, True), found.refusal
    Image.new("RGB", (300, 300), "white").save("blank.png")
    assert CliRunner().invoke(app, ["search", "blank.png"]).exit_code == 2


def test_search_and_scores_use_the_stored_templates(matched, monkeypatch):
    monkeypatch.chdir(matched)
    rows = examiner(study="people.yaml").search("new.jpg")
    own = next(path.name[:3] for path in matched.glob("people/images/*") if filecmp.cmp(path, "same.jpg", False))
    assert (rows[0]["subject"], {row["image"][4:8] for row in rows}) == (own, {"left"})
    assert len({row["subject"] for row in rows}) == len(rows) > 5
    assert f"{own} left" in CliRunner().invoke(app, ["search", "new.jpg", "--top", "1"]).output
    assert "did you mean 'crease'" in CliRunner().invoke(app, ["scores", "-o", "x", "--matcher", "craese"]).output

    latest = matched / "knuckleflow-store/runs/people/latest"
    row = next(row for row in Results.read(latest).matching if (row["matcher"], row["region"]) == ("lbp", "fused"))
    for what in ("fused", "ratio"):
        assert CliRunner().invoke(app, ["scores", "-o", what, "--of", what, "--matcher", "lbp"]).exit_code == 0
    fused, ratio = (
        [np.loadtxt(f"{what}/{kind}.txt") for kind in ("genuine", "impostor")] for what in ("fused", "ratio")
    )
    assert eer_and_auc(-fused[0], -fused[1])[0] == pytest.approx(row["eer"])
    labels = np.repeat([1, 0], [len(each) for each in ratio])
    assert row["genuine"] == len(ratio[0]) and 0.4 < len(ratio[1]) / row["impostor"] < 0.6  # those of one side
    assert cllr(LLRData(features=np.concatenate(ratio), labels=labels)) == pytest.approx(row["cllr"], abs=1e-5)
    assert all(words in (latest / "report.html").read_text() for words in ("DET", "CMC", "Tippett", "95% interval "))
