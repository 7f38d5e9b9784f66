"""The papers' tables as text, for the terminal and the page alike."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import inf
from typing import Any

from knuckleflow.anatomy import PAPER_WORDS
from knuckleflow.metrics.verification import FALSE_MATCH_RATES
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
    "accuracy": "Accuracy %",
    "rank1": "Rank-1 %",
    "length": "Length",
    "cllr": "Cllr",
    "min_cllr": "Minimum Cllr",
    "fnmr_100": "FNMR % at FMR 1%",
    "fnmr_1000": "at 0.1%",
    "fnmr_10000": "at 0.01%",
}
MATCHING_KEY = ("dataset", "matcher", "train", "handedness", "protocol")
_REGIONS = PAPER_WORDS | {"hand": "hand", "fused": "fused"}


@dataclass(frozen=True)
class Table:
    """What `heading` names on each row, and columns in groups."""

    title: str
    groups: dict[str, list[str]]
    rows: dict[str, list[str]]
    heading: str = "detector"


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


def _table(
    title: str, rows: Rows, part: str, layout: Mapping[str, Mapping[str, str]], heading: str = "detector"
) -> Table:
    """Lay out metrics by the values of the column `part`. A detector that has none of them gets no row."""
    cells = {}
    for (detector,), own in grouped(rows, heading).items():
        by_part = {row[part]: row for row in own}
        texts = [figure_text(metric, by_part[name][metric]) for metric, parts in layout.items() for name in parts]
        if set(texts) != {"-"}:
            cells[detector] = texts
    return Table(title, {_METRICS[metric]: list(parts.values()) for metric, parts in layout.items()}, cells, heading)


def _robustness(results: Results) -> Iterator[Section]:
    for (_, _, test), rows in grouped(results.robustness, "train", "handedness", "test").items():
        layout = dict.fromkeys(("suitable", "mean_iou", "fbb"), PAPER_WORDS)
        tables = [_table(name, own, "joint", layout, "copy") for (name,), own in grouped(rows, "detector").items()]
        yield Section(f"Robustness on {test}{_training(rows[0])}", "On changed copies of the scored images.", tables)


def _training(row: Mapping[str, Any]) -> str:
    labels = " (model-labelled)" if row["train_model_labelled"] else ""
    return (
        f", trained on {row['train']}{labels}, {row['handedness'].upper()}"
        if row["train"]
        else f", {row['handedness'].upper()}"
    )


def _intervals(rows: Rows) -> Table:
    shown, cells = [("eer", "hand"), ("eer", "fused"), ("rank1", "fused"), ("cllr", "fused")], {}
    for (detector,), own in grouped(rows, "detector").items():
        regions = {row["region"]: row for row in own}
        ends = [
            [figure_text(name, regions[region][f"{name}_{end}"]) for end in ("low", "high")] for name, region in shown
        ]
        if any(low != "-" for low, _ in ends):
            cells[detector] = [low if low == "-" else f"{low} to {high}" for low, high in ends]
    return Table("95% intervals", {"EER %": ["hand", "fused"], "Rank-1 %": ["fused"], "Cllr": ["fused"]}, cells)


def _breakdown(detector: str, rows: Rows) -> Table:
    counts, cells = ("images", "subjects", "genuine", "impostor"), {}
    for (trait, value), own in grouped(rows, "by", "value").items():
        hand, fused = (row for row in own if row["region"] in ("hand", "fused"))
        figures = [figure_text("eer", hand["eer"]), figure_text("eer", fused["eer"]), figure_text("fta", hand["fta"])]
        cells[f"{trait}: {value}"] = [*(str(fused[name]) for name in counts), *figures]
    groups = {"Count": [*counts], "EER %": ["hand", "fused"], "FTA %": ["hand"]}
    return Table(f"Within groups, {detector}", groups, cells, "group")


def _matching(results: Results) -> Iterator[Section]:
    breakdowns, both, fused = (
        grouped(results.breakdowns, *MATCHING_KEY),
        {"hand": "hand", "fused": "fused"},
        {"fused": "fused"},
    )
    for key, rows in grouped(results.matching, *MATCHING_KEY).items():
        (dataset, matcher, _, _, protocol), first = key, rows[0]
        pairs = f"those that match {first['gallery']} against the others" if first["gallery"] else "all against all"
        tables = [
            _table("Equal error rate (Table 8)", rows, "region", {"eer": _REGIONS, "fta": {"hand": "hand"}}),
            _table("Area under the ROC curve (Table 9)", rows, "region", {"auc": _REGIONS}),
            _table("Operating points", rows, "region", dict.fromkeys(FALSE_MATCH_RATES, both)),
            _table("Ranks and likelihood ratios", rows, "region", dict.fromkeys(("rank1", "cllr", "min_cllr"), fused)),
            _intervals(rows),
            *(_breakdown(detector, own) for (detector,), own in grouped(breakdowns[key], "detector").items()),
        ]
        yield Section(
            f"Matching on {dataset} by {matcher}{_training(first)}" + f", {protocol}" * bool(protocol),
            f"{first['images']} images of {first['subjects']} subjects, {pairs}. "
            "FTA is the share of knuckles that were not found. A figure is left out where it has too few pairs.",
            [table for table in tables if table.rows],
            key,
        )


def _grid(row: Mapping[str, Any]) -> str:
    return f"{row['grid']}x{row['grid_columns']}" if row["grid"] else "own"


def descriptor_name(row: Mapping[str, Any]) -> str:
    """The descriptor and grid of a row of `identification`."""
    return f"{row['descriptor']} at {_grid(row)}" if row["grid"] else row["descriptor"]


def _by_grid(title: str, rows: Rows, metric: str) -> Table:
    """Grids down and descriptors across, as the face paper has them."""
    cells = {(_grid(row), row["descriptor"]): row[metric] for row in sorted(rows, key=lambda row: row["grid"] or inf)}
    names = list(dict.fromkeys(row["descriptor"] for row in rows))
    texts = {grid: [figure_text(metric, cells.get((grid, name))) for name in names] for grid, _ in cells}
    return Table(title, {_METRICS[metric]: names}, texts, "grid")


def _identification(results: Results) -> Iterator[Section]:
    for key, rows in grouped(results.identification, "dataset", "protocol", "gallery").items():
        (dataset, protocol, gallery), by_method = key, grouped(rows, "method")
        knn, svm = by_method["knn",], by_method["svm",]
        counts = " to ".join(map(str, sorted({extreme(row["images"] for row in rows) for extreme in (min, max)})))
        how = f" The gallery is those that match {gallery}." if gallery else " A search leaves one out." * bool(knn)
        splits = (
            f" The SVM's accuracy is the mean over {len(svm[0]['c'])} stratified 80/20 splits."
            if svm and not gallery
            else ""
        )
        tables = [
            _by_grid("Descriptor length (Table II)", rows, "length"),
            _by_grid(f"Search by {knn[0]['neighbours'] if knn else 0}-NN (Table III)", knn, "accuracy"),
            _by_grid("Classification by SVM (Table IV)", svm, "accuracy"),
            _by_grid("Nearest neighbour", knn, "rank1"),
            _by_grid("Equal error rate", knn, "eer"),
        ]
        title = f"Identification on {dataset}" + f", {protocol}" * bool(protocol)
        yield Section(title, f"{counts} images.{how}{splits}", [table for table in tables if table.rows], key)


def source_name(row: Mapping[str, Any]) -> str:
    """Whose figures a row of `changes` holds."""
    if row["descriptor"]:
        return f"{descriptor_name(row)} on {row['dataset']}" + f" ({row['protocol']})" * bool(row["protocol"])
    matcher = f" with {row['matcher']}" if row["matcher"] else ""
    training = f"trained on {row['train']}, " if row["train"] else ""
    protocol = f", {row['protocol']}" if row["protocol"] else ""
    return f"{row['detector']}{matcher} on {row['dataset']} ({training}{row['handedness'].upper()}{protocol})"


def metric_name(row: Mapping[str, Any]) -> str:
    """Which figure a row of `changes` holds, in the words of the tables."""
    return f"{_METRICS[row['metric']]}, {_REGIONS.get(row['part'], row['part'])}"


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
    yield from _robustness(results)
    yield from _matching(results)
    yield from _identification(results)
