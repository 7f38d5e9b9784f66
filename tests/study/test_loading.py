import subprocess
import sys

import pytest

from knuckleflow.errors import InputError
from knuckleflow.study.loading import load_study

STUDY = """
datasets:
  scans: {images: scans/images, boxes: scans/labels}
detectors: [yolov3, {name: frcnn101, steps: 7}]
localisation:
  - {train: scans, test: [scans]}
"""


@pytest.fixture
def load(lab):
    def load(text, recipe=None):
        (lab / "night.yaml").write_text(text)
        return load_study(lab / "night.yaml", recipe)

    return load


def test_defaults_and_paths(load, lab):
    study = load(STUDY)
    assert (study.name, study.recipe, study.localisation[0].handedness) == ("night", "full", ["m2"])
    assert study.datasets["scans"].images == lab / "scans" / "images"


def test_overrides_beat_the_recipe_and_the_option_beats_the_file(load):
    yolo, frcnn = (entry.settings for entry in load("recipe: full" + STUDY, "smoke").detectors)
    assert (yolo.steps, frcnn.steps, frcnn.grow_from) == (4, 7, "resnet50.a1_in1k")


def test_another_backbone_is_not_grown_from_the_recipes(load):
    assert load(STUDY.replace("steps: 7", "backbone: resnet18"), "light").detectors[1].settings.grow_from is None


def test_a_file_from_windows_with_a_number_for_a_name(load):
    text = STUDY.replace("  scans:", "  2024:").replace("train: scans, test: [scans]", "train: 2024, test: 2024")
    assert load("\ufeff" + text.replace("\n", "\r\n")).localisation[0].test == ["2024"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("localisation", "localization", "unknown key 'localization'; did you mean 'localisation'"),
        ("boxes:", "box:", "datasets.scans: unknown key 'box'; did you mean 'boxes'"),
        ("steps", "step", "did you mean 'steps'"),
        ("steps: 7", "steps: -7", "steps.*greater than 0"),
        ("steps: 7", "steps: 7, model: scans", "already trained"),
        ("yolov3", "yolo3", "did you mean 'yolov3'"),
        ("yolov3", "frcnn101", "would be named 'frcnn101'"),
        ("scans/labels", "scans/lables", "scans/lables does not exist"),
        (", boxes: scans/labels", "", "scans needs `boxes`"),
        ("test: [scans]", "test: [scan]", "unknown dataset 'scan'"),
        ("train: scans, ", "", "nothing finds knuckles"),
        ("test: [scans]", "test: [scans], handedness: [m3]", "'m1' or 'm2'"),
        ("datasets:", "name: ../up\ndatasets:", "can't be a name"),
        ("datasets:", "detectors: []\ndatasets:", "duplicate key"),
        ("datasets:", "fusion: {weights: {yolo: 2}}\ndatasets:", "did you mean 'yolov3'"),
        ("[scans]}", "[scans}", "not valid YAML"),
        (STUDY, "", "must hold keys"),
    ],
)
def test_errors_name_their_cause(load, old, new, message):
    with pytest.raises(InputError, match=message):
        load(STUDY.replace(old, new))


def test_reading_a_study_and_the_command_line_import_neither_torch_nor_prefect(load, lab):
    load(STUDY)
    code = (
        "import sys, pathlib, knuckleflow.flows.cli, knuckleflow.study.loading as loading;"
        "loading.load_study(pathlib.Path('night.yaml')); print({'torch', 'prefect', 'dask'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=lab, text=True) == "set()\n"
