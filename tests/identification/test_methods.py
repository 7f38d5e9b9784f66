import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import additive_chi2_kernel
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from knuckleflow.distances import chi_squared, cosine
from knuckleflow.errors import InputError
from knuckleflow.identification import search as searching
from knuckleflow.identification import svm
from knuckleflow.identification.search import search
from knuckleflow.metrics.verification import eer_and_auc


def people(count, each, length=12, noise=0.5, seed=0):
    rng = np.random.default_rng(seed)
    features = (
        np.repeat(rng.random((count, length)), each, axis=0) + rng.normal(0, noise, (count * each, length))
    ).clip(min=0)
    return features.astype(np.float32), np.repeat([f"p{n}" for n in range(count)], each)


@pytest.mark.parametrize(("rows", "length"), [(1, 1), (70, 10), (530, 300)])
def test_distances_agree_with_their_peers(rows, length):
    first, second = people(3, 3, length)[0] + np.eye(9, length), people(rows, 1, length, seed=1)[0] + np.eye(1, length)
    np.testing.assert_allclose(cosine(first[:1], second), cdist(first[:1], second, "cosine"), atol=1e-6)
    first[1] = 0
    np.testing.assert_allclose(chi_squared(first, second), -additive_chi2_kernel(first, second), 1e-5, 1e-5)
    assert (cosine(first, second)[1] == 1).all()


@pytest.mark.parametrize("features", [[[-0.1, 1]], [[np.nan, 1]], [[np.inf, 1]], [0.5, 0.5]])
def test_chi_squared_refuses_what_is_no_histogram(features):
    with pytest.raises(InputError):
        chi_squared(features)


def test_a_query_among_its_own_neighbours_votes_but_breaks_no_tie():
    places, names = np.array([[1.0], [2], [3], [4], [5], [60]]), np.array(list("abbacc"))
    assert search(places, names).answers_with_query[0] == "b"


def test_leave_one_out_agrees_with_scikit_learn(monkeypatch):
    monkeypatch.setattr(searching, "_BLOCK_PAIRS", 700)
    features, names = people(2, 50, noise=0.8)  # Two identities can't tie in a vote of five.
    found, distances = search(features, names), -additive_chi2_kernel(features) + 0.0
    peer = KNeighborsClassifier(5, metric="precomputed").fit(distances, names)
    np.testing.assert_array_equal(found.answers, peer.predict(None))
    np.testing.assert_array_equal(found.answers_with_query, peer.predict(distances))
    assert 0.5 < found.accuracy < 1
    same, pairs = names[:, None] == names, np.triu(np.ones((100, 100), bool), 1)
    assert found.eer == pytest.approx(eer_and_auc(distances[same & pairs], distances[~same & pairs])[0], abs=1e-4)


def test_a_worked_gallery():
    # Angles on a circle. The probe at 0 is nearest to a, and then to b, b, a and c: the tied vote goes to a.
    angles = np.deg2rad([1, 4, 2, 3, 5, 0, 0, 0, 0])
    features, names = np.column_stack([np.cos(angles), np.sin(angles)]), np.array(list("aabbcabcd"))
    found = search(features, names, gallery=np.arange(9) < 5, distance="cosine")
    assert (found.probes.tolist(), found.answers.tolist(), found.ranks.tolist()) == ([5, 6, 7], ["a"] * 3, [1, 2, 3])
    np.testing.assert_allclose(found.cmc(3), [1 / 3, 2 / 3, 1])
    assert found.answers_with_query is None


def test_ties_earn_no_rank_and_an_only_image_is_not_scored():
    found = search(np.ones((5, 4)), np.array(list("aabbc")), neighbours=50)
    assert (found.probes.tolist(), found.rank1, found.eer) == ([0, 1, 2, 3], 0, 0.5)


def test_an_image_without_texture_is_nobodys_neighbour():
    features = np.array(
        [[0.1, 0.9, 0, 0, 0], [0.1, 0, 0.9, 0, 0], [0, 0, 0, 1, 0], [0, 0, 0, 0.1, 0.9], [0, 0, 0, 0, 0]]
    )
    found = search(features, np.array(list("aabbb")), neighbours=1)
    assert (found.probes.tolist(), found.accuracy) == ([0, 1, 2, 3], 1)
    with pytest.raises(InputError, match="3 of the 5 images have no textured window"):
        search(features * [[1], [0], [1], [0], [0]], np.array(list("aabbb")))


def test_the_memory_of_a_search_does_not_grow_with_the_pairs(monkeypatch):
    monkeypatch.setattr(searching, "_BLOCK_PAIRS", 2**18)
    features, names = people(2, 3000, length=4)
    tracemalloc.start()
    search(features, names, distance="cosine")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 6000**2  # the matrix of distances alone


def test_the_svm_is_scikit_learns_and_chooses_without_the_test_part(monkeypatch):
    features, names = people(3, 20)
    calls, original = [], svm.squared_distances
    monkeypatch.setattr(svm, "squared_distances", lambda rows: calls.append(len(rows)) or original(rows))
    first, second = svm.classify(features, names, splits=2)
    assert calls == [60]
    assert np.unique(first.truth, return_counts=True)[1].tolist() == [4, 4, 4]
    assert set(first.probes) != set(second.probes)
    train = np.setdiff1d(range(60), first.probes)
    peer = SVC(C=first.c, gamma=first.gamma).fit(features[train], names[train])
    np.testing.assert_array_equal(first.answers, peer.predict(features[first.probes]))

    features[first.probes] = 100 * np.random.default_rng(0).random((12, 12))
    (spoiled,) = svm.classify(features, names, splits=1)
    assert (spoiled.c, spoiled.gamma) == (first.c, first.gamma)


@pytest.mark.parametrize("scale", [0.05, 1, 100])
def test_the_search_reaches_across_the_papers_ranges(scale):
    rng = np.random.default_rng(0)
    angles, rings = rng.uniform(0, 2 * np.pi, 120), np.tile([1, 2], 60)
    features = scale * rings[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    (found,) = svm.classify(features, rings, gallery=np.arange(120) < 90)
    assert found.accuracy >= 0.95


@pytest.mark.parametrize("method", [search, svm.classify])
@pytest.mark.parametrize(
    ("names", "gallery"),
    [
        (["a"] * 12, None),
        (list("abcdefghijkl"), None),
        (["a", "b"], None),
        (["a", None] * 6, None),
        ([1.0, np.nan] * 6, None),
        (["a", "b"] * 6, [True] * 12),
        (["a", "b"] * 6, [0, 1]),
    ],
)
def test_what_cannot_be_identified_is_refused(method, names, gallery):
    with pytest.raises(InputError):
        method(people(2, 6)[0], names, gallery=gallery)
