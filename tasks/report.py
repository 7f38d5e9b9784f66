"""Report: write the detectors' answers into a run's folder."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from knuckleflow.anatomy import Array
from knuckleflow.boxes import SCHEMA, hands_table, ranked
from knuckleflow.datasets.selection import Selection
from knuckleflow.hands import verdicts
from knuckleflow.hands.decoding import DEPTH, choose
from knuckleflow.report.overlays import Gallery, gallery
from knuckleflow.report.results import Rows
from knuckleflow.store.atomic import replacing
from knuckleflow.study.settings import Decoding, Handedness
from knuckleflow.tasks.stage import Boxes

_ORIGIN = [(name, pa.string()) for name in ("dataset", "train", "handedness", "detector")]
_REPEATED = [*(name for name, _ in _ORIGIN), "image", "finger", "joint"]
_NAMED = 5


@dataclass
class Trial:
    """The detectors of some training sets and a handedness, on one dataset. Its strings are the names of results."""

    train: tuple[str, ...]
    handedness: Handedness
    dataset: str
    images: Selection
    scored: Selection | None = None
    part: str | None = None  # `validation`, `fine-tuning`, or the kind of copy that its images are
    finder: list[str] = field(default_factory=list)  # the boxes that give unknown sides, if any do
    tuning: list[str] = field(default_factory=list)  # the fusion's, if it is tuned
    boxes: dict[str, str] = field(default_factory=dict)  # by detector
    decodings: dict[str, Decoding] = field(default_factory=dict)  # by detector
    evaluations: dict[str, str] = field(default_factory=dict)  # by detector
    models: dict[str, str] = field(default_factory=dict)  # by detector
    copies: dict[str, "Trial"] = field(default_factory=dict)

    @property
    def source(self) -> dict[str, Any]:
        """The columns that say whose results these are."""
        return {"dataset": self.dataset, "train": "+".join(self.train) or None, "handedness": self.handedness}

    def path(self, detector: str) -> list[str | None]:
        """What follows the kind in the names of a detector's stages."""
        return [self.source["train"], self.handedness, detector, self.dataset, *filter(None, [self.part])]

    def decoding(self, detector: str) -> Decoding:
        """Another tool's answer is taken as it is."""
        return self.decodings.get(detector, "plain")


def read_results(names: Mapping[Any, str], results: Mapping[str, Any]) -> Iterator[tuple[Any, pa.Table]]:
    """The table of each named stage that is done."""
    return ((key, results[name].read()) for key, name in names.items() if name in results)


def tuning_notes(trials: Iterable[Trial], results: Mapping[str, Any]) -> Iterator[str]:
    """What each tuned fusion came to."""
    for stage, table in read_results({name: name for trial in trials for name in trial.tuning}, results):
        rows = table.to_pylist()
        weights, row = ", ".join(f"{row['member']} {row['weight']:g}" for row in rows), rows[0]
        yield (
            f"{stage} chose an IoU of {row['iou']:g} and the weights {weights}. On its {row['images']} validation "
            f"images the mean IoU went from {row['mean_iou_before']:.3f} to {row['mean_iou_after']:.3f}."
        )


@dataclass
class Answers:
    """What the report shows of the detectors' answers, besides their figures."""

    verdicts: Rows = field(default_factory=list)  # how many images have each verdict and reason, and the first few
    galleries: dict[Any, Gallery] = field(default_factory=dict)


def _write(writer: pq.ParquetWriter, source: dict[str, Any], table: pa.Table) -> None:
    constants = [pa.repeat(pa.scalar(source[name], kind), len(table)) for name, kind in _ORIGIN]
    writer.write_table(pa.table([*constants, *table.columns], schema=writer.schema))


def _tally(judged: pa.Table) -> Iterator[dict[str, Any]]:
    rows = judged.select(["verdict", "reason", "image"]).sort_by("image").to_pydict()
    kinds = list(zip(rows["verdict"], rows["reason"], strict=True))
    for kind, count in sorted(Counter(kinds).items(), key=str):
        examples = [image for image, own in zip(rows["image"], kinds, strict=True) if own == kind and kind[1]]
        yield {"verdict": kind[0], "reason": kind[1], "images": count, "examples": ", ".join(examples[:_NAMED])}


def _answers(candidates: Boxes, images: Selection, decoding: Decoding) -> Iterator[tuple[Array, pa.Table, pa.Table]]:
    """Block by block, the hands, and the tables of their boxes and verdicts."""
    for some, span in images.blocks():
        names, hashes = (pa.array(some.column(name), pa.string()) for name in ("image", "sha256"))
        hands, sureness = choose(*(found := ranked(candidates.read(span), hashes, DEPTH)), decoding)
        yield (
            hands,
            hands_table(names, hands, sureness),
            verdicts.judge(*found, hands, names, list(some.column("side"))),
        )


def write_predictions(folder: Path, trials: Iterable[Trial], results: Mapping[str, Any], photographs: bool) -> Answers:
    """Write each detector's answer, one box per knuckle, and each image's verdict, under the images' names."""
    shown = Answers()
    with (
        replacing(folder / "predictions.parquet") as boxes_file,
        replacing(folder / "verdicts.parquet") as verdicts_file,
        pq.ParquetWriter(boxes_file, pa.schema([*_ORIGIN, *SCHEMA]), use_dictionary=_REPEATED) as boxes_writer,
        pq.ParquetWriter(verdicts_file, pa.schema([*_ORIGIN, *verdicts.SCHEMA])) as verdicts_writer,
    ):
        for trial in trials:
            found: dict[str, Array] = {}
            images, scored = trial.images, trial.scored
            for detector in (name for name, stage in trial.boxes.items() if stage in results):
                source, hands, judged = trial.source | {"detector": detector}, [], []
                for own, boxes, verdict in _answers(results[trial.boxes[detector]], images, trial.decoding(detector)):
                    _write(boxes_writer, source, boxes)
                    _write(verdicts_writer, source, verdict)
                    hands.append(own)
                    judged.append(verdict)
                shown.verdicts += [source | row for row in _tally(pa.concat_tables(judged))]
                if scored and photographs:
                    found[detector] = np.concatenate(hands)[np.isin(images.rows, scored.rows)]
            if scored and found:
                key = (trial.source["train"], trial.handedness, trial.dataset)
                shown.galleries[key] = gallery(scored, found)
    return shown
