"""Contrasts within one run: a fusion against its best member, and M2 against M1."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from knuckleflow.metrics.localisation import OVERALL, pooled
from knuckleflow.nights.comparison import compare
from knuckleflow.nights.evidence import Figure, TotalsEvidence
from knuckleflow.report.results import Rows, schema_of
from knuckleflow.study.operation import METRICS
from knuckleflow.study.schema import FUSION
from knuckleflow.tasks.changes import Finding

# The first of each kind picks the best member.
_LOCALISATION = [(OVERALL, metric) for metric in ("mean_iou", "suitable", "fbb")]
_MATCHING = [("hand", "eer"), ("fused", "eer")]


def _shown(finding: Finding) -> list[Figure]:
    return _MATCHING if finding.source.get("matcher") else _LOCALISATION


def _merit(finding: Finding) -> float:
    figure, evidence = _shown(finding)[0], finding.evidence
    value = evidence.figures(np.arange(len(evidence.table))).get(figure)
    return -np.inf if value is None else value * METRICS[figure[1]]


def _alike(findings: Iterable[Finding], but: str) -> Iterable[dict[str, Finding]]:
    """Groups of findings that differ in one column alone, by its value."""
    groups: dict[object, dict[str, Finding]] = defaultdict(dict)
    for each in findings:
        groups[tuple(value for name, value in each.source.items() if name != but)][each.source[but]] = each
    return groups.values()


def _contrast(kind: str, one: Finding, against: str, other: Finding) -> Iterator[dict[str, Any]]:
    for row in compare(other.evidence, one.evidence, one.subjects, with_new=False):
        if (row["part"], row["metric"]) in _shown(one) and row["verdict"] != "not comparable":
            yield one.source | row | {"kind": kind, "against": against, "value": row["after"], "other": row["before"]}


def contrasts(findings: Iterable[Finding], members: Mapping[tuple[Any, ...], Iterable[str]]) -> Rows:
    """`members` has those of each fusion, by dataset, training set and handedness."""
    own = [
        replace(each, evidence=replace(each.evidence, table=pooled(each.evidence.table)))
        if isinstance(each.evidence, TotalsEvidence)
        else each
        for each in findings
        if "detector" in each.source
    ]
    rows: Rows = []
    for group in _alike(own, "detector"):
        if fusion := group.get(FUSION):
            names = members[fusion.source["dataset"], fusion.source["train"], fusion.source["handedness"]]
            if found := [name for name in names if name in group and name != FUSION]:
                best = max(found, key=lambda name: _merit(group[name]))
                rows += _contrast("fusion", fusion, best, group[best])
    for group in _alike(own, "handedness"):
        if len(group) > 1:
            rows += _contrast("handedness", group["m2"], "m1", group["m1"])
    return [{name: row.get(name) for name in schema_of("contrasts").names} for row in rows]
