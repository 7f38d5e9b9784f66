"""Gathering the results of identification into a run's folder."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from knuckleflow.datasets.selection import Selection
from knuckleflow.errors import InputError
from knuckleflow.images import View
from knuckleflow.report.charts import Chart, code_maps, confusion_matrix, curves
from knuckleflow.report.grids import grouped
from knuckleflow.report.results import Rows, schema_of
from knuckleflow.report.tables import descriptor_name
from knuckleflow.store.atomic import replacing
from knuckleflow.study.descriptors import DescriptorEntry
from knuckleflow.study.schema import Identification

_SOURCE = ("dataset", "protocol", "descriptor", "grid", "grid_columns", "method")
_ANSWER = {
    "image": pa.string(),
    "split": pa.int64(),
    "identity": pa.string(),
    "answer": pa.string(),
    "rank": pa.int64(),
}


@dataclass(frozen=True)
class Lineup:
    """One method on one descriptor's features of a dataset."""

    stage: str
    entry: Identification
    descriptor: DescriptorEntry
    method: str
    images: Selection
    view: View

    @property
    def source(self) -> dict[str, Any]:
        """The columns that say whose figures these are."""
        grid = self.descriptor.grid or (None, None)
        return dict(
            zip(_SOURCE, (self.entry.dataset, self.entry.name, self.descriptor.name, *grid, self.method), strict=True)
        )


def finished(
    lineups: Iterable[Lineup], results: Mapping[str, Any]
) -> Iterator[tuple[Lineup, dict[str, Any], pa.Table]]:
    """Each lineup that has a result, with its row of figures and its answers."""
    for lineup in lineups:
        if lineup.stage in results:
            answers = results[lineup.stage].read()
            row = lineup.source | {"gallery": lineup.entry.gallery, "distance": lineup.descriptor.settings.distance}
            row["neighbours"] = lineup.entry.neighbours if lineup.method == "knn" else None
            yield (
                lineup,
                dict.fromkeys(schema_of("identification").names)
                | row
                | json.loads(answers.schema.metadata[b"figures"]),
                answers,
            )


def blank_images(lineups: Iterable[Lineup], results: Mapping[str, Any]) -> set[tuple[str, str, str]]:
    """The dataset, name and reason of each image that was left out for having no texture."""
    found = set()
    for lineup, row, answers in finished(lineups, results):
        blank = np.isin(lineup.images.hashes(), json.loads(answers.schema.metadata[b"blank"]))
        reason = f"it has no textured window for {descriptor_name(row)}"
        found |= {(lineup.entry.dataset, image, reason) for image in lineup.images.column("image")[blank]}
    return found


def write_answers(path: Path, lineups: Iterable[Lineup], results: Mapping[str, Any]) -> None:
    """Write every answer under its image's name."""
    origin = [schema_of("identification").field(name) for name in _SOURCE]
    schema = pa.schema([*origin, *_ANSWER.items()])
    with replacing(path) as temporary, pq.ParquetWriter(temporary, schema) as writer:
        for lineup, row, answers in finished(lineups, results):
            names = pa.array(lineup.images.column("image")).take(
                pc.index_in(answers["image"], pa.array(lineup.images.hashes()))
            )
            constants = [pa.repeat(pa.scalar(row[field.name], field.type), len(answers)) for field in origin]
            writer.write_table(pa.table([*constants, names, *answers.select(list(_ANSWER)[1:]).columns], schema=schema))


def _charts(rows: Rows) -> Iterator[Chart]:
    by_method = grouped(rows, "descriptor", "method")
    square = {key: [row for row in own if row["grid"] == row["grid_columns"]] for key, own in by_method.items()}
    by_grid = {
        f"{name}, {method}": dict(sorted((row["grid"], row["accuracy"]) for row in own))
        for (name, method), own in square.items()
        if len(own) > 1
    }
    if by_grid:
        yield curves(
            "Accuracy by the number of sub-images (Figure 8)", "Sub-images along each side", "Accuracy %", by_grid
        )
    best = [max(own, key=lambda row: row["accuracy"]) for own in by_method.values()]
    if cmc := {descriptor_name(row): dict(enumerate(row["cmc"], start=1)) for row in best if row["cmc"]}:
        yield curves("CMC, with each descriptor at its best grid", "Rank", "Identified %", cmc)
    for row in best:
        answers = row["answers"].to_pydict()
        yield confusion_matrix(
            f"Confusion of {descriptor_name(row)}, {row['method']}", answers["identity"], answers["answer"]
        )
    for row in {row["descriptor"]: row for row in best}.values():
        lineup = row["lineup"]
        first = int((names := lineup.images.column("image")).argmin())
        maps = {}
        with suppress(OSError, InputError):  # It may have moved during the night, or be too narrow once it is shrunk.
            image = lineup.images[first : first + 1].photos()[0].view(lineup.view, longest=512)
            maps = lineup.descriptor.settings.code_maps(image)
        if maps:
            yield code_maps(
                f"Codes of {row['descriptor']} for {names[first]}, at up to 512 pixels (Figure 3)",
                image,
                maps,
            )


def draw_charts(lineups: Iterable[Lineup], results: Mapping[str, Any]) -> dict[Any, list[Chart]]:
    """The pictures of each dataset and protocol."""
    rows = [row | {"lineup": lineup, "answers": answers} for lineup, row, answers in finished(lineups, results)]
    return {key: list(_charts(own)) for key, own in grouped(rows, "dataset", "protocol", "gallery").items()}
