"""What a run keeps about each image behind a table of figures, so that a later run can be compared with it."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from knuckleflow import matching
from knuckleflow.anatomy import Array
from knuckleflow.descriptors.stored import feature_array
from knuckleflow.metrics.bootstrap import Statistic
from knuckleflow.store.parts import find_rows

Figure = tuple[str, str]  # a joint, region or method, and a metric
Figures = dict[Figure, float | None]


def _figures(rows: Iterable[dict[str, Any]]) -> Figures:
    return {(row["region"], metric): row[metric] for row in rows for metric in matching.METRICS}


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
    """The other columns are `subject`, `side`, and the `row` and `digest` of the features in the store.

    The metadata names the folder of their `parts` and their `distance`, and holds the `figures` on all the images.
    """

    def _hands(self, rows: Array) -> tuple[Array, Array, Array, Any]:
        keys, folder = list(self.column("row", rows)), self.store / self.table.schema.metadata[b"parts"].decode()
        held = find_rows(folder, dict(zip(keys, self.column("digest", rows), strict=True)))
        if len(held.digests) < len(keys):
            raise FileNotFoundError("its features are no longer in the store")
        distance = self.table.schema.metadata[b"distance"].decode()
        return feature_array(held.read(keys)), self.column("subject", rows), self.column("side", rows), distance

    def figures(self, rows: Array) -> Figures:
        whole = len(rows) == len(self.table)
        found = (
            json.loads(self.table.schema.metadata[b"figures"])
            if whole
            else matching.matching_metrics(*self._hands(rows))
        )
        return _figures(found)

    def figures_of_new(self, rows: Array) -> Figures:
        """Every pair that has one of the images."""
        order = np.concatenate([rows, np.setdiff1d(np.arange(len(self.table)), rows)])
        return _figures(matching.matching_metrics(*self._hands(order), len(rows)))

    def statistic(self, rows: Array, groups: Array) -> Statistic[Figure]:
        return matching.ResampledMatching(*self._hands(rows), groups)
