"""Report: gather whatever the other stages gave into a run's folder."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from knuckleflow.boxes import SCHEMA, answers, best_per_knuckle
from knuckleflow.datasets.selection import Selection
from knuckleflow.metrics.localisation import summarise
from knuckleflow.report.overlays import Overlay, overlays
from knuckleflow.report.results import Rows
from knuckleflow.store.atomic import replacing
from knuckleflow.study.schema import Study
from knuckleflow.study.settings import Handedness

_ORIGIN = ("dataset", "train", "handedness", "detector")


@dataclass
class Trial:
    """The detectors of one training set and handedness, on one dataset. The mappings lead to the names of results."""

    train: str | None
    handedness: Handedness
    dataset: str
    images: Selection
    scored: Selection | None = None
    matched: Selection | None = None
    boxes: dict[str, str] = field(default_factory=dict)  # by detector
    evaluations: dict[str, str] = field(default_factory=dict)  # by detector
    matches: dict[tuple[str, str], str] = field(default_factory=dict)  # by detector and matcher
    features: dict[str, str] = field(default_factory=dict)  # by match

    def path(self, detector: str) -> list[str | None]:
        """What follows the kind in the names of a detector's stages."""
        return [self.train, self.handedness, detector, self.dataset]


def _read(names: Mapping[Any, str], results: Mapping[str, Any]) -> Iterator[tuple[Any, pa.Table]]:
    return ((key, results[name].read()) for key, name in names.items() if name in results)


def metric_rows(study: Study, trials: Iterable[Trial], results: Mapping[str, Any]) -> tuple[Rows, Rows]:
    """The rows of the localisation and the matching table."""
    localisation, matching = [], []
    for trial in trials:
        shared = {
            "train": trial.train,
            "handedness": trial.handedness,
            "train_model_labelled": bool(trial.train and study.datasets[trial.train].model_labelled),
        }
        tested = {"test": trial.dataset, "test_model_labelled": study.datasets[trial.dataset].model_labelled}
        for detector, table in _read(trial.evaluations, results):
            labels = shared | tested | {"detector": detector, "images": len(trial.scored or ())}
            totals = {name: np.asarray(table[name]) for name in table.column_names if name != "image"}
            localisation += [labels | row for row in summarise(totals)]
        for (detector, matcher), table in _read(trial.matches, results):
            labels = shared | {"dataset": trial.dataset, "detector": detector, "matcher": matcher}
            matching += [labels | row for row in table.to_pylist()]
    return localisation, matching


def write_predictions(path: Path, trials: Iterable[Trial], results: Mapping[str, Any]) -> None:
    """Write each detector's answer, one box per knuckle, under the images' names."""
    schema = pa.schema([*((name, pa.string()) for name in _ORIGIN), *SCHEMA])
    with replacing(path) as temporary, pq.ParquetWriter(temporary, schema) as writer:
        for trial in trials:
            hashes, names = pa.array(trial.images.hashes()), pa.array(trial.images.column("image"))
            for detector, table in _read(trial.boxes, results):
                named = table.set_column(0, "image", names.take(pc.index_in(table["image"], hashes))).drop_null()
                best = best_per_knuckle(named)
                origin = (trial.dataset, trial.train, trial.handedness, detector)
                constants = [pa.repeat(pa.scalar(value, pa.string()), len(best)) for value in origin]
                writer.write_table(pa.table([*constants, *best.columns], schema=schema))


def draw_overlays(trials: Iterable[Trial], results: Mapping[str, Any]) -> dict[Any, list[Overlay]]:
    """Example pictures for each scored trial."""
    drawn = {}
    for trial in trials:
        if images := trial.scored:
            found = {detector: answers(table, images.hashes()) for detector, table in _read(trial.boxes, results)}
            if found:
                key = (trial.train, trial.handedness, trial.dataset)
                drawn[key] = overlays(list(images.column("image")), images.photos(), images.truth(), found)
    return drawn
