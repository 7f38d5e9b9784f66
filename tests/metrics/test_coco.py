import numpy as np
import pytest
from pycocotools import coco, cocoeval

from knuckleflow.metrics.coco import average_precisions


def test_a_worked_example():
    truth, scores = np.tile([10.0, 10, 110, 110], (4, 12, 1)), np.tile([[0.9], [0.8], [0.7], [0.6]], 12)
    found = truth.copy()
    found[:, 1::3, 2] = 82  # An IoU of 0.72 passes five of the ten thresholds.
    found[2:, 2::3] = np.nan  # Half are missed, so 51 of the 101 recalls are reached.
    truth[0, 0], found[0, 0] = np.nan, [500, 500, 510, 510]  # unlabelled, so no false alarm
    figures = average_precisions(truth, found, scores)
    assert figures["mcp"] == pytest.approx({"ap": 1, "ap50": 1, "ap75": 1})
    assert figures["pip"] == pytest.approx({"ap": 0.5, "ap50": 1, "ap75": 0})
    assert figures["dip"]["ap"] == pytest.approx(51 / 101)


def test_no_answer_is_zero_and_no_label_is_none():
    truth = np.tile([10.0, 10, 110, 110], (2, 12, 1))
    truth[:, 2::3] = np.nan
    figures = average_precisions(truth, np.full_like(truth, np.nan), np.zeros((2, 12)))
    assert (figures["pip"]["ap"], figures["dip"]["ap"]) == (0, None)


def test_the_figures_are_those_of_pycocotools(monkeypatch):
    rng, truth = np.random.default_rng(0), np.tile([10.0, 10, 110, 110], (40, 12, 1))
    found, scores = truth + rng.normal(0, 10, truth.shape), rng.integers(1, 9, (40, 12)) / 8
    truth[rng.random((40, 12)) < 0.1], found[rng.random((40, 12)) < 0.1] = np.nan, np.nan
    figures = average_precisions(truth, found, scores)
    monkeypatch.setattr("faster_coco_eval.COCO", coco.COCO)
    monkeypatch.setattr("faster_coco_eval.COCOeval_faster", cocoeval.COCOeval)
    for joint, expected in average_precisions(truth, found, scores).items():
        assert figures[joint] == pytest.approx(expected, abs=1e-12)
