import numpy as np
import pytest

from scoring import score

TRUTH = np.tile([0.0, 0, 100, 100], (1, 12, 1))


def test_a_worked_example():
    # The fingers are off by 10, 20 and 40 pixels in x, and the last is missed: IoUs of 90/110, 80/120, 60/140 and 0.
    shifts = np.repeat([10, 20, 40, np.nan], 3)[:, None] * [1, 0, 1, 0]
    rows = score(TRUTH, TRUTH + shifts)
    mean_iou = (9 / 11 + 2 / 3 + 3 / 7) / 4
    expected = {"n": 4, "suitable": 0.5, "mean_iou": mean_iou, "fbb": 0.75, "hbb": 0.5, "qbb": 0.25}
    assert rows["pip"] == pytest.approx(expected)
    assert rows["dip"]["suitable"] == rows["mcp"]["suitable"] == 0.75


def test_the_thresholds_themselves_are_suitable():
    found = TRUTH.copy()
    found[..., 2] = np.tile([30, 50, 29.9], 4)
    assert [row["suitable"] for row in score(TRUTH, found).values()] == [1, 0, 1, 2 / 3]  # The last is of all joints.


def test_an_unlabelled_knuckle_is_not_counted():
    truth = TRUTH.copy()
    truth[0, 1] = truth[0, ::3] = np.nan
    rows = score(truth, TRUTH)
    assert (rows["pip"]["n"], rows["pip"]["suitable"]) == (3, 1)
    assert (rows["mcp"]["n"], rows["mcp"]["fbb"]) == (0, None)


def test_points_have_no_box_figures():
    row = score(TRUTH, np.tile([50.0, 70, 50, 70], (1, 12, 1)), points=True)["dip"]
    assert row == {"n": 4, "fbb": 1, "hbb": 1, "qbb": 0}
