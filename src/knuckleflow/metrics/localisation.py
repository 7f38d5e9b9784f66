"""The knuckle paper's box-form and point-form metrics."""

import numpy as np
import pyarrow as pa

from knuckleflow.anatomy import KNUCKLES, PAPER_WORDS, Array, centres
from knuckleflow.boxes import iou

# The least IoU at which a knuckle of each class is suitable for identification.
SUITABLE_IOU = np.array([0.5 if joint == "pip" else 0.3 for _, joint in KNUCKLES])
_SCALES = {"fbb": 1.0, "hbb": 0.5, "qbb": 0.25}
METRICS = ("suitable", "mean_iou", *_SCALES)
OVERALL = "all"  # the part that has every joint


def image_totals(truth: Array, found: Array, *, points: bool = False) -> dict[str, Array]:
    """For hands (n, 12, 4), each image's count of labelled knuckles (`pip_n`) and its sum of each metric (`pip_fbb`).

    NaN is an unlabelled or a missed knuckle. A missed one fails every test and stays in the count.
    `points` have no area, so no IoU figures.
    """
    overlap = iou(truth, found)
    distance, half = np.abs(centres(found) - centres(truth)), (truth[..., 2:] - truth[..., :2]) / 2
    outcomes = {"n": True} | ({} if points else {"suitable": overlap >= SUITABLE_IOU, "mean_iou": overlap})
    outcomes |= {name: (distance <= half * scale).all(axis=-1) for name, scale in _SCALES.items()}
    totals: dict[str, Array] = {}
    for joint in PAPER_WORDS:
        scored = np.isfinite(truth[..., 0]) & np.array([name == joint for _, name in KNUCKLES])
        totals |= {f"{joint}_{name}": np.where(scored, values, 0).sum(axis=1) for name, values in outcomes.items()}
    return totals


def pooled(totals: pa.Table) -> pa.Table:
    """Add the part `OVERALL` to a table of `image_totals`."""
    for name in ("n", *METRICS):
        if f"pip_{name}" in totals.column_names:
            sums = np.sum([np.asarray(totals[f"{joint}_{name}"]) for joint in PAPER_WORDS], axis=0)
            totals = totals.append_column(f"{OVERALL}_{name}", pa.array(sums))
    return totals
