import pytest
from pydantic import ValidationError

from knuckleflow.nights.limits import breaches
from knuckleflow.report.results import Results
from knuckleflow.study.operation import Cluster, Limit, seconds

SOURCE = {"train": "a", "handedness": "m2", "detector": "wbf", "protocol": None, "descriptor": None, "grid": None}
LOCALISATION = [
    SOURCE | {"test": "b", "joint": "pip", "suitable": 0.9, "mean_iou": 0.7, "fbb": 0.0, "hbb": 1.0, "qbb": 0.5},
    SOURCE | {"test": "b", "joint": "mcp", "suitable": 0.8, "mean_iou": 0.6},
    SOURCE | {"test": "b", "joint": "mcp", "suitable": None, "mean_iou": None, "detector": "points"},
]
MATCHING = [
    SOURCE | {"dataset": "b", "matcher": "m", "region": "hand", "eer": 0.1},
    SOURCE | {"dataset": "b", "matcher": "m", "region": "dip", "eer": None},
]
IDENTIFICATION = [
    {
        "dataset": "f",
        "protocol": None,
        "descriptor": "lbp",
        "grid": 3,
        "grid_columns": 3,
        "method": "knn",
        "accuracy": 0.7,
        "eer": 0.01,
    }
]
CHANGE = SOURCE | {"dataset": "b", "baseline": "earlier", "matcher": None, "part": "pip", "verdict": "worse"}
CHANGES = [
    CHANGE | {"metric": "fbb", "before": 1.0, "after": 0.0, "verdict": "too few subjects"},
    CHANGE | {"metric": "hbb", "before": 0.0, "after": 1.0, "verdict": "too few subjects"},
    CHANGE | {"metric": "qbb", "before": None, "after": None, "verdict": "not comparable"},
    CHANGE | {"metric": "mean_iou", "before": 0.72, "after": 0.7},
    CHANGE | {"metric": "suitable", "before": 0.99, "after": 0.9, "verdict": "noise"},
    CHANGE | {"metric": "eer", "matcher": "m", "part": "hand", "before": 0.05, "after": 0.1},
]


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        ({"metric": "suitable", "floor": 0.8}, None),
        ({"metric": "suitable", "floor": "85%"}, "suitable (mcp) of wbf on b (trained on a, M2) is 0.8000, below"),
        ({"metric": "suitable", "floor": 0.85, "joint": "pip"}, None),
        ({"metric": "suitable", "drop": 0}, None),
        ({"metric": "mean_iou", "drop": 0}, "went from 0.7200 to 0.7000 since earlier"),
        ({"metric": "fbb", "drop": 0.1}, "too few to call that noise"),
        ({"metric": "hbb", "drop": 0}, None),
        ({"metric": "qbb", "drop": 0.1}, "can't be compared with earlier"),
        ({"metric": "qbb", "floor": 0.1}, None),
        ({"metric": "mean_iou", "drop": 0.03}, None),
        ({"metric": "eer", "region": "hand", "drop": 0.04}, "went from 0.0500 to 0.1000"),
        ({"metric": "eer", "region": "hand", "ceiling": 0.09}, "above its ceiling"),
        ({"metric": "accuracy", "grid": 3, "floor": 0.8}, "accuracy (knn) of lbp at 3x3 on f is 0.7000"),
        ({"metric": "eer", "ceiling": 0.5}, "has no value"),
        ({"metric": "suitable", "floor": 0.5, "handedness": "m1"}, "no figure matches"),
        ({"metric": "suitable", "floor": 0.5, "detector": "points"}, "no figure matches"),
    ],
)
def test_limits(limit, expected):
    found = breaches([Limit(**limit)], Results([], LOCALISATION, MATCHING, IDENTIFICATION, [], CHANGES))
    assert [expected in line for line in found] == ([True] if expected else [])


@pytest.mark.parametrize(
    ("model", "keys", "message"),
    [
        (Limit, {"metric": "suitable", "floor": 95}, "write 0.95 or '95%'"),
        (Limit, {"metric": "eer", "floor": 0.1}, "give a `ceiling`"),
        (Limit, {"metric": "eer", "descriptor": "lbp", "ceiling": 0.1, "drop": 0}, "not compared between nights"),
        (Limit, {"metric": "fbb"}, "needs a `floor` or a `drop`"),
        (Cluster, {"clas": "a.B"}, "did you mean 'class'"),
        (Cluster, {"address": "tls://head:1", "class": "a.B"}, "has its own workers"),
        (Cluster, {"options": {"cores": 2}}, "need a `class`"),
        (Cluster, {"wait": 30}, "write it with units"),
        (Cluster, {"wait": "5 months"}, "not a duration"),
    ],
)
def test_mistakes_are_named(model, keys, message):
    with pytest.raises(ValidationError, match=message):
        model(**keys)


@pytest.mark.parametrize("text", ["5400s", "90m", "1.5h", "1h30m", "1h 30m", "1 hour 30 Minutes"])
def test_durations_as_people_write_them(text):
    assert seconds(text) == 5400
