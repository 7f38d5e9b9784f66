"""What a run keeps about each image behind a table of figures, so that a later run can be compared with it."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from knuckleflow.anatomy import Array
from knuckleflow.matching import figures as matching
from knuckleflow.matching.evaluation import evaluate
from knuckleflow.matching.records import Finished, checked, roster_of, stored_table
from knuckleflow.metrics.bootstrap import Statistic
from knuckleflow.store.arrays import table_arrays
from knuckleflow.study.operation import MATCHING_METRICS

Figure = tuple[str, str]  # a joint, region or method, and a metric
Figures = dict[Figure, float | None]


def _figures(rows: Iterable[dict[str, Any]]) -> Figures:
    return {(row["region"], metric): row[metric] for row in rows for metric in MATCHING_METRICS}


@dataclass(frozen=True)
class Evidence(ABC):
    """A table with a row per image, whose `image` is its hash. The methods take positions in it."""

    table: pa.Table
    store: Path

    def column(self, name: str, rows: Array | slice = slice(None)) -> Array:
        return np.asarray(self.table[name])[rows]

    @abstractmethod
    def figures(self, rows: Array) -> Figures:
        """The figures on some images alone."""

    def figures_of_new(self, rows: Array) -> Figures:
        """The figures on what some images add."""
        return self.figures(rows)

    @abstractmethod
    def statistic(self, rows: Array, groups: Array) -> Statistic[Figure]:
        """The figures on some images, when their groups are drawn anew."""


class TotalsEvidence(Evidence):
    """For figures that are ratios of sums. Each image has a count in `PART_n`, and its totals in `PART_METRIC`."""

    def _totals(self, rows: Array) -> dict[str, Array]:
        return {name: self.column(name, rows) for name in self.table.column_names if name != "image"}

    def figures(self, rows: Array) -> Figures:
        sums, figures = {name: values.sum() for name, values in self._totals(rows).items()}, {}
        for name, total in sums.items():
            part, _, metric = name.partition("_")
            if metric != "n":
                figures[part, metric] = float(total / sums[f"{part}_n"]) if sums[f"{part}_n"] else None
        return figures

    def statistic(self, rows: Array, groups: Array) -> Statistic[Figure]:
        totals = self._totals(rows)
        by_group = np.column_stack([np.bincount(groups, values) for values in totals.values()])
        known = [figure for figure, value in self.figures(rows).items() if value is not None]

        def resampled(weights: Array) -> dict[Figure, Array]:
            sums = dict(zip(totals, (weights @ by_group).T, strict=True))
            return {(part, metric): sums[f"{part}_{metric}"] / sums[f"{part}_n"] for part, metric in known}

        return resampled


class MatchingEvidence(Evidence):
    """The other columns say whose each image is and where its features are. The metadata has the `record`."""

    @cached_property
    def record(self) -> Finished:
        return Finished.model_validate_json(self.table.schema.metadata[b"record"])

    def _evaluated(self, rows: Array, **changes: Any) -> matching.Figures:
        images = self.table.take(rows)
        return evaluate(
            self.record.templates(self.store, images), replace(roster_of(images), **changes), intervals=False
        )

    def figures(self, rows: Array) -> Figures:
        if len(rows) < len(self.table):
            return _figures(self._evaluated(rows).rows)
        return _figures(json.loads(pq.read_schema(checked(self.store, self.record.figures)).metadata[b"rows"]))

    def figures_of_new(self, rows: Array) -> Figures:
        """Every pair that has one of the images."""
        if len(rows) == len(everything := np.arange(len(self.table))):
            return self.figures(rows)
        return _figures(self._evaluated(everything, fresh=np.isin(everything, rows)).rows)

    def statistic(self, rows: Array, groups: Array) -> Statistic[Figure]:
        if len(rows) < len(self.table) or (roster_of(self.table).groups[rows] != groups).any():
            return self._evaluated(rows, grouping=groups).resampled
        return matching.Resampled(**table_arrays(stored_table(self.store, self.record.figures)))
