"""A finished comparison's genuine and impostor scores, as text."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from knuckleflow.anatomy import KNUCKLES, Array
from knuckleflow.errors import InputError, unknown
from knuckleflow.matching.casework import Examiner
from knuckleflow.matching.evaluation import impostor_distances
from knuckleflow.matching.records import roster_of
from knuckleflow.metrics import ratios
from knuckleflow.store.atomic import replacing

_COMPARISONS = [*map("-".join, KNUCKLES), "fused"]
_RATIO = "ratio"
_SCHEMA = pa.schema([("score", pa.float32())])


def write_scores(examiner: Examiner, folder: str | Path, what: str = "fused") -> dict[Path, int]:
    """Write `genuine.txt` and `impostor.txt`, a number a line, higher for more alike. Gives each file's count.

    `what` is `fused`, a knuckle such as `index-pip`, or `ratio` for the log10 of the likelihood ratio.
    """
    if what not in (*_COMPARISONS, _RATIO):
        raise InputError(unknown("kind of score", what, [*_COMPARISONS, _RATIO]))
    found, roster = examiner.survey, roster_of(examiner.images)
    if what == _RATIO and not found.weigher.fitted:
        raise InputError(f"{examiner.record.dataset} has too few people to calibrate ratios on")
    if (folder := Path(folder).expanduser()).is_file():
        raise InputError(f"{folder} is a file; give a folder")
    comparison = _COMPARISONS.index("fused" if what == _RATIO else what)
    known = np.isfinite(found.genuine[comparison])
    kinds: dict[Path, Iterable[tuple[Array, Array]]] = {
        folder / "genuine.txt": [(found.genuine[comparison, known], found.models(roster)[known])],
        folder / "impostor.txt": impostor_distances(
            examiner.record.templates(examiner.store, examiner.images), roster, found, comparison, what == _RATIO
        ),
    }
    counts = dict.fromkeys(kinds, 0)
    for path, batches in kinds.items():
        options = csv.WriteOptions(include_header=False)
        with replacing(path) as temporary, csv.CSVWriter(temporary, _SCHEMA, write_options=options) as writer:
            for distances, models in batches:
                scores = -distances
                if what == _RATIO:
                    scores = ratios.LOG_RATIOS[ratios.steps(found.weigher.log_ratios(scores, models))]
                writer.write_table(pa.table([scores.astype(np.float32)], schema=_SCHEMA))
                counts[path] += len(scores)
    return counts
