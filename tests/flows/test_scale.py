"""What keeps large datasets quick and small changes no result. Shards run in this process, without Prefect."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from knuckleflow.boxes import box_table
from knuckleflow.datasets.selection import Selection
from knuckleflow.detectors import inference
from knuckleflow.tasks.machine import Machine
from knuckleflow.tasks.report import write_predictions

from shards import compute, prepared

STUDY = """
recipe: smoke
datasets:
  hands:
    images: snapshots/images
    boxes: snapshots/boxes.json
    metadata: snapshots/metadata.csv
    predictions: {a: a.parquet}
detectors: [yolov2]
localisation: [{train: hands, test: [hands]}]
"""


@pytest.fixture
def lab(lab):
    rng, names = np.random.default_rng(0), [path.name for path in sorted(lab.glob("snapshots/images/*"))]
    corners = rng.uniform(0, 300, (400, 2))
    table = box_table(
        rng.choice(names, 400).tolist(), rng.integers(12, size=400), np.hstack([corners, corners + 40]), rng.random(400)
    )
    pq.write_table(table, lab / "a.parquet")
    return lab


def tables(lab):
    graph = prepared(lab, STUDY).graph
    results, _ = compute(graph)
    shown = write_predictions(lab, graph.trials.values(), results, photographs=True)
    found = {name: results[name].read() for name in graph.stages if name.startswith(("fuse", "evaluate"))}
    found |= {name: pq.read_table(lab / f"{name}.parquet") for name in ("predictions", "verdicts")}
    return {name: sorted(table.to_pylist(), key=str) for name, table in found.items()}, shown, graph.notes()


def test_blocks_of_images_give_the_same_results(lab, monkeypatch):
    whole = tables(lab)
    assert len({row["image"] for row in whole[0]["predictions"]}) > 2
    for kind in ("fuse", "evaluate"):
        shutil.rmtree(lab / "store" / "stages" / kind)
    monkeypatch.setattr("knuckleflow.datasets.selection._BLOCK", 2)
    assert tables(lab) == whole


def test_a_worker_loads_a_model_once_for_all_its_shards(lab, monkeypatch):
    loaded, load = [], inference.load_model
    monkeypatch.setattr(inference, "load_model", lambda *given: loaded.append(given) or load(*given))
    monkeypatch.setattr(Machine, "shard_size", lambda *_: 1)
    for seed in (11, 12):
        _, worked = compute(prepared(lab, STUDY.replace("[yolov2]", f"[{{name: yolov2, seed: {seed}}}]")).graph)
        assert worked["predict/hands/m2/yolov2/hands"] > 1
    assert len({folder for folder, _ in loaded}) == len(loaded) == 2


def test_shards_are_smaller_for_heavier_work_and_for_few_images(tmp_path):
    pq.write_table(pa.table({"width": [1600] * 50_000, "height": [1200] * 50_000}), tmp_path / "index")
    images, machine = Selection(tmp_path, tmp_path / "index", np.arange(50_000)), Machine("float32", 0, Path())
    assert [machine.shard_size(images, operations, 50_000) for operations in (1e9, 2e10, 1e12, None)] == [
        512,
        64,
        16,
        256,
    ]
    assert [machine.shard_size(images, 1e9, count) for count in (49_000, 600)] == [512, 128]
    assert replace(machine, gpus=1).shard_size(images, 2e10, 50_000) == 4096
