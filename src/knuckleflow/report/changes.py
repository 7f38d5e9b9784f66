"""What changed since the run before, as text for the terminal, the page and the Prefect UI alike."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from knuckleflow.metrics.bootstrap import LEAST_SUBJECTS
from knuckleflow.report.grids import figure_text, grouped
from knuckleflow.report.results import Results, Rows
from knuckleflow.report.tables import metric_name, source_name

_VERDICTS = {
    "worse": "worse by more than noise",
    "better": "better by more than noise",
    "noise": "moved within noise",
    "too few subjects": f"moved, but can't be judged on fewer than {LEAST_SUBJECTS} subjects",
    "not comparable": "not comparable",
    "same": "the same",
}


@dataclass(frozen=True)
class Changes:
    """A few sentences, and tables of text."""

    lines: list[str]
    significant: Rows
    others: Rows
    new: Rows
    causes: Rows


def _moved(row: dict[str, Any]) -> dict[str, str]:
    metric, comparable = row["metric"], row["verdict"] != "not comparable"
    interval = " to ".join(figure_text(metric, row[end], "+") for end in ("low", "high") if row[end] is not None)
    return {
        "of": source_name(row),
        "figure": metric_name(row),
        "before": figure_text(metric, row["before"]),
        "after": figure_text(metric, row["after"]),
        "change": figure_text(metric, row["after"] - row["before"] if comparable else None, "+"),
        "95% interval": interval or "-",
        "verdict": row["verdict"],
    }


def _on_new_images(row: dict[str, Any]) -> dict[str, str]:
    return {
        "of": source_name(row),
        "figure": metric_name(row),
        "new images": str(row["new_images"]),
        "on them": figure_text(row["metric"], row["on_new_images"]),
        "on the shared images": figure_text(row["metric"], row["after"]),
    }


def summarise_changes(results: Results) -> Changes:
    """Word a run's `changes`. The worse figures come first."""
    lines = [] if results.changes else ["No earlier run has figures to compare with."]
    for (baseline,), rows in grouped(results.changes, "baseline").items():
        counts = Counter(row["verdict"] for row in rows)
        found = ", ".join(f"{counts[verdict]} {words}" for verdict, words in _VERDICTS.items() if counts[verdict])
        lines.append(f"Figures against the run {baseline}, on the images that both have: {found}.")
    for (dataset,), rows in grouped(results.changes, "dataset").items():
        new, gone = (max(row[column] for row in rows) for column in ("new_images", "removed_images"))
        if new or gone:
            lines.append(f"Images of {dataset}: {new} new, which are reported apart, and {gone} gone.")
    by_verdict = grouped(results.changes, "verdict")
    return Changes(
        lines,
        [_moved(row) for verdict in ("worse", "better") for row in by_verdict[verdict,]],
        [_moved(row) for row in results.changes if row["verdict"] not in ("worse", "better", "same")],
        [_on_new_images(row) for row in results.changes if row["on_new_images"] is not None],
        [{"stage": row["stage"], "why": row["why"]} for row in results.stages if row["why"] and results.changes],
    )
