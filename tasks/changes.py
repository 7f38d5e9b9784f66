"""Changes: keep the evidence behind a run's figures in its folder, and compare it with an earlier run's."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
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
from knuckleflow.nights.history import evidence_name
from knuckleflow.report.results import Rows, schema_of
from knuckleflow.store.atomic import replacing
from knuckleflow.store.digests import file_damage
from knuckleflow.store.root import Store
from knuckleflow.store.runs import Run
from knuckleflow.tasks.lineups import Lineup, finished
from knuckleflow.tasks.matchups import Matchup
from knuckleflow.tasks.report import Trial


@dataclass(frozen=True)
class Finding:
    """A finished table of figures."""

    stage: str
    source: dict[str, Any]  # whose figures they are
    subjects: Array  # of its images
    evidence: Evidence


def _of_lineups(store: Store, lineups: Iterable[Lineup], results: Mapping[str, Any]) -> Iterator[Finding]:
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
        evidence = TotalsEvidence(pa.table({"image": images, **columns}), store.root)
        yield Finding(lineup.stage, lineup.source, subjects, evidence)


def _of_trial(store: Store, trial: Trial, results: Mapping[str, Any]) -> Iterator[Finding]:
    source = trial.source
    for detector, stage in trial.evaluations.items():
        if trial.scored and stage in results:
            evidence = TotalsEvidence(results[stage].read(), store.root)
            yield Finding(stage, source | {"detector": detector}, trial.scored.column("subject"), evidence)


def findings(
    store: Store,
    trials: Iterable[Trial],
    matchups: Iterable[tuple[Matchup, pa.Table]],
    lineups: Iterable[Lineup],
    results: Mapping[str, Any],
) -> list[Finding]:
    """Every finished table of figures."""
    matched = (
        Finding(each.match, each.source, np.asarray(images["subject"]), MatchingEvidence(images, store.root))
        for each, images in matchups
    )
    located = (_of_trial(store, trial, results) for trial in trials)
    return list(chain(*located, matched, _of_lineups(store, lineups, results)))


def compare_runs(
    store: Store, folder: Path, baselines: Sequence[Run], pinned: bool, found: Iterable[Finding]
) -> tuple[Rows, list[str]]:
    """Compare each table with the first of `baselines` that has it. Gives the changes, and why some couldn't be had."""
    changes, problems = [], []
    for each in found:
        stage, source, subjects, after = each.stage, each.source, each.subjects, each.evidence
        name = evidence_name(stage)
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
