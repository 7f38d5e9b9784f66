"""Changes: keep the evidence behind a run's figures in its folder, and compare it with an earlier run's."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from knuckleflow.datasets.selection import Selection
from knuckleflow.nights.comparison import compare
from knuckleflow.nights.evidence import Evidence, LocalisationEvidence, MatchingEvidence
from knuckleflow.report.results import Rows
from knuckleflow.store.atomic import replacing
from knuckleflow.store.digests import file_damage
from knuckleflow.store.root import Store
from knuckleflow.store.runs import Run
from knuckleflow.tasks.describe import Described
from knuckleflow.tasks.report import Trial


def _matching_table(store: Store, images: Selection, features: Described, figures: pa.Table) -> pa.Table:
    columns = {"image": images.hashes(), "subject": images.column("subject"), "side": images.column("side")}
    columns |= {"row": features.rows, "digest": [features.held.digests[row] for row in features.rows]}
    parts = features.held.files[0].parent.relative_to(store.root)
    return pa.table(columns, metadata={"parts": str(parts), "figures": json.dumps(figures.to_pylist())})


def _evidence(
    store: Store, trial: Trial, results: Mapping[str, Any]
) -> Iterator[tuple[str, dict[str, str | None], Selection, Evidence]]:
    """For each finished table of figures: its stage, whose figures they are, their images, and the evidence."""
    source = {"dataset": trial.dataset, "train": trial.train, "handedness": trial.handedness, "matcher": None}
    for detector, stage in trial.evaluations.items():
        if trial.scored and stage in results:
            evidence = LocalisationEvidence(results[stage].read(), store.root)
            yield stage, source | {"detector": detector}, trial.scored, evidence
    for (detector, matcher), stage in trial.matches.items():
        if trial.matched and stage in results:
            table = _matching_table(store, trial.matched, results[trial.features[stage]], results[stage].read())
            yield (
                stage,
                source | {"detector": detector, "matcher": matcher},
                trial.matched,
                MatchingEvidence(table, store.root),
            )


def compare_runs(
    store: Store, folder: Path, baselines: Sequence[Run], trials: Iterable[Trial], results: Mapping[str, Any]
) -> tuple[Rows, list[str]]:
    """Compare each table with the first of `baselines` that has it. Gives the changes, and why some couldn't be had."""
    changes, problems = [], []
    for trial in trials:
        for stage, source, images, after in _evidence(store, trial, results):
            name = f"evidence/{stage}.parquet"
            with replacing(folder / name) as temporary:
                pq.write_table(after.table, temporary)
            if baseline := next((run for run in baselines if name in run.record.files), None):
                try:
                    if damage := file_damage(baseline.folder / name, baseline.record.files[name]):
                        raise FileNotFoundError(f"its {name} {damage}")
                    before = type(after)(pq.ParquetFile(baseline.folder / name).read(), store.root)
                    rows = compare(before, after, images.column("subject"))
                    changes += [source | row | {"baseline": baseline.name} for row in rows]
                except FileNotFoundError as error:
                    problems.append(f"{stage} can't be compared with the run {baseline.name}: {error}")
    return changes, problems
