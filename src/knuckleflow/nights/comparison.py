"""Comparing the figures of two runs on the images that they share."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knuckleflow.anatomy import Array
from knuckleflow.metrics.bootstrap import LEAST_SUBJECTS, paired_margins, subject_groups
from knuckleflow.nights.evidence import Evidence, Figures
from knuckleflow.study.operation import METRICS

_ROUNDING = 1e-9


def _verdict(metric: str, change: float, interval: list[float] | None) -> str:
    if abs(change) < _ROUNDING:
        return "same"
    if interval is None:
        return "too few subjects"
    if interval[0] <= _ROUNDING and interval[1] >= -_ROUNDING:
        return "noise"
    return "better" if change * METRICS[metric] > 0 else "worse"


def compare(before: Evidence, after: Evidence, subjects: Array, *, with_new: bool = True) -> list[dict[str, Any]]:
    """One row per figure. `subjects` has one for each image of `after`; where it is None, the image stands alone."""
    earlier = pc.index_in(after.table["image"], before.table["image"].combine_chunks())
    shared = np.asarray(earlier.is_valid())
    old, new, added = np.asarray(earlier.drop_null()), np.flatnonzero(shared), np.flatnonzero(~shared)
    owners = pc.coalesce(pa.array(subjects, pa.string()), after.table["image"].combine_chunks()).take(new)
    groups = subject_groups(np.asarray(owners).astype(str))
    count = len(owners.unique())

    was: Figures = before.figures(old) if len(old) else {}
    same = before.table.take(old).equals(after.table.take(new))
    now = was if same or not was else after.figures(new)
    margins = {}
    if now != was and count >= LEAST_SUBJECTS:
        margins = paired_margins(before.statistic(old, groups), after.statistic(new, groups), groups.max() + 1)
    fresh = after.figures_of_new(added) if len(added) and with_new else {}

    counts = {"shared_images": len(new), "subjects": count, "new_images": len(added)}
    counts["removed_images"] = len(before.table) - len(old)
    rows = []
    for figure in now | fresh:
        row: dict[str, Any] = {"part": figure[0], "metric": figure[1], **counts, "low": None, "high": None}
        row |= {"before": was.get(figure), "after": now.get(figure), "on_new_images": fresh.get(figure)}
        if row["before"] is not None and row["after"] is not None:
            change = row["after"] - row["before"]
            interval = [change + margin for margin in margins[figure]] if figure in margins else None
            row["low"], row["high"] = interval or (None, None)
            rows.append(row | {"verdict": _verdict(figure[1], change, interval)})
        elif any(row[name] is not None for name in ("before", "after", "on_new_images")):
            rows.append(row | {"verdict": "not comparable"})
    return rows


def without_baseline(after: Evidence) -> list[dict[str, Any]]:
    """The rows for a table that should be compared, where the earlier run's evidence can't be had."""
    counts = dict.fromkeys(("shared_images", "subjects", "new_images", "removed_images"), 0)
    return [
        {"part": part, "metric": metric, "after": value, "verdict": "not comparable", **counts}
        for (part, metric), value in after.figures(np.arange(len(after.table))).items()
        if value is not None
    ]
