from itertools import combinations
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from knuckleflow.descriptors.network import DenseNet201
from knuckleflow.matching.evaluation import evaluate
from knuckleflow.matching.records import Finished, Matcher, roster_of
from knuckleflow.matching.templates import HAND, InMemory
from knuckleflow.metrics import bootstrap
from knuckleflow.metrics.localisation import image_totals
from knuckleflow.metrics.verification import eer_and_auc
from knuckleflow.nights.comparison import compare
from knuckleflow.nights.evidence import MatchingEvidence, TotalsEvidence
from knuckleflow.store.identity import Identity
from knuckleflow.store.root import Store
from knuckleflow.tasks.stage import keep_table, kept_table


def located(shifts, first=0):
    """Evidence for images whose 100 px boxes are each off by some pixels."""
    truth = np.tile([0.0, 0, 100, 100], (len(shifts), 12, 1))
    totals = image_totals(truth, truth + np.reshape(shifts, (-1, 1, 1)) * [1, 0, 1, 0])
    return TotalsEvidence(pa.table({"image": [f"i{first + n}" for n in range(len(shifts))], **totals}), None)


def figure(rows, part="pip", metric="mean_iou"):
    return next(row for row in rows if (row["part"], row["metric"]) == (part, metric))


def people(count, images):
    return np.repeat([f"s{n}" for n in range(count)], images)


def test_new_and_removed_images_are_no_change():
    row = figure(compare(located([90, 0, 0, 0]), located([0, 0, 0, 50, 50], first=1), people(5, 1)))
    assert (row["verdict"], row["before"], row["after"], row["on_new_images"]) == ("same", 1, 1, pytest.approx(1 / 3))
    assert (row["shared_images"], row["new_images"], row["removed_images"]) == (3, 2, 1)


def test_without_shared_images_nothing_is_compared():
    row = figure(compare(located([0]), located([50], first=1), people(1, 1)))
    assert (row["verdict"], row["before"], row["on_new_images"]) == ("not comparable", None, pytest.approx(1 / 3))


def test_pairing_finds_a_small_change_among_very_different_subjects():
    shifts = np.linspace(5, 60, 20)
    assert figure(compare(located(shifts), located(shifts + 0.5), people(20, 1)))["verdict"] == "worse"
    assert figure(compare(located(shifts), located(shifts - 0.5), np.full(20, None)))["verdict"] == "better"


def test_many_images_of_one_subject_count_as_one():
    before, after = located(np.zeros(300)), located(np.repeat([30, 0], [30, 270]))
    assert figure(compare(before, after, people(10, 30)))["verdict"] == "noise"
    assert figure(compare(before, after, people(300, 1)))["verdict"] == "worse"
    assert figure(compare(before, after, people(3, 100)))["verdict"] == "too few subjects"


def test_the_interval_is_close_to_students():
    rng = np.random.default_rng(0)
    old, new = rng.uniform(10, 30, (2, 25))
    row = figure(compare(located(old), located(new), people(25, 1)))
    expected = stats.ttest_rel((100 - new) / (100 + new), (100 - old) / (100 + old)).confidence_interval()
    assert (row["low"], row["high"]) == pytest.approx(expected, abs=0.05 * (expected.high - expected.low))


@pytest.mark.parametrize("subjects", [6, 30])
def test_pure_noise_is_rarely_called_a_change(subjects, monkeypatch):
    monkeypatch.setattr(bootstrap, "RESAMPLES", 400)
    rng = np.random.default_rng(1)
    verdicts = [
        figure(
            compare(*(located(np.repeat(each, 2)) for each in rng.normal(20, 4, (2, subjects))), people(subjects, 2))
        )
        for _ in range(150)
    ]
    assert np.mean([row["verdict"] != "noise" for row in verdicts]) <= 0.09


def hands(rng, subjects, noise):
    identity = np.random.default_rng(7).normal(size=(subjects, 12, 8))
    return (np.repeat(identity, 3, axis=0) + rng.normal(0, noise, (3 * subjects, 12, 8))).astype(np.float32)


def matched(store, features, name):
    images = [f"i{n}" for n in range(len(features))]
    columns = {"image": images, "subject": people(len(features) // 3, 3), "side": ["left"] * len(features)}
    parts = store.parts(Identity("describe", 1, {"name": name}, {}))
    parts.append(images, pa.array([[knuckle.tobytes() for knuckle in hand] for hand in features], HAND))
    table = pa.table(columns | {"row 0": images, "digest 0": [*map(parts.find(images).digests.get, images)]})
    figures = kept_table(
        store,
        "match",
        keep_table(store, "match", evaluate([InMemory.of(features, "cosine")], roster_of(table)).table()),
    )
    matcher = Matcher(kind="short", settings={}, weights=None, parts=parts.folder)
    record = Finished.model_construct(matchers=[matcher], figures=figures.stored_file)
    evidence = MatchingEvidence(table, store.root)
    vars(evidence)["record"] = record
    return evidence


class Short(DenseNet201):
    length: ClassVar[int] = 8


def test_matching_is_compared_on_the_shared_pairs(tmp_path, monkeypatch):
    monkeypatch.setattr(Matcher, "descriptor", Short())
    store, rng = Store.open(tmp_path / "store"), np.random.default_rng(0)
    good, again, bad = hands(rng, 24, 1), hands(rng, 24, 1), hands(rng, 24, 1.5)
    before = matched(store, good[:60], "before")
    verdicts = [
        figure(compare(before, matched(store, after, name), people(24, 3)), "hand", "eer")["verdict"]
        for name, after in (("grown", good), ("again", again), ("bad", bad))
    ]
    assert verdicts == ["same", "noise", "worse"]

    unit = good / np.linalg.norm(good, axis=2, keepdims=True)
    pairs = [
        (i // 3 == j // 3, 1 - np.sum(unit[i] * unit[j], axis=1)) for i, j in combinations(range(72), 2) if j >= 60
    ]
    kinds = [np.array([far for same, far in pairs if same == kind]).T for kind in (True, False)]
    row = figure(compare(before, matched(store, good, "grown"), people(24, 3)), "hand", "auc")
    assert row["on_new_images"] == pytest.approx(np.mean([eer_and_auc(*each)[1] for each in zip(*kinds, strict=True)]))
