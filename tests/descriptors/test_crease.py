from itertools import product

import cv2
import numpy as np
import pytest
from PIL import Image

from knuckleflow.boxes import mirror, move_boxes
from knuckleflow.descriptors.crease import crease_template
from knuckleflow.descriptors.crops import finger_axes, knuckle_crops
from knuckleflow.distances import crease
from knuckleflow.errors import InputError
from knuckleflow.hands.pose import TEMPLATES
from knuckleflow.images import Photo


def skin(seed, shape=(160, 120), blur=(4, 1.5)):
    noise = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=shape), (0, 0), blur[0], sigmaY=blur[1])
    return (128 + 25 * noise / noise.std()).clip(0, 255).astype(np.uint8)


def literal(first, second):
    first, second = (np.unpackbits(each).reshape(32, 24, 8) for each in (first, second))
    shifts, totals = list(product(range(-7, 8), range(-6, 7))), 0
    strays = abs(np.array(shifts)[:, None] - shifts)
    for top, left in product((4, 12, 20), (3, 13)):
        costs = []
        for down, right in shifts:
            y, x = top - down // 2, left - right // 2
            costs.append((first[y + down :, x + right :][:8, :8] != second[y:, x:][:8, :8]).sum())
        totals += np.where(strays.max(axis=2) <= 1, costs + 8 * strays.sum(axis=2), np.inf).min(axis=1)
    return totals.min() / (6 * 8 * 8 * 8)


def test_the_compiled_distance_is_the_literal_one_and_symmetric():
    templates = np.stack([crease_template(skin(seed)) for seed in range(35)])
    distances = crease(templates)
    np.testing.assert_array_equal(distances, distances.T)
    for i, j in ((0, 0), (0, 1), (2, 34), (33, 7)):
        assert distances[i, j] == pytest.approx(literal(templates[i], templates[j]))
    assert crease(templates[:0], templates).shape == (0, 35)
    with pytest.raises(InputError, match="768 bytes"):
        crease(templates[:, :100])


def test_it_reads_creases_through_a_shift_a_turn_and_other_light():
    matrix = cv2.getRotationMatrix2D((60, 80), 6, 1.04) + np.array([[0, 0, 9], [0, 0, -20]])
    moved = cv2.warpAffine(skin(0), matrix, (120, 160), borderMode=cv2.BORDER_REFLECT)
    moved = (moved * np.linspace(0.3, 1, 120)).astype(np.uint8)
    probe, *others = (crease_template(each) for each in (skin(0), moved, *map(skin, range(1, 40))))
    genuine, *impostors = crease(probe[None], np.stack(others))[0]
    assert genuine < np.mean(impostors) - 8 * np.std(impostors)
    np.testing.assert_array_equal(crease_template(skin(0).T), probe)
    assert not crease_template(np.full((64, 64), 200, np.uint8)).any()


def test_upright_crops_are_cut_at_the_boxes_and_mirrored_with_the_hand(drawn):
    boxes, path = np.full((12, 4), np.nan), drawn / "scans/images/001_left_1.jpg"
    boxes[3] = [200, 150, 232, 182]
    crops, found = knuckle_crops(Photo(path), boxes, 32)
    assert np.flatnonzero(found).tolist() == [3]
    np.testing.assert_array_equal(crops[0], Photo(path).read()[0][150:182, 200:232])
    np.testing.assert_array_equal(knuckle_crops(Photo(path, mirrored=True), boxes, 32)[0], crops[:, :, ::-1])
    assert not knuckle_crops(Photo(path), boxes, 32, "aligned")[1].any()


def test_aligned_crops_ignore_the_pose_and_the_boxes_sizes(tmp_path):
    def crops(pixels, boxes, mirrored=False):
        Image.fromarray(pixels).save(tmp_path / "hand.png")
        return knuckle_crops(Photo(tmp_path / "hand.png", mirrored=mirrored), boxes, 32, "aligned")[0].astype(int)

    pixels, places = skin(0, (600, 600), (5, 5)), 300 + 300j + 180 * TEMPLATES[0]
    boxes = np.column_stack([places.real, places.imag] * 2) + np.array([-9, -9, 9, 9])
    matrix = cv2.getRotationMatrix2D((300, 300), 130, 1.3)
    turned, expected = cv2.warpAffine(pixels, matrix, (600, 600)), crops(pixels, boxes)
    matrix[:, 2] += 0.5 - matrix[:, :2].sum(axis=1) / 2
    assert abs(crops(turned, move_boxes(boxes, matrix) + np.array([-20, -3, 20, 3])) - expected).mean() < 1
    assert abs(crops(pixels[:, ::-1], mirror(boxes, 600), mirrored=True) - expected).max() <= 1
    boxes[[2, 9]] = np.nan
    assert abs(crops(pixels, boxes) - np.delete(expected, [2, 9], axis=0)).max() <= 1
    ramp = np.tile(np.linspace(255, 0, 600).astype(np.uint8)[:, None], 600)
    assert (np.diff(crops(ramp, boxes).mean(axis=(2, 3))) <= 0).all()  # The fingers point up.


@pytest.mark.parametrize("missing", [slice(0, None, 3), slice(2, None, 3), slice(0, 3)])
def test_a_spread_hand_keeps_its_length_and_its_fingers_axes_when_knuckles_are_missing(missing):
    bases, typical = TEMPLATES[0][::3, None], abs(np.diff(TEMPLATES[0].reshape(4, 3), prepend=TEMPLATES[0][::3, None]))
    whole = 200 * (bases + typical.cumsum(axis=1) * np.exp(1j * np.radians([[-130], [-95], [-75], [-40]]))).ravel()
    cut = whole.copy()
    cut[missing] = np.nan
    kept = np.isfinite(cut) & (np.arange(12) % 3 > 0)
    np.testing.assert_allclose(finger_axes(cut)[kept], finger_axes(whole)[kept], rtol=0.06)
