"""A table of figures as text, with its intervals and its best values."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from knuckleflow.report.results import Rows

NAMES = {
    "suitable": "Suitable %",
    "mean_iou": "Mean IoU",
    "fbb": "FBB %",
    "hbb": "HBB %",
    "qbb": "QBB %",
    "ap": "AP %",
    "ap50": "AP50 %",
    "ap75": "AP75 %",
    "eer": "EER %",
    "auc": "AUC %",
    "fta": "FTA %",
    "accuracy": "Accuracy %",
    "rank1": "Rank-1 %",
    "length": "Length",
    "cllr": "Cllr",
    "min_cllr": "Minimum Cllr",
    "fnmr_100": "FNMR % at FMR 1%",
    "fnmr_1000": "at 0.1%",
    "fnmr_10000": "at 0.01%",
}
_ERRORS = ("eer", "fta", "cllr", "min_cllr", "fnmr")
Place = tuple[str, int]  # a row's name, and a column's number


@dataclass(frozen=True)
class Table:
    """What `heading` names on each row, and columns in groups. The page folds a `minor` one away."""

    title: str
    groups: dict[str, list[str]]
    rows: dict[str, list[str]]
    heading: str = "detector"
    intervals: dict[Place, tuple[str, str]] = field(default_factory=dict)
    best: set[Place] = field(default_factory=set)
    minor: bool = False

    @property
    def columns(self) -> list[str]:
        """Each column's name, after its group's."""
        return [f"{group} {column}".strip() for group, names in self.groups.items() for column in names]


@dataclass(frozen=True)
class Section:
    """Some tables. `key` finds their pictures: for localisation it is the training set, handedness and test set."""

    title: str
    detail: str
    tables: list[Table]
    key: tuple[str | None, ...] | None = None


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
    if metric == "length":
        return str(value)
    if metric in ("mean_iou", "cllr", "min_cllr"):
        return f"{value:{sign}.3f}"
    return f"{100 * value:{sign}.{2 if metric.startswith(('eer', 'auc', 'fnmr')) else 1}f}"


def _ends(row: Mapping[str, Any], metric: str) -> tuple[str, str] | None:
    low, high = row.get(f"{metric}_low"), row.get(f"{metric}_high")
    return None if low is None else (figure_text(metric, low), figure_text(metric, high))


def interval_text(row: Mapping[str, Any], metric: str) -> str:
    """A figure's 95% interval, if it has one."""
    return " to ".join(_ends(row, metric) or ())


def best_of(cells: Mapping[Place, str], metric: str) -> set[Place]:
    """The places of the best value as it is shown, unless all are alike."""
    values = {place: float(text) for place, text in cells.items() if text != "-"}
    if len(set(values.values())) < 2 or metric == "length":
        return set()
    best = (min if metric.startswith(_ERRORS) else max)(values.values())
    return {place for place, value in values.items() if value == best}


def lay_out(
    title: str,
    rows: Rows,
    part: str,
    layout: Mapping[str, Mapping[str, str]],
    heading: str = "detector",
    minor: bool = False,
) -> Table:
    """Lay out metrics by the values of the column `part`. A row that has none of them is left out."""
    columns: Sequence[tuple[str, str]] = [(metric, name) for metric, parts in layout.items() for name in parts]
    table = Table(
        title, {NAMES[metric]: list(parts.values()) for metric, parts in layout.items()}, {}, heading, minor=minor
    )
    for (name,), own in grouped(rows, heading).items():
        by_part = defaultdict(dict, {row[part]: row for row in own})
        texts = [figure_text(metric, by_part[each].get(metric)) for metric, each in columns]
        if set(texts) != {"-"}:
            table.rows[name] = texts
            ends = (_ends(by_part[each], metric) for metric, each in columns)
            table.intervals.update(((name, number), pair) for number, pair in enumerate(ends) if pair)
    for number, (metric, _) in enumerate(columns) if heading == "detector" else ():
        table.best.update(best_of({(name, number): texts[number] for name, texts in table.rows.items()}, metric))
    return table
