"""The paper's tables as text, for the terminal and the page alike."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from knuckleflow.anatomy import PAPER_WORDS
from knuckleflow.report.results import Results, Rows

_METRICS = {
    "suitable": "Suitable %",
    "mean_iou": "Mean IoU",
    "fbb": "FBB %",
    "hbb": "HBB %",
    "qbb": "QBB %",
    "eer": "EER %",
    "auc": "AUC %",
    "fta": "FTA %",
}
_REGIONS = PAPER_WORDS | {"hand": "hand", "fused": "fused"}


@dataclass(frozen=True)
class Table:
    """A detector on each row, and columns in groups."""

    title: str
    groups: dict[str, list[str]]
    rows: dict[str, list[str]]


@dataclass(frozen=True)
class Section:
    """The tables of one training set, handedness and test set. `key` is those three, or None for matching."""

    title: str
    detail: str
    tables: list[Table]
    key: tuple[str | None, str, str] | None = None


def grouped(rows: Rows, *columns: str) -> dict[Any, Rows]:
    """Rows by their values in some columns, in order."""
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[column] for column in columns)].append(row)
    return groups


def figure_text(metric: str, value: float | None, sign: str = "") -> str:
    """A figure as tables show it. `sign` is "+" for a difference."""
    if value is None:
        return "-"
    return (
        f"{value:{sign}.3f}"
        if metric == "mean_iou"
        else f"{100 * value:{sign}.{2 if metric in ('eer', 'auc') else 1}f}"
    )


def _table(title: str, rows: Rows, part: str, layout: Mapping[str, Mapping[str, str]]) -> Table:
    """Lay out metrics by the values of the column `part`. A detector that has none of them gets no row."""
    cells = {}
    for (detector,), own in grouped(rows, "detector").items():
        by_part = {row[part]: row for row in own}
        texts = [figure_text(metric, by_part[name][metric]) for metric, parts in layout.items() for name in parts]
        if set(texts) != {"-"}:
            cells[detector] = texts
    return Table(title, {_METRICS[metric]: list(parts.values()) for metric, parts in layout.items()}, cells)


def _training(row: Mapping[str, Any]) -> str:
    labels = " (model-labelled)" if row["train_model_labelled"] else ""
    return (
        f", trained on {row['train']}{labels}, {row['handedness'].upper()}"
        if row["train"]
        else f", {row['handedness'].upper()}"
    )


def source_name(row: Mapping[str, Any]) -> str:
    """Whose figures a row of `changes` holds."""
    matcher = f" with {row['matcher']}" if row["matcher"] else ""
    training = f"trained on {row['train']}, " if row["train"] else ""
    return f"{row['detector']}{matcher} on {row['dataset']} ({training}{row['handedness'].upper()})"


def metric_name(row: Mapping[str, Any]) -> str:
    """Which figure a row of `changes` holds, in the words of the tables."""
    return f"{_METRICS[row['metric']]}, {_REGIONS[row['part']]}"


def figure_name(row: Mapping[str, Any]) -> str:
    """A row of `changes`, in the words of a study's limits."""
    return f"{row['metric']} ({row['part']}) of {source_name(row)}"


def sections(results: Results) -> Iterator[Section]:
    """Every table of a run."""
    for key, rows in grouped(results.localisation, "train", "handedness", "test").items():
        train, handedness, test = key
        within = train in (None, test)
        box = _table(
            "Box form" + (" (Tables 1 and 2)" if within else ""),
            rows,
            "joint",
            dict.fromkeys(("suitable", "mean_iou"), PAPER_WORDS),
        )
        number = "Table 3" if within else {"m1": "Tables 4 and 5", "m2": "Tables 6 and 7"}[handedness]
        point = _table(f"Point form ({number})", rows, "joint", dict.fromkeys(("fbb", "hbb", "qbb"), PAPER_WORDS))
        labels = "model-labelled boxes" if rows[0]["test_model_labelled"] else "labels"
        yield Section(
            f"Localisation on {test}{_training(rows[0])}",
            f"Scored against the {labels} of {rows[0]['images']} images.",
            [table for table in (box, point) if table.rows],
            key,
        )
    for (dataset, matcher, *_), rows in grouped(results.matching, "dataset", "matcher", "train", "handedness").items():
        yield Section(
            f"Matching on {dataset} by {matcher}{_training(rows[0])}",
            f"{rows[0]['images']} images, all against all. FTA is the share of knuckles that were not found.",
            [
                _table("Equal error rate (Table 8)", rows, "region", {"eer": _REGIONS, "fta": {"hand": "hand"}}),
                _table("Area under the ROC curve (Table 9)", rows, "region", {"auc": _REGIONS}),
            ],
        )
