import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from sklearn.metrics import roc_auc_score, roc_curve

from knuckleflow.metrics.verification import eer_and_auc

distances = st.lists(st.integers(0, 8).map(float) | st.floats(0, 8), min_size=1, max_size=40).map(np.array)


@given(distances, distances)
def test_agrees_with_scikit_learn(genuine, impostor):
    labels, scores = np.repeat([1, 0], [len(genuine), len(impostor)]), -np.concatenate([genuine, impostor])
    fpr, tpr, _ = roc_curve(labels, scores)
    steps = np.arange(len(fpr))
    crossing = brentq(lambda t: np.interp(t, steps, fpr) - 1 + np.interp(t, steps, tpr), 0, steps[-1])
    expected = np.interp(crossing, steps, fpr), roc_auc_score(labels, scores)
    assert eer_and_auc(genuine, impostor) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("genuine", "impostor", "expected"),
    [
        ([1, 2], [3, 4], (0, 1)),
        ([3, 4], [1, 2], (1, 0)),
        ([1, 1], [1, 1, 1], (0.5, 0.5)),
        ([1, 2, 3, 5], [4, 6, 7, 8], (0.25, 15 / 16)),
    ],
)
def test_worked_examples(genuine, impostor, expected):
    assert eer_and_auc(np.array(genuine), np.array(impostor)) == pytest.approx(expected)
