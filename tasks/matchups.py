"""Gathering the results of matching into a run's folder."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from knuckleflow.matching.records import FILE, Finished, FinishedList, Matcher
from knuckleflow.report.charts import Chart, curves, det_curves, tippett_plot
from knuckleflow.report.grids import grouped
from knuckleflow.report.results import Rows, schema_of
from knuckleflow.report.tables import MATCHING_KEY
from knuckleflow.store.atomic import replacing
from knuckleflow.store.outputs import Ref
from knuckleflow.store.root import Store
from knuckleflow.study.settings import Decoding


@dataclass(frozen=True)
class Matchup:
    """One matcher, or several combined, on one detector's knuckles. Its strings are the names of results."""

    source: dict[str, Any]  # the columns that say whose figures these are
    gallery: str | None
    train_model_labelled: bool
    decoding: Decoding
    model: str | None  # the detector's, unless it is a fusion or imported
    features: list[str]
    weights: list[str | None]  # of each matcher that is fine-tuned
    survey: str
    match: str


def _done(matchups: Iterable[Matchup], results: Mapping[str, Any]) -> Iterator[Matchup]:
    return (each for each in matchups if all(name in results for name in (each.match, each.survey, *each.features)))


def matching_rows(matchups: Iterable[Matchup], results: Mapping[str, Any], part: str = "rows") -> Rows:
    """The `rows` of the matching table with their curves, or its `breakdowns`."""
    return [
        each.source | {"gallery": each.gallery, "train_model_labelled": each.train_model_labelled} | row
        for each in _done(matchups, results)
        for row in json.loads(results[each.match].metadata()[part.encode()])
    ]


def matching_tables(matchups: Iterable[Matchup], results: Mapping[str, Any]) -> dict[str, Rows]:
    """The rows of the tables `matching` and `breakdowns`."""
    return {
        table: [
            {name: row.get(name) for name in schema_of(table).names} for row in matching_rows(matchups, results, part)
        ]
        for table, part in (("matching", "rows"), ("breakdowns", "breakdowns"))
    }


def records(
    store: Store, plugins: Path, matchups: Iterable[Matchup], results: Mapping[str, Any]
) -> Iterator[tuple[Matchup, Finished, pa.Table]]:
    """Each finished matchup with where its results lie, and a table of its images for `Finished.templates`."""

    def portable(ref: Ref) -> Ref:
        return Ref(ref.path.relative_to(store.root) if ref.path.is_relative_to(store.root) else ref.path, ref.digest)

    for each in _done(matchups, results):
        features, matchers = [results[name] for name in each.features], []
        roster = (images := features[0].images).roster(each.gallery)
        columns = {"image": images.hashes(), "subject": roster.subjects, "side": roster.sides}
        columns |= {} if roster.gallery is None else {"gallery": roster.gallery}
        for number, (own, weights) in enumerate(zip(features, each.weights, strict=True)):
            columns |= {f"row {number}": own.rows, f"digest {number}": [own.held.digests[row] for row in own.rows]}
            matchers.append(
                Matcher(
                    kind=own.descriptor.kind,
                    settings=own.descriptor.settings.model_dump(),
                    weights=portable(results[weights]) if weights else None,
                    parts=own.held.files[0].parent.relative_to(store.root),
                )
            )
        record = Finished(
            **each.source,
            stage=each.match,
            subjects=len(set(roster.subjects)),
            decoding=each.decoding,
            model=portable(results[each.model]) if each.model else None,
            plugins=plugins,
            index=images.index.relative_to(store.root),
            matchers=matchers,
            survey=portable(results[each.survey].stored_file),
            figures=portable(results[each.match].stored_file),
        )
        yield each, record, pa.table(columns, metadata={"record": record.model_dump_json()})


def write_records(folder: Path, found: Iterable[Finished]) -> None:
    """Write what `compare`, `search` and `scores` start from."""
    if listed := list(found):
        with replacing(folder / FILE) as temporary:
            temporary.write_bytes(FinishedList.dump_json(listed, indent=1))


def _charts(rows: Rows) -> Iterator[Chart]:
    if det := {
        f"{row['detector']}, {row['region']}": row["det"]
        for row in rows
        if row["det"] and row["region"] in ("hand", "fused")
    }:
        yield det_curves("DET", det)
    if cmc := {row["detector"]: dict(enumerate(row["cmc"][:20], start=1)) for row in rows if row.get("cmc")}:
        yield curves("CMC of the fused score", "Rank", "Identified %", cmc)
    if tippett := {row["detector"]: row["tippett"] for row in rows if row.get("tippett")}:
        yield tippett_plot("Tippett plot: one hand (solid) and two people (dashed)", tippett)


def matching_charts(matchups: Iterable[Matchup], results: Mapping[str, Any]) -> dict[Any, list[Chart]]:
    """The pictures of each dataset and matcher."""
    return {key: list(_charts(rows)) for key, rows in grouped(matching_rows(matchups, results), *MATCHING_KEY).items()}
