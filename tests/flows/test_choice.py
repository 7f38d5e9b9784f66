"""Choosing stages, and planning without a server or torch."""

import shlex
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from knuckleflow.flows.cli import app
from knuckleflow.flows.plan import plan
from knuckleflow.store.identity import Identity

STUDY = """
recipe: smoke
datasets:
  scans: {images: scans/images, boxes: scans/labels, metadata: scans/metadata.csv}
detectors: [yolov2, yolov3]
localisation: [{train: scans, test: scans}]
"""


@pytest.fixture
def study(lab):
    metadata = lab / "scans/metadata.csv"
    header, *rows = metadata.read_text().splitlines()
    metadata.write_text(
        "\n".join([f"{header},split", *(f"{row},{'train' if '001' in row else 'test'}" for row in rows)])
    )
    (lab / "study.yaml").write_text(STUDY)
    return lab / "study.yaml"


@pytest.mark.parametrize(
    ("only", "expected"),
    [
        ("train", ["train yolov2", "train yolov3"]),
        ("predict/*/yolov3", ["train yolov3", "predict yolov3"]),
        (["*/yolov2/*", "index/*"], ["train yolov2", "predict yolov2", "evaluate yolov2"]),
        ("fuse/", ["train yolov2", "train yolov3", "predict yolov2", "predict yolov3", "fuse wbf"]),
    ],
)
def test_only_takes_what_is_lacking_upstream(study, only, expected):
    steps = plan(study, study.with_name("store"), only=only)
    assert [" ".join(step.stage.split("/")[::3]) for step in steps if step.action != "skip"] == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("plan --only train/scans/m2/yolo3", "did you mean 'train/scans/m2/yolov3'"),
        ("run --force predicts", "did you mean 'predict'"),
        ("run --failed", "no earlier run"),
        ("run --cluster tcp://127.0.0.1:1 --workers 2", "has its own workers"),
        ("deploy --cron nightly --timezone UTC", "not a cron expression"),
        ("deploy --cron '0 2 30 2 *' --timezone UTC", "that ever fires"),
        ("deploy --cron @daily --timezone London", "such as Europe/London"),
        ("status", "there is no store"),
    ],
)
def test_a_mistaken_option_exits_with_2(study, line, message):
    result = CliRunner().invoke(app, [*shlex.split(line), str(study), "--store", str(study.with_name("store"))])
    assert (result.exit_code, message in result.output) == (2, True), result.output


def test_planning_and_upkeep_import_neither_torch_nor_prefect(study):
    code = (
        "import sys; from knuckleflow.flows import cli, plan, status, upkeep\n"
        "plan.plan('study.yaml'), status.status(), upkeep.verify(), upkeep.gc()\n"
        "print(sorted({'torch', 'prefect', 'distributed'} & sys.modules.keys()))"
    )
    assert (
        subprocess.run([sys.executable, "-c", code], cwd=study.parent, capture_output=True, text=True).stdout == "[]\n"
    )


def test_each_difference_between_keys_is_named():
    before, after = (
        Identity("kind", 1, {"a": [1], "b": 2}, {"x": "1", "y": "2"}),
        Identity("kind", 2, {"a": (1,), "c": "z"}, {"x": "1", "y": "3"}),
    )
    assert after.differences(before) == [
        "its version changed from 1 to 2",
        "the parameter b changed from 2 to null",
        'the parameter c changed from null to "z"',
        "its input changed: y",
    ]
