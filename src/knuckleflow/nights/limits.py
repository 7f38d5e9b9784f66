"""Holding a run's figures to a study's limits."""

from collections.abc import Iterator, Sequence
from typing import Any

from knuckleflow.report.results import Results
from knuckleflow.report.tables import figure_name
from knuckleflow.study.operation import MATCHING_METRICS, METRICS, Limit

_DROPS = {"worse": "which is more than noise", "too few subjects": "and the subjects are too few to call that noise"}
_KEYS = {"metric", "dataset", "train", "handedness", "detector", "matcher", "protocol", "descriptor", "grid"}


def _figures(results: Results, limit: Limit) -> Iterator[dict[str, Any]]:
    """The figures that a limit can judge, with the columns of `changes`."""
    metric = limit.metric
    blank = dict.fromkeys(_KEYS) | {"metric": metric}
    for row in results.localisation:
        if row.get(metric) is not None:  # Keypoints have no IoU, and an unlabelled joint has no figure.
            yield blank | row | {"dataset": row["test"], "part": row["joint"]}
    for row in results.matching:
        if metric in MATCHING_METRICS:
            yield blank | row | {"part": row["region"]}
    for row in results.identification:
        # Its EER is not compared between nights, so a drop alone would never be found.
        if row.get(metric) is not None and (metric != "eer" or limit.ceiling is not None):
            yield blank | row | {"part": row["method"]}


def _covers(limit: Limit, row: dict[str, Any]) -> bool:
    wanted = limit.model_dump(include=_KEYS) | {"part": limit.joint or limit.region or limit.method}
    return all(value in (None, row[key]) for key, value in wanted.items())


def _breaches(limit: Limit, results: Results) -> Iterator[str]:
    metric = limit.metric
    rows = [row for row in _figures(results, limit) if _covers(limit, row)]
    if not rows and not (results.missing or results.skipped):
        yield f"no figure matches the limit {limit.model_dump(exclude_none=True)}"
    for row in rows:
        if row[metric] is None:
            yield f"{figure_name(row)} has no value, because too few knuckles were found"
        elif limit.floor is not None and row[metric] < limit.floor:
            yield f"{figure_name(row)} is {row[metric]:.4f}, below its floor of {limit.floor:g}"
        elif limit.ceiling is not None and row[metric] > limit.ceiling:
            yield f"{figure_name(row)} is {row[metric]:.4f}, above its ceiling of {limit.ceiling:g}"
    for row in results.changes:
        if limit.drop is None or not _covers(limit, row):
            continue
        if row["verdict"] == "not comparable":
            yield f"{figure_name(row)} can't be compared with {row['baseline']}, so a drop could hide there"
        elif row["verdict"] in _DROPS and METRICS[metric] * (row["before"] - row["after"]) >= limit.drop:
            change = f"went from {row['before']:.4f} to {row['after']:.4f} since {row['baseline']}"
            yield f"{figure_name(row)} {change}, {_DROPS[row['verdict']]}"


def breaches(limits: Sequence[Limit], results: Results) -> list[str]:
    """A line for each figure that is out of bounds. A limit that matches no figure of a whole run is broken too."""
    return [line for limit in limits for line in _breaches(limit, results)]
