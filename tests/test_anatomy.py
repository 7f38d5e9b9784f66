import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from knuckleflow.anatomy import derive_fingers, parse_class
from knuckleflow.errors import InputError

# A right hand that points down: from left to right it has little, ring, middle and index.
HAND = np.array([[(x, y) for y in (0.0, 80, 130)] for x in (60, 20, -20, -60)])


def as_boxes(points):
    return np.concatenate([points - 12, points + 12], axis=-1)


@given(st.floats(0, 2 * np.pi), st.sampled_from(["left", "right"]), st.integers(0, 1000))
def test_fingers_are_derived_at_any_rotation_from_any_order(angle, side, seed):
    rng = np.random.default_rng(seed)
    points = (HAND + rng.uniform(-6, 6, HAND.shape)) * [-1 if side == "left" else 1, 1]
    boxes = as_boxes(points @ np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]))
    shuffled = np.stack([rng.permutation(boxes[:, joint]) for joint in range(3)], axis=1)
    np.testing.assert_array_equal(derive_fingers(shuffled, side), boxes.reshape(12, 4))


def test_a_hand_without_a_direction_is_ambiguous():
    with pytest.raises(InputError, match="on top of each other"):
        derive_fingers(as_boxes(HAND * [1, 0.05]), "right")


def test_crossed_fingers_are_ambiguous():
    points = HAND.copy()
    points[0, 1:], points[1, 1:] = [(42, 40), (38, 70)], [(38, 110), (42, 170)]
    with pytest.raises(InputError, match="cross"):
        derive_fingers(as_boxes(points), "right")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("index_mcp", (0, 0)),
        ("Ring-DIP", (2, 2)),
        ("ringDIP", (2, 2)),
        ("major pinky", (3, 1)),
        ("PIP", (None, 1)),
        ("thumb_mcp", None),
        ("0", None),
    ],
)
def test_class_names(name, expected):
    assert parse_class(name) == expected
