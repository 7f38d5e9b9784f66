"""Changes: keep the evidence behind a run's figures in its folder, and compare it with an earlier run's."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from knuckleflow.anatomy import Array
from knuckleflow.nights.comparison import compare, without_baseline
from knuckleflow.nights.evidence import Evidence, MatchingEvidence, TotalsEvidence
from knuckleflow.report.results import Rows, schema_of
from knuckleflow.store.atomic import replacing
from knuckleflow.store.digests import file_damage
from knuckleflow.store.root import Store
from knuckleflow.store.runs import Run
from knuckleflow.tasks.describe import Described
from knuckleflow.tasks.lineups import Lineup, finished
from knuckleflow.tasks.report import Trial


def _matching_table(store: Store, features: Described, figures: pa.Table) -> pa.Table:
    images = features.images
    columns = {"image": images.hashes(), "subject": images.column("subject"), "side": images.column("side").astype(str)}
    columns |= {"row": features.rows, "digest": [features.held.digests[row] for row in features.rows]}
    parts = features.held.files[0].parent.relative_to(store.root)
    return pa.table(
        columns, metadata=figures.schema.metadata | {"parts": str(parts), "figures": json.dumps(figures.to_pylist())}
    )


# For a finished table of figures: its stage, whose figures they are, its images' subjects, and the evidence.
_Found = tuple[str, dict[str, Any], Array, Evidence]


def _of_lineups(store: Store, lineups: Iterable[Lineup], results: Mapping[str, Any]) -> Iterator[_Found]:
    for lineup, _, answers in finished(lineups, results):
        images, asked = np.unique(np.asarray(answers["image"]), return_inverse=True)
        right = np.asarray(pc.equal(answers["identity"], answers["answer"]))
        totals = {
            "n": None,
            "accuracy": right,
            "rank1": np.asarray(answers["rank"]) == 1 if lineup.method == "knn" else right,
        }
        columns = {f"{lineup.method}_{name}": np.bincount(asked, values) for name, values in totals.items()}
        subjects = lineup.images.column("subject")[np.searchsorted(lineup.images.hashes(), images)]
        yield lineup.stage, lineup.source, subjects, TotalsEvidence(pa.table({"image": images, **columns}), store.root)


def _of_trial(store: Store, trial: Trial, results: Mapping[str, Any]) -> Iterator[_Found]:
    source = trial.source
    for detector, stage in trial.evaluations.items():
        if trial.scored and stage in results:
            evidence = TotalsEvidence(results[stage].read(), store.root)
            yield stage, source | {"detector": detector}, trial.scored.column("subject"), evidence
    for (detector, matcher), stage in trial.matches.items():
        if stage in results:
            features = results[trial.features[stage]]
            table = _matching_table(store, features, results[stage].read())
            yield (
                stage,
                source | {"detector": detector, "matcher": matcher},
                features.images.column("subject"),
                MatchingEvidence(table, store.root),
            )


def compare_runs(
    store: Store,
    folder: Path,
    baselines: Sequence[Run],
    pinned: bool,
    trials: Iterable[Trial],
    lineups: Iterable[Lineup],
    results: Mapping[str, Any],
) -> tuple[Rows, list[str]]:
    """Compare each table with the first of `baselines` that has it. Gives the changes, and why some couldn't be had."""
    changes, problems = [], []
    found = chain(*(_of_trial(store, trial, results) for trial in trials), _of_lineups(store, lineups, results))
    for stage, source, subjects, after in found:
        name = f"evidence/{stage}.parquet"
        with replacing(folder / name) as temporary:
            pq.write_table(after.table, temporary)
        baseline = next((run for run in baselines if pinned or name in run.record.files), None)
        if baseline is None:
            continue
        try:
            if damage := file_damage(baseline.folder / name, baseline.record.files.get(name, "")):
                raise FileNotFoundError(f"its {name} {damage}")
            rows = compare(type(after)(pq.ParquetFile(baseline.folder / name).read(), store.root), after, subjects)
        except FileNotFoundError as error:
            problems.append(f"{stage} can't be compared with the run {baseline.name}: {error}")
            rows = without_baseline(after)
        changes += [
            dict.fromkeys(schema_of("changes").names) | source | row | {"baseline": baseline.name} for row in rows
        ]
    return changes, problems
