"""The report and the exports of a real run on imported boxes, whose errors are known."""

import csv
import shutil

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright
from typer.testing import CliRunner

from knuckleflow.boxes import answers, box_table
from knuckleflow.demo.datasets import SNAPSHOTS, write_dataset
from knuckleflow.flows.cli import app
from knuckleflow.report.overlays import Gallery, Overlay, Panel
from knuckleflow.report.page import Extras, render_page
from knuckleflow.report.results import Results

from exports import labelled, read
from processes import command

ODD, GROUP = "=1+1 <img src=x>.jpg", "<b>a|b"
STUDY = """
name: tools
datasets:
  hands:
    images: images
    boxes: boxes.json
    metadata: metadata.csv
    breakdowns: [site]
    predictions: {left: left.parquet, right: right.parquet}
localisation: [{test: [hands], handedness: [m1, m2]}]
matching: [{datasets: [hands], matchers: [crease]}]
"""


def run(lab, text):
    (lab / "study.yaml").write_text(text)
    assert command(lab, "run", "study.yaml", "--workers", "1").wait(600) == 0, (lab / "output").read_text()
    return next(lab.glob("knuckleflow-store/runs/*/latest")).resolve()


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Two tools err to opposite sides, by up to a fifth of a box, so that their fusion is nearly right."""
    write_dataset(lab := tmp_path_factory.mktemp("tools") / "lab", SNAPSHOTS, range(1, 7), pictures=2, seed=5)
    rows = read(lab / "images", lab / "boxes.json")[0]
    truth = np.reshape([row["boxes"] for row in rows.values()], (-1, 4))
    shifts = (
        (truth[:, 2:3] - truth[:, :1]) * np.random.default_rng(0).uniform(0.05, 0.12, (len(truth), 1)) * [1, 0, 1, 0]
    )
    for name, boxes in (("left", truth - shifts), ("right", truth + 1.5 * shifts)):
        table = box_table(np.repeat(list(rows), 12), np.arange(len(truth)) % 12, boxes, np.full(len(truth), 0.9))
        pq.write_table(table, lab / f"{name}.parquet")
    header, *lines = (lab / "metadata.csv").read_text().splitlines()
    lines = [f"{line},{GROUP if line < '003' else 'north'}" for line in lines]
    (lab / "metadata.csv").write_text("\n".join([f"{header},Site", *lines]))
    (lab / "images" / ODD).write_text("no picture")
    return lab


@pytest.fixture(scope="module")
def latest(lab):
    return run(lab, STUDY)


def export(lab, what, *options):
    shutil.rmtree(lab / what, ignore_errors=True)
    words = ["export", what, "-o", lab / what, "--store", lab / "knuckleflow-store", *options]
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    return lab / what if result.exit_code == 0 else result.output


def test_the_fusion_beats_its_best_member_by_more_than_noise(latest):
    rows = {
        (row["kind"], row["detector"], row["handedness"]): row
        for row in Results.read(latest).contrasts
        if row["metric"] == "mean_iou"
    }
    fusion = rows["fusion", "wbf", "m2"]
    assert (fusion["against"], fusion["verdict"], fusion["subjects"]) == ("left", "better", 6)
    assert 0 < fusion["low"] < fusion["value"] - fusion["other"] < fusion["high"]
    assert fusion["other"] == pytest.approx((1 - 0.085) / (1 + 0.085), abs=0.005)
    assert rows["handedness", "wbf", "m2"]["verdict"] == "same"


def test_figures_have_intervals_and_groups(latest):
    results = Results.read(latest)
    assert all(
        row["mean_iou_low"] < row["mean_iou"] < row["mean_iou_high"] and row["ap50"] == pytest.approx(1)
        for row in results.localisation
    )
    groups = {(row["by"], row["value"]): row["images"] for row in results.localisation_groups}
    assert groups == {
        (None, None): 24,
        ("side", "left"): 12,
        ("side", "right"): 12,
        ("site", GROUP): 8,
        ("site", "north"): 16,
    }


@pytest.mark.parametrize("width", [1280, 380])
def test_a_browser_opens_it_offline_and_without_errors(latest, width):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        page, seen = (
            playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": width, "height": 900}),
            [],
        )
        for event in ("console", "pageerror"):
            page.on(event, lambda each: seen.append(str(each)))
        page.on("request", lambda request: seen.append(request.url) if not request.url.startswith("data:") else None)
        page.goto((latest / "report.html").as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert seen == [(latest / "report.html").as_uri()]
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("[...document.images].every(each => each.naturalWidth)")
        assert page.locator(".card").first.bounding_box()["y"] < 300
        assert page.locator("td.best").count() and page.locator("rect.acceptable").count()
        text = page.inner_text("body")
    for words in (
        ODD,
        GROUP,
        "beats its best member, left, by more than noise",
        "M2 against M1",
        "COCO",
        "Tippett",
        "Provenance",
    ):
        assert words in text


def test_tables_and_figures_are_exported(lab, latest):
    tables = export(lab, "tables")
    assert {path.suffix for path in tables.iterdir()} == {".csv", ".md", ".tex"}
    box_form = next(tables.glob("localisation-on-hands-m2-box-form*.csv")).read_text(encoding="utf-8-sig")
    (row,) = (
        row
        for row in Results.read(latest).localisation
        if (row["detector"], row["handedness"], row["joint"]) == ("wbf", "m2", "pip")
    )
    assert list(csv.DictReader(box_form.splitlines()))[-1]["Mean IoU major"] == f"{row['mean_iou']:.3f}"
    assert f"'{ODD}" in (tables / "left-out.csv").read_text()
    starts = [path.read_bytes()[:4] for path in export(lab, "figures").iterdir()]
    assert sorted(starts) == [b"%PDF"] * 3 + [b"<?xm"] * 3
    assert "did you mean 'pdf'" in export(lab, "figures", "--format", "pfd")


def test_exported_predictions_read_back_equal(lab, latest):
    folder = export(lab, "predictions") / "hands/untrained/m2/wbf"
    stored = pq.read_table(
        latest / "predictions.parquet", filters=(pc.field("detector") == "wbf") & (pc.field("handedness") == "m2")
    )
    for name in ("coco.json", "labels"):
        found = labelled(read(lab / "images", folder / name)[0])
        assert len(found) == 24
        np.testing.assert_allclose(
            [[box for _, box in boxes] for _, boxes in found.values()], answers(stored, list(found)), atol=1e-6
        )


def test_crops_are_in_folders_by_finger_and_joint(lab, latest):
    crops = export(lab, "crops", "--detector", "left", "--handedness", "m2")
    assert len(list(crops.glob("hands/untrained/m2/left/*/*/*.png"))) == 24 * 12
    x1, y1, x2, y2 = answers(pq.read_table(lab / "left.parquet"), ["001_left_1.jpg"])[0, 7]
    expected = np.asarray(Image.open(lab / "images/001_left_1.jpg"))[int(y1) : int(y2) + 1, int(x1) : int(x2) + 1]
    np.testing.assert_array_equal(Image.open(crops / "hands/untrained/m2/left/ring/pip/001_left_1.jpg.png"), expected)


def test_the_page_stays_small_however_many_images_and_tests_there_are(latest):
    results = Results.read(latest)
    results.left_out.extend({"dataset": "hands", "image": f"{n}.jpg", "reason": f"fault {n}"} for n in range(100_000))
    overlay = Overlay("", "a.jpg", 0.5, "A" * 3_000_000, [0, 0, 1, 1], {"wbf": Panel([], [])})
    galleries = {
        (None, handedness, "hands"): Gallery("wbf", [overlay] * 8, [overlay] * 3) for handedness in ("m1", "m2")
    }
    assert len(render_page(results, Extras("many", galleries=galleries))) < 15_000_000


def test_a_report_for_sharing_has_no_photograph(lab, latest):
    assert "image/jpeg" in (latest / "report.html").read_text()
    page = (
        run(lab, f"{STUDY}photographs: false\nidentification: [{{dataset: hands, descriptors: [lbp]}}]") / "report.html"
    ).read_text()
    assert "Confusion of lbp" in page and "image/jpeg" not in page and "Codes of" not in page
