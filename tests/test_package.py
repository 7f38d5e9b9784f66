import shutil
import subprocess
import sys
import zipfile

from knuckleflow.demo.study import write_demo
from knuckleflow.study.loading import load_study

FOLDERS = {"src/knuckleflow": "", "flows": "flows/", "tasks": "tasks/", "infra": "infra/"}


def test_the_wheel_holds_every_module_and_data_file_under_one_name(repository, tmp_path):
    source, expected = tmp_path / "source", set()
    for folder, prefix in FOLDERS.items():
        copy = shutil.copytree(repository / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
        expected |= {f"knuckleflow/{prefix}{path.relative_to(copy)}" for path in copy.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(repository / name, source)
    build = [
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--quiet",
        "--no-deps",
        "--no-build-isolation",
        "-w",
        tmp_path,
        source,
    ]
    subprocess.run(build, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


def test_the_demo_and_the_example_are_valid_studies(repository, tmp_path):
    study = load_study(write_demo(tmp_path / "knuckleflow-demo"))
    assert study.localisation[0].handedness == ["m1", "m2"]
    shutil.copytree(repository / "examples", tmp_path / "examples")
    assert load_study(tmp_path / "examples/peaks.yaml").detectors[0].settings.architecture == "peaks:Peaks"
