"""Fusing prediction files: the `knuckleflow fuse` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from pydantic import ValidationError

from knuckleflow.boxes import best_per_knuckle
from knuckleflow.datasets.predictions import read_predictions
from knuckleflow.errors import InputError, explain
from knuckleflow.fusion.tables import fuse
from knuckleflow.store.atomic import replacing
from knuckleflow.study.settings import FusionSettings


def fuse_files(
    files: Sequence[Path],
    output: Path,
    *,
    weights: Sequence[float] = (),
    labels: Path | None = None,
    best: bool = False,
    **settings: Any,
) -> int:
    """Fuse Parquet or COCO predictions into a Parquet file, and give the number of boxes written.

    `weights` has one number per file, `labels` explains bare COCO results, and `best` keeps one box per knuckle.
    The other settings are those of `FusionSettings`.
    """
    if len(files) < 2 or len({path.resolve() for path in files}) < len(files):
        raise InputError("fusion needs two or more files, each given once")
    if output.resolve() in {path.resolve() for path in files}:
        raise InputError(f"{output} is one of the inputs, and would be overwritten")
    if output.is_dir() or output.suffix.lower() in (".json", ".csv"):
        raise InputError(f"the output is a Parquet file, which {output} can't be")
    if weights and len(weights) != len(files):
        raise InputError(f"{len(weights)} weights for {len(files)} files; give one for each")
    try:
        checked = FusionSettings(weights=dict(zip(map(str, files), weights, strict=False)), **settings)
    except ValidationError as error:
        raise InputError(explain(error)) from error
    members = {str(path): read_predictions(path, labels) for path in files}
    images = {name: set(table["image"].unique().to_pylist()) for name, table in members.items() if len(table)}
    for name, own in images.items():
        others = set().union(*(names for other, names in images.items() if other != name))
        if others and own.isdisjoint(others):
            raise InputError(
                f"{name} shares no image name with the other files: it has {min(own)}, they have {min(others)}"
            )
    fused = fuse(members, checked)
    fused = best_per_knuckle(fused) if best else fused
    try:
        with replacing(output) as temporary:
            pq.write_table(fused, temporary)
    except OSError as error:
        raise InputError(f"can't write {output}: {error}") from error
    return len(fused)
