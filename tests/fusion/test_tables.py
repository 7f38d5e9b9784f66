import ensemble_boxes
import numpy as np
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from knuckleflow.boxes import box_table, corners_of, knuckles_of
from knuckleflow.errors import InputError
from knuckleflow.fusion.tables import fuse
from knuckleflow.fusion.wbf import CONFIDENCES
from knuckleflow.study.settings import FusionSettings

SIZE = 1000
METHODS = ["wbf", "nms", "soft-nms", "nmw"]


def crowd(rng, count, scores=None):
    """Boxes in pixels, of few classes and close enough to form clusters."""
    corners = np.array([300, 300, 500, 500]) + rng.normal(0, 25, (count, 4))
    scores = rng.uniform(0.01, 1, count) if scores is None else scores
    return box_table(rng.choice(["a.jpg", "b.jpg"], count).tolist(), rng.choice([0, 7], count), corners, scores)


def in_order(knuckles, corners, scores):
    rows = np.column_stack([knuckles, corners, scores])
    return rows[np.lexsort((rows[:, 2], rows[:, 1], rows[:, 0]))]


def rows_of(table, image):
    table = table.filter(pc.equal(table["image"], image))
    return knuckles_of(table), corners_of(table), table["score"].to_numpy()


def peer(function, members, image, **options):
    knuckles, corners, scores = zip(*(rows_of(table, image) for table in members.values()), strict=True)
    boxes, scores, labels = function([each / SIZE for each in corners], list(scores), list(knuckles), **options)
    return in_order(labels, boxes * SIZE, scores.clip(max=1))


@pytest.mark.parametrize("confidence", CONFIDENCES)
@given(
    seed=st.integers(0, 10**6),
    counts=st.lists(st.integers(0, 12), min_size=1, max_size=5),
    iou=st.sampled_from([0.3, 0.55, 0.7]),
    skip=st.sampled_from([0, 0.3]),
)
def test_wbf_agrees_with_ensemble_boxes(confidence, seed, counts, iou, skip):
    rng = np.random.default_rng(seed)
    members = {f"m{i}": crowd(rng, count) for i, count in enumerate(counts)}
    weights = {name: rng.choice([0.5, 1, 1, 3]) for name in members}
    fused = fuse(members, FusionSettings(iou=iou, skip=skip, confidence=confidence, weights=weights))
    for image in ("a.jpg", "b.jpg"):
        options = {"weights": list(weights.values()), "iou_thr": iou, "skip_box_thr": skip, "conf_type": confidence}
        expected = peer(ensemble_boxes.weighted_boxes_fusion, members, image, **options)
        np.testing.assert_allclose(in_order(*rows_of(fused, image)), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("method", "function"), [("nms", ensemble_boxes.nms), ("nmw", ensemble_boxes.non_maximum_weighted)]
)
def test_other_methods_take_pixels(method, function):
    rng = np.random.default_rng(0)
    members = {name: crowd(rng, 20) for name in "xyz"}
    fused = fuse(members, FusionSettings(method=method))
    np.testing.assert_allclose(
        in_order(*rows_of(fused, "b.jpg")), peer(function, members, "b.jpg", iou_thr=0.55), rtol=1e-5
    )


def one(corners, score):
    return box_table(["a"], np.array([0]), np.array(corners, float), np.array([score]))


def test_equation_one():
    (row,) = fuse({"x": one([0, 0, 100, 100], 0.9), "y": one([20, 0, 120, 100], 0.3)}).to_pylist()
    assert (row["x1"], row["x2"], row["score"]) == pytest.approx((5, 105, 0.6))


def test_an_overlap_at_the_threshold_does_not_fuse():
    assert len(fuse({"x": one([0, 0, 100, 100], 0.9), "y": one([0, 0, 50, 100], 0.3)}, FusionSettings(iou=0.5))) == 2


@pytest.mark.parametrize("method", METHODS)
def test_tied_scores_do_not_make_the_members_order_matter(method):
    rng = np.random.default_rng(1)
    members = {name: crowd(rng, 15, np.full(15, 0.5)) for name in "xyz"}
    forward, backward = (
        fuse(dict(items), FusionSettings(method=method)) for items in (members.items(), reversed(members.items()))
    )
    np.testing.assert_array_equal(in_order(*rows_of(forward, "a.jpg")), in_order(*rows_of(backward, "a.jpg")))


@pytest.mark.parametrize("method", METHODS)
def test_a_member_may_find_nothing(method):
    nothing = one([0, 0, 1, 1], 1).slice(0, 0)
    settings = FusionSettings(method=method)
    np.testing.assert_allclose(
        corners_of(fuse({"x": nothing, "y": one([5, 6, 70, 80], 0.8)}, settings)), [[5, 6, 70, 80]], rtol=1e-6
    )
    assert len(fuse({"x": nothing, "y": nothing}, settings)) == 0


def test_a_member_of_weight_zero_takes_no_part():
    rng = np.random.default_rng(2)
    x, y, z = (crowd(rng, 9) for _ in range(3))
    assert fuse({"x": x, "y": y, "z": z}, FusionSettings(weights={"z": 0})) == fuse({"x": x, "y": y})


def test_a_weight_for_no_member_is_an_error():
    with pytest.raises(InputError, match="did you mean 'yolov3'"):
        fuse({"yolov3": one([0, 0, 1, 1], 1)}, FusionSettings(weights={"yolo3": 2}))
