"""Poses, sides, joint decoding and verdicts, on drawn hands whose boxes are exact."""

import numpy as np
import pyarrow as pa
import pytest

from knuckleflow.boxes import answers, box_table, mirror, move_boxes
from knuckleflow.demo.hands import Hand, draw_hand
from knuckleflow.hands.decoding import decode, possible
from knuckleflow.hands.pose import find_hands, fit_pose, points, sides
from knuckleflow.hands.verdicts import verdicts

INDEX_PIP, MIDDLE_PIP, MIDDLE_DIP, RING_PIP = 1, 4, 5, 7


def drawn_hand(degrees=0, left=False, seed=0):
    rng = np.random.default_rng(seed)
    return draw_hand(Hand.random(np.array([200, 150, 120]), rng), left, np.zeros((64, 64, 3)), degrees, rng)[1] * 8


def table(hand, *extra, score=0.9):
    """`extra` are further candidates: a class, a box and a score."""
    rows = [*((knuckle, box, score) for knuckle, box in enumerate(hand) if np.isfinite(box[0])), *extra]
    knuckles, boxes, scores = (np.array([row[column] for row in rows], float) for column in range(3))
    return box_table(["x"] * len(rows), knuckles, boxes, scores)


def decoded(candidates, decoding="anatomy"):
    return answers(decode(candidates, decoding), ["x"])[0]


@pytest.mark.parametrize("degrees", range(0, 360, 45))
@pytest.mark.parametrize("side", ["left", "right"])
def test_the_arrangement_gives_the_side_at_any_rotation(degrees, side):
    hands = np.array([drawn_hand(degrees, side == "left", seed) for seed in range(4)])
    hands[1, 6:] = hands[2, ::3] = np.nan  # two fingers, and no base knuckles
    hands[3, 3:] = np.nan  # One finger is the same on either hand.
    assert sides(hands).tolist() == [side] * 3 + [None]
    assert possible(hands).all()


def test_a_pose_moves_with_its_hand():
    hand = drawn_hand()
    before, after = fit_pose(points(hand)), fit_pose(points(move_boxes(hand, np.array([[0, -2, 5], [2, 0, 7]]))))
    assert (after.turn, after.centre) == pytest.approx((2j * before.turn, 2j * before.centre + 5 + 7j))
    np.testing.assert_allclose(
        fit_pose(points(mirror(hand, 9))).upright(points(mirror(hand, 9))), before.upright(points(hand))
    )


def test_the_candidates_of_two_hands_are_told_apart():
    first, second = drawn_hand(30), drawn_hand(200, left=True) + 600
    scores = np.concatenate([np.tile([0.9, 0.6], 6), np.tile([0.6, 0.8], 6)])  # The best of each class is of either.
    found = find_hands(np.tile(np.arange(12), 2), np.concatenate([first, second]), scores, least=1)
    assert [bool(pose.left) for pose in found] == [False, True]
    np.testing.assert_allclose([pose.centre for pose in found], [points(first).mean(), points(second).mean()], atol=10)


@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize("degrees", [0, 100, 230])
@pytest.mark.parametrize(
    "claims",
    [[(INDEX_PIP, MIDDLE_PIP)], [(MIDDLE_PIP, RING_PIP), (RING_PIP, MIDDLE_PIP)], [(MIDDLE_DIP, MIDDLE_PIP)]],
    ids=["two fingers on one knuckle", "swapped fingers", "two joints on one knuckle"],
)
def test_anatomy_takes_the_runners_up_that_make_a_possible_hand(claims, degrees, left):
    hand = drawn_hand(degrees, left)
    candidates = table(hand, *((knuckle, hand[other] + 1, 0.95) for knuckle, other in claims))
    assert not possible(decoded(candidates, "plain")[None])
    np.testing.assert_array_equal(decoded(candidates), hand)


def test_without_a_runner_up_the_weaker_claim_gives_no_box():
    hand = drawn_hand()
    hand[INDEX_PIP] = np.nan
    np.testing.assert_array_equal(decoded(table(hand, (INDEX_PIP, hand[MIDDLE_PIP], 0.5))), hand)


def test_whatever_the_candidates_no_two_boxes_share_a_knuckle():
    rng, hand = np.random.default_rng(0), drawn_hand()
    tables = [
        box_table([str(image)] * 36, np.tile(range(12), 3), hand[rng.integers(12, size=36)], rng.random(36))
        for image in range(50)
    ]
    hands = answers(decode(pa.concat_tables(tables), "anatomy"), [str(image) for image in range(50)])
    for found in hands:
        boxes = found[np.isfinite(found[:, 0])]
        assert len(np.unique(boxes, axis=0)) == len(boxes) > 0


def judged(candidates, given=None, decoding="anatomy"):
    (row,) = verdicts(candidates, decode(candidates, decoding), ["x"], [given]).to_pylist()
    return row["verdict"], row["reason"]


def test_each_verdict_has_its_reason():
    hand = drawn_hand(70)
    cut, stretched, claim = hand.copy(), drawn_hand() * [8, 1, 8, 1], (INDEX_PIP, hand[MIDDLE_PIP], 0.99)
    cut[2::3] = np.nan
    assert judged(table(hand), "right") == judged(table(hand)) == ("accept", None)
    assert judged(table(hand * np.nan)) == ("reject", "no hand")
    assert (
        judged(table(stretched, score=0.99))
        == judged(table(hand, claim), decoding="plain")
        == ("reject", "impossible anatomy")
    )
    assert judged(table(hand, claim)) == ("review", "its best boxes were no possible hand")
    assert judged(table(hand, *((k, box + 600, 0.8) for k, box in enumerate(hand)))) == ("review", "more than one hand")
    assert judged(table(hand), "left") == ("review", "the side disagrees with the metadata")
    assert judged(table(cut)) == ("review", "knuckles are missing")
    assert judged(table(hand, score=0.2)) == ("review", "low scores")


def test_decoding_takes_no_knuckle_from_another_hand():
    hand = drawn_hand()
    beside = [hand[INDEX_PIP] + sign * np.ptp(hand[:, 0]) * np.array([3, 0, 3, 0]) for sign in (-1, 1)]
    hand[INDEX_PIP] = hand[MIDDLE_PIP] + 1
    found = decoded(table(hand, *((INDEX_PIP, box, 0.85) for box in beside)))
    assert np.isnan(found[[INDEX_PIP, MIDDLE_PIP], 0]).sum() == 1
