from collections import Counter

import numpy as np
import pytest

from knuckleflow.anatomy import derive_fingers
from knuckleflow.boxes import answers
from knuckleflow.datasets.index import index_dataset
from knuckleflow.study.loading import load_study

from scoring import score


@pytest.fixture(scope="module")
def indexes(shared, tmp_path_factory):
    datasets = load_study(shared / "studies/cross-dataset.yaml").datasets
    return {
        name: index_dataset(dataset, tmp_path_factory.mktemp(name) / "memory") for name, dataset in datasets.items()
    }


def test_the_counts_are_the_published_ones(indexes):
    rows = {name: index.images.to_pylist() for name, index in indexes.items()}
    assert Counter(row["side"] for row in rows["11k"]) == {"right": 350, "left": 182}
    assert len({row["subject"] for row in rows["11k"]}) == 91
    assert set(Counter(row["subject"] for row in rows["hd"]).values()) == {10}
    assert Counter(row["split"] for row in rows["hd-boxes"] if row["boxes"]) == {"train": 94, "test": 49}
    assert [row["image"] for row in rows["hd-boxes"] if row["label_problem"]] == ["370_9.jpg"]


def test_derived_fingers_agree_with_named_ones(indexes):
    rng = np.random.default_rng(0)
    for row in indexes["11k"].images.to_pylist():
        if row["boxes"] and np.isfinite(boxes := np.reshape(row["boxes"], (4, 3, 4))).all():
            shuffled = np.stack([rng.permutation(boxes[:, joint]) for joint in range(3)], axis=1)
            np.testing.assert_array_equal(derive_fingers(shuffled, row["side"]).ravel(), row["boxes"], row["image"])


def test_mediapipe_scores_as_in_the_reference_trial(indexes):
    rows = [row for row in indexes["hd-boxes"].images.to_pylist() if row["boxes"] and row["split"] == "test"]
    found = answers(indexes["hd-boxes"].imported["mediapipe"], [row["sha256"] for row in rows])
    figures = score(np.reshape([row["boxes"] for row in rows], (-1, 12, 4)), found, points=True)
    assert [figures[joint]["qbb"] for joint in ("pip", "dip", "mcp")] == pytest.approx([0.505, 0.240, 0.026], abs=0.006)
