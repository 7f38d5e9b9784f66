from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from knuckleflow.matching import tally, templates
from knuckleflow.matching.evaluation import evaluate, impostor_distances
from knuckleflow.matching.roster import Roster
from knuckleflow.matching.survey import EVERYONE, FUSED, pair_distances, survey, weigh_pairs
from knuckleflow.matching.templates import Block, InMemory
from knuckleflow.metrics.verification import eer_and_auc


def population(people, noise, images=3, seed=0, length=8):
    """Both hands of each, in no order."""
    rng = np.random.default_rng(seed)
    features = np.repeat(rng.normal(size=(2 * people, 12, length)), images, axis=0)
    features = (features + rng.normal(0, noise, features.shape)).astype(np.float32)
    subjects = np.repeat([f"s{n}" for n in range(people)], 2 * images)
    sides, order = np.tile(np.repeat(["left", "right"], images), people), rng.permutation(len(features))
    return features[order], Roster(subjects[order], sides[order])


def regions(features, roster, **options):
    return {row["region"]: row for row in evaluate([InMemory.of(features, "cosine")], roster, **options).rows}


def all_distances(features):
    return np.stack([cdist(features[:, k], features[:, k], "cosine") for k in range(12)], axis=2)


def literal(distances, roster, counts=lambda i, j: True):
    genuine, impostor = [], []
    for i, j in combinations(range(len(roster)), 2):
        if np.isfinite(distances[i, j]) and counts(i, j):
            if roster.subjects[i] != roster.subjects[j]:
                impostor.append(distances[i, j])
            elif roster.sides[i] == roster.sides[j]:
                genuine.append(distances[i, j])
    return np.array(genuine), np.array(impostor)


def fused_distances(features, roster):
    matchers, everyone = [InMemory.of(features, "cosine")], np.arange(len(roster))
    block, models = Block.read(matchers, everyone), roster.models(everyone, everyone)
    return list(survey(matchers, replace(roster, fresh=None)).weigher.comparisons(block.against(block), models))[FUSED]


@pytest.mark.parametrize("protocol", ["all", "gallery", "fresh"])
@pytest.mark.parametrize("block", [8, 4096])
def test_tiles_agree_with_a_pair_by_pair_reading(protocol, block, monkeypatch):
    monkeypatch.setitem(templates._BLOCK_HANDS, "cosine", block)
    features, roster = population(14, noise=2)
    features[0, 1] = features[5, 4] = features[7] = np.nan
    marked = np.arange(len(roster)) % 3 == 0
    roster = roster if protocol == "all" else replace(roster, **{protocol: marked})
    counts = {"gallery": lambda i, j: marked[i] != marked[j], "fresh": lambda i, j: marked[i] or marked[j]}
    counts = counts.get(protocol, lambda i, j: True)
    rows, distances, fused = regions(features, roster), all_distances(features), fused_distances(features, roster)

    each = np.array([eer_and_auc(*literal(distances[..., k], roster, counts)) for k in range(12)])
    genuine, impostor = literal(fused, roster, counts)
    expected = {name: each[j::3].mean(axis=0) for j, name in enumerate(["mcp", "pip", "dip"])}
    for region, figures in (expected | {"hand": each.mean(axis=0), "fused": eer_and_auc(genuine, impostor)}).items():
        assert (rows[region]["eer"], rows[region]["auc"]) == pytest.approx(tuple(figures), abs=1e-5)
    assert (rows["fused"]["genuine"], rows["fused"]["impostor"]) == (len(genuine), len(impostor))
    assert rows["fused"]["fnmr_1000"] is None
    if protocol == "all":
        assert (rows["pip"]["fta"], rows["dip"]["fta"], rows["fused"]["fta"]) == pytest.approx(
            (6 / 336, 4 / 336, 1 / 84)
        )
        assert rows["fused"]["fnmr_100"] == pytest.approx((genuine >= np.sort(impostor)[len(impostor) // 100]).mean())
        assert rows["hand"]["eer_low"] < rows["hand"]["eer"] < rows["hand"]["eer_high"]
    if protocol != "fresh":
        np.fill_diagonal(fused, np.nan)
        fused = np.where(np.isnan(fused) | (protocol == "gallery") & ~(~marked[:, None] & marked), np.inf, fused)
        nearest = np.column_stack([fused[:, roster.hands == hand].min(axis=1) for hand in range(28)])
        own = nearest[range(84), roster.hands]
        ranks = 1 + ((nearest <= own[:, None]) & (np.arange(28) // 2 != roster.people[:, None])).sum(axis=1)
        cmc = rows["fused"]["cmc"]
        assert cmc == pytest.approx([(ranks[np.isfinite(own)] <= rank).mean() for rank in range(1, len(cmc) + 1)])
        assert cmc[0] < 1


def test_breakdowns_are_of_the_pairs_within_each_group():
    features, roster = population(10, noise=2)
    rings = np.resize(["yes", "no", "no", ""], len(roster))
    rows = evaluate([InMemory.of(features, "cosine")], replace(roster, traits={"rings": rings})).breakdowns
    assert {(row["by"], row["value"]) for row in rows} == {("rings", "no"), ("rings", "yes")}
    row = next(row for row in rows if (row["value"], row["region"]) == ("no", "fused"))
    genuine, impostor = literal(fused_distances(features, roster), roster, lambda i, j: rings[i] == rings[j] == "no")
    assert (row["images"], row["genuine"], row["impostor"]) == (30, len(genuine), len(impostor))
    assert row["eer"] == pytest.approx(eer_and_auc(genuine, impostor)[0], abs=1 / len(genuine))


@pytest.mark.parametrize("seed", range(3))
def test_with_fewer_thresholds_than_genuine_pairs_the_eer_is_within_one_step(seed, monkeypatch):
    features, roster = population(10, noise=1.5, images=8, seed=seed)
    exact = regions(features, roster, intervals=False)
    monkeypatch.setattr(tally, "THRESHOLDS", 64)
    errors = [abs(row["eer"] - exact[name]["eer"]) for name, row in regions(features, roster, intervals=False).items()]
    assert 0 < max(errors) <= 1 / 64


def test_ties_make_a_slope():
    features, roster = population(4, noise=1, length=2)
    features = np.eye(2, dtype=np.float32)[(features[..., 0] > 0).astype(int)]
    expected = np.mean([eer_and_auc(*literal(all_distances(features)[..., k], roster))[0] for k in range(12)])
    assert regions(features, roster)["hand"]["eer"] == pytest.approx(expected)


def test_too_few_people_give_the_mean_distance_and_no_ratios():
    features, roster = population(4, noise=2)
    features[:5, :7] = np.nan
    row = regions(features, roster)["fused"]
    assert row["eer"] == pytest.approx(eer_and_auc(*literal(np.nanmean(all_distances(features), axis=2), roster))[0])
    assert not {"cllr", "eer_low"} & row.keys()


def test_a_knuckle_that_is_never_found_leaves_its_joint_without_a_rate():
    features, roster = population(6, noise=2)
    features[:, 0] = np.nan
    rows = regions(features, roster)
    assert (rows["mcp"]["eer"], rows["hand"]["eer"], rows["mcp"]["fta"]) == (None, None, 0.25)
    assert 0 < rows["pip"]["eer"] < 1
    assert [row["eer"] for row in regions(features * np.nan, roster).values()] == [None] * 5


def test_no_subject_bears_on_the_fit_that_scores_it():
    features, roster = population(10, noise=1)
    own, changed = np.flatnonzero(roster.subjects == "s3"), features.copy()
    changed[own] = np.random.default_rng(1).normal(size=changed[own].shape)
    before, after = (survey([InMemory.of(each, "cosine")], roster).weigher for each in (features, changed))
    moved = (before.totals != after.totals).any(axis=1)
    assert np.flatnonzero(~moved).tolist() == np.unique(roster.models(own, np.arange(len(roster)))).tolist()


def test_ratios_are_calibrated_whatever_is_missing_and_bounded_by_the_people():
    features, roster = population(60, noise=1.3)
    row = regions(features, roster)["fused"]
    assert row["min_cllr"] < row["cllr"] < row["min_cllr"] + 0.05
    assert row["cllr_low"] < row["cllr"] < row["cllr_high"]
    few = features.copy()
    few[::2, 5:] = np.nan
    poorer = regions(few, roster)["fused"]
    assert row["cllr"] < poorer["cllr"] < poorer["min_cllr"] + 0.05
    features, roster = population(6, noise=0.1)
    low, high = 10 ** survey([InMemory.of(features, "cosine")], roster).weigher.bounds[EVERYONE]
    assert (low, high) == pytest.approx((1 / (12 + 1), 15 + 1))


def test_a_covered_knuckle_vetoes_nothing_and_a_shared_ring_matches_nothing():
    features, roster = population(20, noise=0.3, length=200)
    weigher = survey([InMemory.of(features, "cosine")], roster).weigher
    first, again = np.flatnonzero(roster.hands == 0)[:2]
    pair = features[[first, again, np.flatnonzero(roster.people == 5)[0]]]
    pair[1, 6:9], pair[2, 7] = -pair[0, 6:9], pair[0, 7]
    block = Block.read([InMemory.of(pair, "cosine")], np.arange(3))
    distances = pair_distances(block[:1], block[1:], np.ones((1, 2), bool))[1]
    genuine, impostor = -weigh_pairs(weigher, distances, np.full(2, EVERYONE, np.int8))[FUSED]
    assert impostor < -1 < 0 < genuine
    assert weigher.parts(distances[0], EVERYONE).sum() == pytest.approx(genuine, abs=1e-4)


def test_combining_beats_each_matcher_and_a_useless_one_does_little_harm():
    features, roster = population(30, noise=1.8, length=16)
    halves = [InMemory.of(each.copy(), "cosine") for each in np.split(features, 2, axis=2)]
    noise = InMemory.of(np.random.default_rng(1).random((len(roster), 12, 8), np.float32) * 100, "chi-squared")
    costs = [
        evaluate(matchers, roster, intervals=False).rows[-1]["cllr"]
        for matchers in (halves, halves[:1], halves[1:], [halves[0], noise])
    ]
    assert costs[0] < 0.7 * min(costs[1:3])
    assert costs[3] < 1.1 * costs[1]


def test_exported_distances_are_those_that_were_counted():
    features, roster = population(8, noise=2)
    matchers = [InMemory.of(features, "cosine")]
    found = survey(matchers, roster)
    impostor = np.concatenate([each for each, _ in impostor_distances(matchers, roster, found, FUSED)])
    row = regions(features, roster)["fused"]
    assert (len(impostor), eer_and_auc(found.genuine[FUSED], impostor)[0]) == (
        row["impostor"],
        pytest.approx(row["eer"]),
    )


def test_resampling_agrees_with_drawing_subjects_in_full():
    features, roster = population(40, noise=1.2, images=2)
    figures = evaluate([InMemory.of(features, "cosine")], roster, intervals=False)
    exact = {row["region"]: row for row in figures.rows}
    for (region, metric), value in figures.resampled(np.ones((1, 40))).items():
        if exact[region][metric] is not None:
            assert value == pytest.approx(exact[region][metric], abs=0.02 if "fnmr" in metric else 0.005)

    distances, draws, drawn = all_distances(features), np.random.default_rng(0).integers(40, size=(60, 40)), []
    for people in draws:
        images, copy = (
            np.concatenate([np.flatnonzero(roster.people == each) for each in people]),
            np.repeat(range(40), 4),
        )
        hands, subjects = 2 * copy + (roster.sides[images] == "left"), roster.people[images]
        genuine, impostor = np.triu(hands[:, None] == hands, 1), np.triu(subjects[:, None] != subjects, 1)
        blocks = distances[images[:, None], images, 1::3].transpose(2, 0, 1)
        drawn.append(np.mean([eer_and_auc(block[genuine], block[impostor])[0] for block in blocks]))
    quick = figures.resampled(np.array([np.bincount(people, minlength=40) for people in draws]))["pip", "eer"]
    assert np.std(quick - drawn) < 0.2 * np.std(drawn)
