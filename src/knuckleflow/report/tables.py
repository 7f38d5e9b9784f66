"""The papers' tables as text, for the terminal and the page alike."""

from collections.abc import Iterator, Mapping
from math import inf
from statistics import fmean
from typing import Any

from knuckleflow.anatomy import PAPER_WORDS
from knuckleflow.metrics import coco
from knuckleflow.metrics.localisation import OVERALL
from knuckleflow.metrics.verification import FALSE_MATCH_RATES
from knuckleflow.report.grids import NAMES, Section, Table, best_of, figure_text, grouped, lay_out
from knuckleflow.report.results import Results, Rows
from knuckleflow.study.schema import FUSION

MATCHING_KEY = ("dataset", "matcher", "train", "handedness", "protocol")
_REGIONS = PAPER_WORDS | {"hand": "hand", "fused": "fused"}


def leading(rows: Rows) -> dict[str, Any]:
    """The fusion's row, or else that of the last detector."""
    return next((row for row in rows if row["detector"] == FUSION), rows[-1])


def _robustness(results: Results) -> Iterator[Section]:
    for (_, _, test), rows in grouped(results.robustness, "train", "handedness", "test").items():
        layout = dict.fromkeys(("suitable", "mean_iou", "fbb"), PAPER_WORDS)
        tables = [lay_out(name, own, "joint", layout, "copy") for (name,), own in grouped(rows, "detector").items()]
        yield Section(f"Robustness on {test}{training(rows[0])}", "On changed copies of the scored images.", tables)


def training(row: Mapping[str, Any]) -> str:
    """What follows a name, to say how its detectors were trained."""
    labels = " (model-labelled)" if row["train_model_labelled"] else ""
    return (
        f", trained on {row['train']}{labels}, {row['handedness'].upper()}"
        if row["train"]
        else f", {row['handedness'].upper()}"
    )


def _breakdown(detector: str, rows: Rows) -> Table:
    counts, cells = ("images", "subjects", "genuine", "impostor"), {}
    for (trait, value), own in grouped(rows, "by", "value").items():
        hand, fused = (row for row in own if row["region"] in ("hand", "fused"))
        figures = [figure_text("eer", hand["eer"]), figure_text("eer", fused["eer"]), figure_text("fta", hand["fta"])]
        cells[f"{trait}: {value}"] = [*(str(fused[name]) for name in counts), *figures]
    groups = {"Count": [*counts], "EER %": ["hand", "fused"], "FTA %": ["hand"]}
    return Table(f"Within groups, {detector}", groups, cells, "group", minor=True)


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
            lay_out("Equal error rate (Table 8)", rows, "region", {"eer": _REGIONS, "fta": {"hand": "hand"}}),
            lay_out("Area under the ROC curve (Table 9)", rows, "region", {"auc": _REGIONS}),
            lay_out("Operating points", rows, "region", dict.fromkeys(FALSE_MATCH_RATES, both)),
            lay_out("Ranks and likelihood ratios", rows, "region", dict.fromkeys(("rank1", "cllr", "min_cllr"), fused)),
            *(_breakdown(detector, own) for (detector,), own in grouped(breakdowns[key], "detector").items()),
        ]
        yield Section(
            f"Matching on {dataset} by {matcher}{training(first)}" + f", {protocol}" * bool(protocol),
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
    places = {(grid, number): text for grid, own in texts.items() for number, text in enumerate(own)}
    return Table(title, {NAMES[metric]: names}, texts, "grid", best=best_of(places, metric))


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
    return f"{NAMES[row['metric']]}, {_REGIONS.get(row['part'], row['part'])}"


def figure_name(row: Mapping[str, Any]) -> str:
    """A row of `changes`, in the words of a study's limits."""
    return f"{row['metric']} ({row['part']}) of {source_name(row)}"


def _precisions(rows: Rows) -> Table:
    """Each joint's figure is a mean over four classes, so their mean is COCO's mAP."""
    means = [
        {"detector": detector, "joint": "mean"}
        | {
            name: fmean(known)
            for name in coco.METRICS
            if (known := [row[name] for row in own if row[name] is not None])
        }
        for (detector,), own in grouped(rows, "detector").items()
    ]
    layout = {"ap": PAPER_WORDS | {"mean": "mAP"}, "ap50": {"mean": "mean"}, "ap75": {"mean": "mean"}}
    sample = f", on {coco.MOST_IMAGES:,} of the images" * (rows[0]["images"] > coco.MOST_IMAGES)
    return lay_out(f"COCO average precision{sample}", rows + means, "joint", layout, minor=True)


def _groups(rows: Rows) -> Table:
    detector, metrics = leading(rows)["detector"] if rows else "", ("suitable", "mean_iou", "fbb")
    cells = {
        f"{row['by']}: {row['value']}": [str(row["images"]), str(row["subjects"])]
        + [figure_text(name, row[name]) for name in metrics]
        for row in rows
        if row["by"] and row["detector"] == detector
    }
    groups = {"Count": ["images", "subjects"], "All knuckles": [NAMES[name] for name in metrics]}
    return Table(f"Within groups, {detector}", groups, cells, "group", minor=True)


def _matrix(results: Results) -> Iterator[Section]:
    overall = [row for row in results.localisation_groups if row["by"] is None]
    if len(grouped(overall, "train", "test")) > 1:
        rows = [leading(own) for own in grouped(overall, "train", "handedness", "test").values()]
        rows = [
            row | {"trained on": f"{row['train'] or '-'}, {row['handedness'].upper()}, {row['detector']}"}
            for row in rows
        ]
        tests = {row["test"]: row["test"] for row in rows}
        modelled = {row[part]: None for row in rows for part in ("train", "test") if row[f"{part}_model_labelled"]}
        note = f" The boxes of {' and '.join(modelled)} are model-labelled." * bool(modelled)
        table = lay_out("All knuckles", rows, "test", dict.fromkeys(("fbb", "mean_iou"), tests), "trained on")
        yield Section("Across datasets", f"Each training set against each test set.{note}", [table])


def _contrasts(results: Results) -> Iterator[Section]:
    titles = {"fusion": "The fusion against its best member", "handedness": "M2 against M1"}
    for (kind,), rows in grouped(results.contrasts, "kind").items():
        tables = []
        for (metric, part), own in grouped(rows, "metric", "part").items():
            table = Table(
                NAMES[metric] + f", {part}" * (metric == "eer"),
                {
                    NAMES[metric]: [FUSION, "member", "which"] if kind == "fusion" else ["M2", "M1"],
                    "Difference": ["value", "verdict"],
                },
                {},
                "test",
                minor=(metric, part) not in (("mean_iou", OVERALL), ("eer", "hand")),
            )
            for row in own:
                how = [row["train"] and f"trained on {row['train']}", row["matcher"], row["protocol"]]
                name = ", ".join(
                    filter(
                        None, [row["dataset"], *how, row["handedness"].upper() if kind == "fusion" else row["detector"]]
                    )
                )
                cells = [figure_text(metric, row[end]) for end in ("value", "other")] + [row["against"]] * (
                    kind == "fusion"
                )
                table.rows[name] = [*cells, figure_text(metric, row["value"] - row["other"], "+"), row["verdict"]]
                if row["low"] is not None:
                    table.intervals[name, len(cells)] = (
                        figure_text(metric, row["low"], "+"),
                        figure_text(metric, row["high"], "+"),
                    )
            tables.append(table)
        detail = "On the same images. A difference is noise if its 95% interval, over subjects, holds zero."
        yield Section(titles[kind], detail + " The member is the best on these images." * (kind == "fusion"), tables)


def _localisation(results: Results) -> Iterator[Section]:
    groups = grouped(results.localisation_groups, "train", "handedness", "test")
    for key, rows in grouped(results.localisation, "train", "handedness", "test").items():
        train, handedness, test = key
        within = train in (None, test)
        box = lay_out(
            "Box form" + (" (Tables 1 and 2)" if within else ""),
            rows,
            "joint",
            dict.fromkeys(("suitable", "mean_iou"), PAPER_WORDS),
        )
        number = "Table 3" if within else {"m1": "Tables 4 and 5", "m2": "Tables 6 and 7"}[handedness]
        point = lay_out(f"Point form ({number})", rows, "joint", dict.fromkeys(("fbb", "hbb", "qbb"), PAPER_WORDS))
        labels = "model-labelled boxes" if rows[0]["test_model_labelled"] else "labels"
        yield Section(
            f"Localisation on {test}{training(rows[0])}",
            f"Scored against the {labels} of {rows[0]['images']} images.",
            [table for table in (box, point, _precisions(rows), _groups(groups[key])) if table.rows],
            key,
        )


def sections(results: Results) -> Iterator[Section]:
    """Every table of a run."""
    yield from _localisation(results)
    yield from _matrix(results)
    yield from _robustness(results)
    yield from _matching(results)
    yield from _contrasts(results)
    yield from _identification(results)
