"""`init` and `check`, through the command line."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from jsonschema import Draft202012Validator
from PIL import Image
from ruamel.yaml import YAML
from typer.testing import CliRunner

from knuckleflow.detectors.base import build_detector
from knuckleflow.detectors.saved import save_model
from knuckleflow.flows.check import check
from knuckleflow.flows.cli import app
from knuckleflow.flows.plan import plan
from knuckleflow.study.loading import load_study
from knuckleflow.study.recipes import detector_settings

from exports import WRITERS, coco, labelled, read

FIRST = "001_left_1.jpg"


@pytest.fixture(autouse=True)
def _inside(lab, monkeypatch):
    monkeypatch.chdir(lab)


def invoke(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    return result.exit_code, result.output


def only_dataset(lab):
    return next(iter(load_study(lab / "study.yaml").datasets.values()))


@pytest.mark.parametrize("write", WRITERS)
def test_init_finds_each_format_and_the_metadata(lab, write):
    folder = lab / "snapshots"
    labels = labelled(read(folder / "images", folder / "boxes.json")[0])
    (folder / "boxes.json").unlink()
    folder = folder.rename(lab / "Lab's hands: #1")
    path = write(labels, folder)
    status, output = invoke("init", folder)
    assert (status, "12 images of 6 subjects; 12 labelled" in output) == (0, True), output
    dataset = only_dataset(lab)
    assert (dataset.images, dataset.boxes, dataset.metadata) == (folder / "images", path, folder / "metadata.csv")
    assert "# No matching yet" in (lab / "study.yaml").read_text()  # No hand has two photographs.
    assert plan("study.yaml")[0].stage.endswith("heatmap")


def test_init_never_replaces_a_study(lab):
    (lab / "study.yaml").write_text("mine")
    assert (invoke("init", "snapshots")[0], (lab / "study.yaml").read_text()) == (2, "mine")


@pytest.mark.parametrize("layout", ["11k", "polyu-hd"])
def test_the_official_layouts_need_a_model(lab, layout):
    rows = ["id,aspectOfHand,imageName"]
    for number, image in enumerate(sorted((lab / "scans/images").glob("*right*"))):
        subject, name = image.name[:3], f"Hand_{number:07}.jpg"
        rows.append(f"{subject},dorsal right,{name}")
        places = [f"Original Images/1-501/{subject}_IMG_{number}.JPG", f"Segmented Images/{subject}_{number}.bmp"]
        for place in [f"Hands/Hands/{name}"] if layout == "11k" else places:
            (lab / "official" / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(image, lab / "official" / place)
    if layout == "11k":
        (lab / "official/HandInfo.csv").write_text("\n".join(rows))
    status, output = invoke("init", "official")
    assert (status, "--model PATH" in output, "MediaPipe" in output, (lab / "study.yaml").exists()) == (
        2,
        True,
        True,
        False,
    )
    (lab / "model").mkdir()
    save_model(build_detector(detector_settings("heatmap", "smoke"), None), lab / "model", [])
    status, output = invoke("init", "official", "--model", "model")
    assert (status, "4 images of 2 subjects" in output, only_dataset(lab).layout) == (0, True, layout), output
    assert plan("study.yaml")[-1].stage == "match/-/m2/model/official/crease"


STUDY = """
datasets:
  scans: {images: scans/images, boxes: scans/labels, metadata: scans/metadata.csv}
  snapshots: {images: snapshots/images, boxes: snapshots/boxes.json, metadata: snapshots/metadata.csv, split: train}
detectors: [heatmap]
localisation: [{train: snapshots, test: [scans]}]
"""


def test_check_names_what_a_run_would_leave_out_or_use_in_doubt(lab):
    (lab / "study.yaml").write_text(STUDY)
    boxes = json.loads((lab / "snapshots/boxes.json").read_text())
    boxes["annotations"][1]["category_id"], boxes["annotations"][10]["category_id"] = 11, 2
    (lab / "snapshots/boxes.json").write_text(json.dumps(boxes))
    shutil.copy(lab / "snapshots/images/003_left_1.jpg", lab / "scans/images/leak.jpg")
    Image.open(lab / "snapshots/images/004_left_1.jpg").resize((300, 300)).save(lab / "scans/images/smaller.png")
    (lab / "scans/labels/gone.txt").touch()
    (lab / "scans/labels/001_left_2.txt").write_text("0 0.5 0.5 0.1 0.1")
    checked = check("study.yaml")
    assert checked.errors == []
    assert {image: why for _, image, why in checked.doubts if why.startswith("it ")} == {
        "003_left_1.jpg": "it is the same file as leak.jpg of scans",
        "004_left_1.jpg": "it looks like a copy of smaller.png of scans",
    }
    assert ("snapshots", FIRST, "its labels are no plausible hand") in checked.doubts
    assert ("scans", "leak.jpg", "a model was trained on this image or its subject") in checked.left_out
    assert "001_left_2.jpg" in {image for _, image, _ in checked.left_out}
    assert "such as gone" in " ".join(checked.notes)
    assert [np.asarray(Image.open(sheet)).std() > 30 for sheet in checked.sheets] == [True, True]


def test_check_reports_every_error_at_once_without_torch(lab):
    (lab / "study.yaml").write_text(STUDY.replace("[heatmap]", "[heatmpa]").replace("split: train", "splat: 1"))
    rows = f"image,subject,side,split\n{FIRST},1,left,train\n001_left_2.jpg,1,left,test\n001_right_1.jpg,1,rihgt,\n"
    (lab / "scans/metadata.csv").write_text(rows)
    (lab / "snapshots/boxes.json").write_text("{")
    code = (
        "import sys; sys.modules['torch'] = sys.modules['prefect'] = None; from knuckleflow.flows.cli import app; app()"
    )
    done = subprocess.run([sys.executable, "-c", code, "check", "study.yaml"], capture_output=True, text=True)
    assert done.returncode == 2, done.stderr
    for words in ("'heatmpa'", "'splat'", "'rihgt'", "subject 1 in both train", "boxes.json as JSON"):
        assert words in done.stdout


def test_the_published_schema_is_current_and_fits_the_studies(repository):
    published = (repository / "docs/study.schema.json").read_text()
    assert invoke("schema") == (0, published)
    Draft202012Validator.check_schema(schema := json.loads(published))
    paths = [repository / "src/knuckleflow/demo/demo.yaml", *repository.glob("examples/*.yaml")]
    for text in [STUDY, *(path.read_text() for path in [*paths, *repository.parent.glob("shared/studies/*.yaml")])]:
        Draft202012Validator(schema).validate(YAML(typ="safe").load(text))
    for good, bad in (("detectors", "detector"), ("images:", "image:"), ("split: train", "split: half")):
        assert not Draft202012Validator(schema).is_valid(YAML(typ="safe").load(STUDY.replace(good, bad)))


@pytest.mark.parametrize(
    ("place", "expected"),
    [
        ("20240101_IMG_{number}.jpg", {"layout": None}),
        ("P{subject}/P{subject}_{number:04}.jpg", {"layout": "folders"}),
        ("{split}/images/{number}.jpg", {"layout": None, "split": "folders"}),
        ("{split}/{subject}/{number}.jpg", {"layout": "folders", "identity_folder": "parent", "split": "folders"}),
    ],
)
def test_init_tells_a_labs_layout_with_its_store_inside(lab, monkeypatch, place, expected):
    labels, moved = labelled(read(lab / "snapshots/images", lab / "snapshots/boxes.json")[0]), {}
    for number, image in enumerate(labels):
        name = place.format(number=number, subject=image[:3], split="train" if image < "004" else "valid")
        (lab / "own" / name).parent.mkdir(parents=True, exist_ok=True)
        moved[name] = labels[image]
        shutil.copy(lab / "snapshots/images" / image, lab / "own" / name)
    coco(moved, lab / "own")
    monkeypatch.chdir(lab / "own")
    status, output = invoke("init", ".")
    assert status == 0, output
    assert only_dataset(lab / "own").model_dump(include=set(expected)) == expected
    assert check("study.yaml").counts["own"].startswith("12 images")
