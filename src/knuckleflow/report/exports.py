"""Writing a finished run's tables, figures, predictions and crops for other programs."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from knuckleflow.anatomy import KNUCKLES, Array
from knuckleflow.boxes import ranked
from knuckleflow.drawing import write_crops
from knuckleflow.errors import InputError, unknown
from knuckleflow.formats import writing
from knuckleflow.images import Photo
from knuckleflow.matching.records import checked
from knuckleflow.report import charts, writers
from knuckleflow.report.grids import grouped
from knuckleflow.report.results import Results, Rows
from knuckleflow.report.tables import leading, sections
from knuckleflow.store.outputs import Ref
from knuckleflow.store.runs import Run

SOURCE = ("dataset", "train", "handedness", "detector")
_NO_TRAINING = "untrained"


def _file(run: Run, name: str) -> Path:
    if name not in run.record.files:
        raise InputError(f"the run {run.name} has no {name}; run the study again")
    return checked(run.folder, Ref(Path(name), run.record.files[name]))


def _new_file(folder: Path, title: str, suffix: str) -> Path:
    stem = "-".join(re.findall(r"\w+", title.lower())).encode()[:200].decode(errors="ignore")
    paths = (folder / f"{stem}{f'-{number}' * (number > 1)}.{suffix}" for number in count(1))
    return next(path for path in paths if not path.exists())


def write_tables(run: Run, folder: Path, formats: Iterable[str]) -> None:
    """Each of the report's tables, and as CSV the images that were left out."""
    for name in vars(Results()):
        _file(run, f"{name}.parquet")
    results = Results.read(run.folder)
    for suffix, write in map(writers.WRITERS.__getitem__, formats):
        for section in sections(results):
            for table in section.tables:
                text = write(table, f"{section.title}: {table.title}. {section.detail}")
                _new_file(folder, f"{section.title} {table.title}", suffix).write_bytes(text.encode())
        if suffix == "csv" and results.left_out:
            rows = [list(results.left_out[0]), *(list(row.values()) for row in results.left_out)]
            (folder / "left-out.csv").write_bytes(writers.csv_text(rows).encode())


def write_figures(run: Run, folder: Path, formats: Iterable[str]) -> None:
    """Each of the report's charts that shows no photograph."""
    for kept in json.loads(_file(run, charts.FILE).read_bytes()):
        chart = charts.Chart(**kept["chart"])
        for suffix in formats:
            _new_file(folder, f"{kept['section']} {chart.caption}", suffix).write_bytes(chart.picture(suffix))


def sources(run: Run, wanted: Mapping[str, str | None]) -> Rows:
    """Whose predictions a run has, narrowed by some of the columns in `SOURCE`."""
    table = pq.read_table(_file(run, "verdicts.parquet"), columns=list(SOURCE))
    found: Rows = table.group_by(list(SOURCE), use_threads=False).aggregate([]).to_pylist()
    if not found:
        raise InputError(f"the run {run.name} of {run.folder.parent.name} has no predictions")
    for key, value in wanted.items():
        if value is not None and value not in (known := {each[key] or "-" for each in found}):
            raise InputError(unknown(key, value, known))
        found = [each for each in found if value in (None, each[key] or "-")]
    return found


def _answers(
    store: Path, run: Run, chosen: Rows, folder: Path
) -> Iterator[tuple[dict[str, Any], Path, pa.Table, Array, Array]]:
    """For each source: its new folder, its images as their index has them, and their boxes and scores."""
    indexes = {row["stage"]: row["output"] for row in pq.read_table(_file(run, "stages.parquet")).to_pylist()}
    predictions, verdicts = _file(run, "predictions.parquet"), _file(run, "verdicts.parquet")
    for source in chosen:
        own = [(name, "==", value) for name, value in source.items() if value is not None]
        boxes, looked_at = (pq.read_table(file, filters=own) for file in (predictions, verdicts))
        if source["train"] is None:
            boxes, looked_at = (table.filter(table["train"].is_null()) for table in (boxes, looked_at))
        index = f"index/{source['dataset']}"
        file = checked(store, Ref(Path(indexes[index], "table.parquet"), run.record.inputs[index]))
        images = pq.read_table(file, filters=[("image", "in", looked_at["image"].combine_chunks())]).sort_by("image")
        (place := folder.joinpath(*(source[name] or _NO_TRAINING for name in SOURCE))).mkdir(parents=True)
        corners, scores = ranked(boxes, images["image"].combine_chunks(), depth=1)
        yield source, place, images, corners[:, :, 0], scores[:, :, 0]


def write_predictions(store: Path, run: Run, chosen: Rows, folder: Path, formats: Sequence[str]) -> None:
    """One folder for each source, as `DATASET/TRAIN/HANDEDNESS/DETECTOR`."""
    for _, place, images, boxes, scores in _answers(store, run, chosen, folder):
        sizes, classes = np.column_stack([images["width"], images["height"]]), ["_".join(each) for each in KNUCKLES]
        for name in formats:
            writing.WRITERS[name](place, classes, images["image"].to_pylist(), sizes, boxes, scores)


def _crop(photographs: Path, folder: Path, name: str, sha256: str, hand: Array) -> None:
    if np.isfinite(hand).any():
        try:
            pixels, _ = Photo(photographs / name, sha256).read()
        except (OSError, InputError):
            raise InputError(f"{photographs / name} has moved or changed since the run; run the study again") from None
        write_crops(Image.fromarray(pixels), hand, folder, name)


def write_knuckles(store: Path, run: Run, chosen: Rows, folder: Path) -> None:
    """The crops of each dataset's fusion, or else its last detector, below the same folders as predictions."""
    leaders = [leading(rows) for rows in grouped(chosen, *SOURCE[:3]).values()]
    for source, place, images, boxes, _ in _answers(store, run, leaders, folder):
        crop = partial(_crop, Path(run.record.study["datasets"][source["dataset"]]["images"]), place)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(crop, images["image"].to_pylist(), images["sha256"].to_pylist(), boxes))
