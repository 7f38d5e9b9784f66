import numpy as np
import pyarrow as pa
import pytest
import torch
from torchvision.ops import box_iou

from knuckleflow.boxes import answers, box_table, iou, mirror, ranked, validated
from knuckleflow.errors import InputError


def test_iou_agrees_with_torchvision():
    corners = np.sort(np.random.default_rng(0).uniform(0, 50, (40, 2, 2)), axis=1).reshape(-1, 4)
    expected = box_iou(torch.from_numpy(corners), torch.from_numpy(corners)).numpy()
    np.testing.assert_allclose(iou(corners[:, None], corners), expected)


def test_mirroring_a_worked_example():
    assert mirror(np.array([10.0, 5, 30, 9]), 100).tolist() == [70, 5, 90, 9]


def test_the_answer_is_the_best_box_of_each_class():
    corners = np.arange(16.0).reshape(4, 4)
    table = box_table(["b", "b", "a", "other"], np.array([4, 4, 11, 0]), corners, np.array([0.2, 0.9, 0.5, 1]))
    hands = answers(table, ["b", "none", "a"])
    assert hands[0, 4].tolist() == corners[1].tolist()
    assert hands[2, 11].tolist() == corners[2].tolist()
    assert np.isfinite(hands[..., 0]).sum() == 2


@pytest.mark.parametrize("seed", range(10))
def test_candidates_are_ranked_by_score_and_then_by_position(seed):
    rng = np.random.default_rng(seed)
    names, knuckles = rng.choice(list("abcx"), 120), rng.integers(12, size=120)
    corners, scores = rng.integers(3, size=(120, 4)).astype(float), rng.integers(1, 5, 120) / 4
    boxes, best = ranked(box_table(names.tolist(), knuckles, corners, scores), pa.array(list("cab")), 3)
    for image, knuckle in np.ndindex(3, 12):
        own = (names == "cab"[image]) & (knuckles == knuckle)
        expected = sorted(zip(-scores[own], corners[own].tolist(), strict=True))[:3]
        found = zip(-best[image, knuckle], boxes[image, knuckle].tolist(), strict=True)
        assert [each for each in found if each[0]] == expected


def test_no_boxes_is_all_missed():
    assert np.isnan(answers(box_table([], np.array([]), np.array([]), np.array([])), ["a"])).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"finger": "midle"}, "did you mean 'middle'"),
        ({"x2": 0.5}, "not width and height"),
        ({"score": 87.0}, "between 0 and 1"),
        ({"y1": None}, "missing or not finite"),
        ({"image": None}, "no image"),
        ({"x1": "left"}, "left"),
    ],
)
def test_faulty_rows_are_named(change, message):
    row = {"image": "a", "finger": "ring", "joint": "pip", "x1": 1, "y1": 1, "x2": 2, "y2": 2, "score": 0.5}
    with pytest.raises(InputError, match=f"mine.parquet.*{message}"):
        validated(pa.Table.from_pylist([row | change]), "mine.parquet")
