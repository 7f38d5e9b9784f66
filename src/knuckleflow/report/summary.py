"""The answer that a report opens with: one figure for each question that the study asked."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from knuckleflow.report.grids import figure_text, grouped, interval_text
from knuckleflow.report.results import Results, Rows
from knuckleflow.report.tables import MATCHING_KEY, descriptor_name, leading, training

_VERDICTS = {
    "better": "{} beats {} by more than noise",
    "worse": "{} is worse than {} by more than noise",
    "noise": "{} is within noise of {}",
    "same": "{} equals {}",
    "too few subjects": "Too few subjects to judge {} against {}",
}


@dataclass(frozen=True)
class Headline:
    """`key` is that of the section with the details."""

    question: str
    source: str
    figure: str
    meaning: str
    details: list[str]
    key: tuple[str | None, ...]


def _with_interval(row: Mapping[str, Any], metric: str, unit: str = "%") -> str:
    interval = interval_text(row, metric)
    return f"{figure_text(metric, row[metric])}{unit}" + f" ({interval})" * bool(interval)


def _contrasts(contrasts: Rows, own: Mapping[str, Any], metric: str, words: str) -> Iterator[str]:
    for row in contrasts:
        if row["metric"] == metric and row["part"] != "fused" and all(row[name] == own[name] for name in own):
            pair = ("The fusion", f"its best member, {row['against']},") if row["kind"] == "fusion" else ("M2", "M1")
            sentence = _VERDICTS[row["verdict"]].format(*pair).rstrip(",")
            value, other = (figure_text(metric, row[name]) for name in ("value", "other"))
            unit = "%" * (metric == "eer")
            yield f"{sentence}: {words} {value}{unit} against {other}{unit}."


def _localisation(results: Results) -> Iterator[Headline]:
    overall = [row for row in results.localisation_groups if row["by"] is None]
    for key, rows in grouped(overall, "train", "handedness", "test").items():
        row, (train, handedness, test) = leading(rows), key
        metric, meaning = ("fbb", "in the right box") if row["suitable"] is None else ("suitable", "suitable")
        own = {"dataset": test, "train": train, "handedness": handedness, "detector": row["detector"], "matcher": None}
        labels = ", against model-labelled boxes" * row["test_model_labelled"]
        details = [f"{row['images']:,} images{labels}."]
        if interval := interval_text(row, metric):
            details[0] = f"95% interval {interval}. {details[0]}"
        details += [f"Mean IoU {_with_interval(row, 'mean_iou', '')}."] * (row["mean_iou"] is not None)
        details += _contrasts(results.contrasts, own, "mean_iou", "mean IoU")
        figure, source = f"{figure_text(metric, row[metric])}%", f"{row['detector']}{training(row)}"
        yield Headline(f"Localisation on {test}", source, figure, f"of knuckles {meaning}", details, key)


def _matching(results: Results) -> Iterator[Headline]:
    for key, rows in grouped(results.matching, *MATCHING_KEY).items():
        regions = {row["region"]: row for row in rows if row["detector"] == leading(rows)["detector"]}
        hand, fused = regions["hand"], regions["fused"]
        details = [f"{fused['images']:,} images of {fused['subjects']:,} subjects."]
        if interval := interval_text(fused, "eer"):
            details[0] = f"95% interval {interval}. {details[0]}"
        if hand["eer"] is not None:
            details.append(f"By one knuckle, as in the paper: {_with_interval(hand, 'eer')}.")
        details += [f"{figure_text('fta', hand['fta'])}% of knuckles were not found."] * bool(hand["fta"])
        own = {name: hand[name] for name in (*MATCHING_KEY, "detector")}
        details += _contrasts(results.contrasts, own, "eer", "EER")
        source = f"{hand['matcher']} on {hand['detector']}{training(hand)}" + f", {key[-1]}" * bool(key[-1])
        figure = "No" if fused["eer"] is None else f"{figure_text('eer', fused['eer'])}%"
        yield Headline(f"Matching on {hand['dataset']}", source, figure, "equal error rate", details, key)


def _identification(results: Results) -> Iterator[Headline]:
    for key, rows in grouped(results.identification, "dataset", "protocol", "gallery").items():
        best = max(rows, key=lambda row: row["accuracy"])
        details = [f"{best['images']:,} images."] + [f"The best of {len(rows)} on these same images."] * (len(rows) > 1)
        source = f"{descriptor_name(best)}, {best['method']}" + f", {key[1]}" * bool(key[1])
        figure = f"{figure_text('accuracy', best['accuracy'])}%"
        yield Headline(f"Identification on {key[0]}", source, figure, "named correctly", details, key)


def headlines(results: Results) -> list[Headline]:
    """Of several detectors it is the fusion's, so that nothing is chosen on the test data."""
    return [*_localisation(results), *_matching(results), *_identification(results)]
