"""Gathering the figures of localisation, with their intervals and breakdowns."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from knuckleflow.anatomy import PAPER_WORDS, Array
from knuckleflow.datasets.selection import Selection
from knuckleflow.metrics.bootstrap import LEAST_SUBJECTS, margins, subject_groups
from knuckleflow.metrics.localisation import OVERALL, pooled
from knuckleflow.nights.evidence import TotalsEvidence
from knuckleflow.report.charts import Chart, loss_curves
from knuckleflow.report.results import Rows, schema_of
from knuckleflow.study.schema import Study
from knuckleflow.tasks.report import Trial, read_results

_MOST_VALUES = 30  # of a metadata column


def part_figures(evidence: TotalsEvidence, rows: Array, owners: Array | None = None) -> dict[str, dict[str, Any]]:
    """Each part's count and figures. With the images' `owners`, also their intervals."""
    found: dict[str, dict[str, Any]] = {
        part: {"n": int(evidence.column(f"{part}_n", rows).sum())} for part in (*PAPER_WORDS, OVERALL)
    }
    groups, reach = subject_groups(owners) if owners is not None else np.zeros(1, int), {}
    if groups.max() + 1 >= LEAST_SUBJECTS:
        reach = margins(evidence.statistic(rows, groups), groups.max() + 1)
    for (part, metric), value in evidence.figures(rows).items():
        found[part][metric] = value
        if value is not None and any(abs(end) > 1e-12 for end in reach.get((part, metric), ())):
            low, high = reach[part, metric]
            found[part] |= {f"{metric}_low": value + low, f"{metric}_high": value + high}
    return found


def _groups(images: Selection) -> Iterator[tuple[str, str, Array]]:
    """The images that share a value of the side or of a column in `breakdowns`."""
    for trait, values in ({"side": images.column("side")} | images.traits()).items():
        counts = Counter(filter(None, values))
        for value in sorted(dict(counts.most_common(_MOST_VALUES))) if len(counts) > 1 else ():
            yield trait, value, np.flatnonzero(values == value)


def _rows(study: Study, trial: Trial, results: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """A row for each joint, one for all knuckles, and one for all the knuckles of each group."""
    if not (images := trial.scored):
        return
    source = trial.source | {
        "test": trial.dataset,
        "test_model_labelled": study.datasets[trial.dataset].labelled_by_model,
    }
    source["train_model_labelled"] = any(study.datasets[name].labelled_by_model for name in trial.train)
    owners, groups = images.owners(), [] if trial.part else list(_groups(images))
    for detector, table in read_results(trial.evaluations, results):
        evidence, own = TotalsEvidence(pooled(table), Path()), source | {"detector": detector}
        precisions = json.loads(table.schema.metadata[b"coco"])
        for part, row in part_figures(evidence, np.arange(len(table)), None if trial.part else owners).items():
            counts = {"images": len(table), "subjects": len(set(owners))}
            yield own | counts | row | precisions.get(part, {}) | {"joint": part}
        for trait, value, rows in groups:
            counts = {"images": len(rows), "subjects": len(set(owners[rows]))}
            yield own | counts | part_figures(evidence, rows)[OVERALL] | {"joint": OVERALL, "by": trait, "value": value}


def localisation_tables(study: Study, trials: Iterable[Trial], results: Mapping[str, Any]) -> dict[str, Rows]:
    """The rows of `localisation`, `localisation_groups` and `robustness`."""
    tables: dict[str, Rows] = {"localisation": [], "localisation_groups": [], "robustness": []}
    for trial in trials:
        own = list(_rows(study, trial, results))
        for row in own:
            tables["localisation_groups" if row["joint"] == OVERALL else "localisation"].append(row)
        copies = {copy: list(_rows(study, changed, results)) for copy, changed in trial.copies.items()}
        for copy, rows in ({"original": own} | copies).items() if copies else ():
            kept = (row for row in rows if row["detector"] in trial.decodings and row["joint"] != OVERALL)
            tables["robustness"] += [row | {"copy": copy} for row in kept]
    return {
        table: [{name: row.get(name) for name in schema_of(table).names} for row in rows]
        for table, rows in tables.items()
    }


def training_charts(trials: Iterable[Trial], results: Mapping[str, Any]) -> list[Chart]:
    """The losses of the models that the study trains, by training set and handedness."""
    losses: dict[str, dict[str, Array]] = {}
    for trial in trials:
        for detector, stage in trial.models.items():
            if stage in results and (path := results[stage].path / "losses.parquet").is_file():
                caption = (
                    f"Training on {trial.source['train']}, {trial.handedness.upper()}" if trial.train else "Training"
                )
                losses.setdefault(caption, {})[detector] = np.asarray(pq.read_table(path)["loss"])
    return [loss_curves(caption, lines) for caption, lines in losses.items()]
