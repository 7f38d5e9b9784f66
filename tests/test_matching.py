from itertools import combinations

import numpy as np
import pytest
from scipy.spatial.distance import cosine

from knuckleflow import matching
from knuckleflow.descriptors.crops import knuckle_crops
from knuckleflow.images import Photo
from knuckleflow.metrics.verification import eer_and_auc
from knuckleflow.store.digests import file_digest

SUBJECTS, SIDES = np.repeat(list("abcd"), 6), np.tile(np.repeat(["left", "right"], 3), 4)


def literal(features, knuckles):
    genuine, impostor = [], []
    for i, j in combinations(range(len(features)), 2):
        both = [cosine(features[i, k], features[j, k]) for k in knuckles if np.isfinite(features[[i, j], k]).all()]
        if both and SUBJECTS[i] != SUBJECTS[j]:
            impostor.append(np.mean(both))
        elif both and SIDES[i] == SIDES[j]:
            genuine.append(np.mean(both))
    return eer_and_auc(np.array(genuine), np.array(impostor))


def test_agrees_with_a_pair_by_pair_reading(monkeypatch):
    monkeypatch.setattr(matching, "_BLOCK", 5)
    rng = np.random.default_rng(0)
    features = np.repeat(rng.normal(size=(8, 12, 6)), 3, axis=0) + rng.normal(0, 2, (24, 12, 6))
    features[0, 1] = features[5, 4] = features[7] = np.nan
    rows = {row["region"]: row for row in matching.matching_metrics(features, SUBJECTS, SIDES)}
    joints = {
        name: np.mean([literal(features, [k]) for k in range(j, 12, 3)], axis=0)
        for j, name in enumerate(["mcp", "pip", "dip"])
    }
    expected = joints | {"hand": np.mean(list(joints.values()), axis=0), "fused": literal(features, range(12))}
    for region, figures in expected.items():
        assert (rows[region]["eer"], rows[region]["auc"]) == pytest.approx(tuple(figures))
    assert (rows["pip"]["fta"], rows["dip"]["fta"], rows["fused"]["fta"]) == pytest.approx((6 / 96, 4 / 96, 1 / 24))
    assert rows["fused"]["genuine"] == 8 * 3 - 2


def test_a_knuckle_that_is_never_found_leaves_its_joint_without_a_rate():
    features = np.random.default_rng(0).normal(size=(24, 12, 4))
    features[:, 0] = np.nan
    rows = {row["region"]: row for row in matching.matching_metrics(features, SUBJECTS, SIDES)}
    assert (rows["mcp"]["eer"], rows["hand"]["eer"], rows["mcp"]["fta"]) == (None, None, 0.25)
    assert 0 < rows["pip"]["eer"] < 1


def test_crops_are_cut_at_the_boxes_and_mirrored_with_the_hand(drawn):
    path = drawn / "scans/images/001_left_1.jpg"
    boxes = np.full((12, 4), np.nan)
    boxes[3] = [200, 150, 232, 182]
    photo = Photo(path, file_digest(path))
    crops, found = knuckle_crops(photo, boxes, 32)
    assert np.flatnonzero(found).tolist() == [3]
    np.testing.assert_array_equal(crops[0], photo.read()[0][150:182, 200:232])
    np.testing.assert_array_equal(knuckle_crops(Photo(path, photo.sha256, True), boxes, 32)[0], crops[:, :, ::-1])
