"""The demo's folder: two datasets and an ordinary study file."""

import shutil
from importlib.resources import files
from pathlib import Path

from knuckleflow.demo.datasets import SCANS, SNAPSHOTS, write_dataset
from knuckleflow.errors import InputError
from knuckleflow.store.atomic import temporary_beside

_STUDY = "demo.yaml"


def write_demo(folder: Path) -> Path:
    """Fill a new or empty folder, and give the study file. A demo that is already there is kept, edits included."""
    folder = folder.resolve()
    if (folder / _STUDY).is_file():
        return folder / _STUDY
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} holds other files; name a new or empty folder for the demo")
    draft = temporary_beside(folder / _STUDY) if folder.exists() else temporary_beside(folder)
    try:
        write_dataset(draft / "snapshots", SNAPSHOTS, subjects=range(1, 41), pictures=1, seed=1)
        write_dataset(draft / "scans", SCANS, subjects=range(101, 109), pictures=3, seed=2)
        (draft / _STUDY).write_bytes((files("knuckleflow.demo") / _STUDY).read_bytes())
        folder.mkdir(exist_ok=True)
        for name in ("snapshots", "scans", _STUDY):
            (draft / name).rename(folder / name)
    except OSError as error:
        raise InputError(f"can't write the demo into {folder}: {error}") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return folder / _STUDY
