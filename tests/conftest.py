import shutil
from pathlib import Path

import pytest
from hypothesis import settings

import knuckleflow.infra  # noqa: F401  (Switches telemetry off before a test imports Prefect.)
from knuckleflow.demo.datasets import SCANS, SNAPSHOTS, write_dataset

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).parents[1]


@pytest.fixture(scope="session")
def shared(repository):
    folder = repository.parent / "shared"
    if not (folder / "data" / "hd-boxes").is_dir():
        pytest.skip("the real data is not beside the checkout")
    return folder


@pytest.fixture(scope="session")
def drawn(tmp_path_factory):
    """Two small rendered datasets. Tests that change them use `lab`."""
    folder = tmp_path_factory.mktemp("drawn")
    write_dataset(folder / "snapshots", SNAPSHOTS, subjects=range(1, 7), pictures=1, seed=1)
    write_dataset(folder / "scans", SCANS, subjects=range(1, 3), pictures=2, seed=2)
    return folder


@pytest.fixture
def lab(drawn, tmp_path):
    return Path(shutil.copytree(drawn, tmp_path / "lab"))
