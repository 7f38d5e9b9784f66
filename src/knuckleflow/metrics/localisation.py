"""The knuckle paper's box-form and point-form metrics."""

from typing import Any

import numpy as np

from knuckleflow.anatomy import KNUCKLES, PAPER_WORDS, Array, centres
from knuckleflow.boxes import iou

# The least IoU at which a knuckle of each class is suitable for identification.
SUITABLE_IOU = np.array([0.5 if joint == "pip" else 0.3 for _, joint in KNUCKLES])
_SCALES = {"fbb": 1.0, "hbb": 0.5, "qbb": 0.25}


def localisation_metrics(truth: Array, found: Array, *, points: bool = False) -> list[dict[str, Any]]:
    """One row per joint for hands (n, 12, 4), where NaN is an unlabelled or a missed knuckle.

    A missed knuckle fails every test and stays in the denominator. `points` have no area, so no IoU figures.
    """
    overlap = iou(truth, found)
    distance, half = np.abs(centres(found) - centres(truth)), (truth[..., 2:] - truth[..., :2]) / 2
    outcomes = {"suitable": overlap >= SUITABLE_IOU, "mean_iou": overlap} if not points else {}
    outcomes |= {name: (distance <= half * scale).all(axis=-1) for name, scale in _SCALES.items()}
    rows = []
    for joint in PAPER_WORDS:
        scored = np.isfinite(truth[..., 0]) & np.array([name == joint for _, name in KNUCKLES])
        means = {name: float(values[scored].mean()) for name, values in outcomes.items() if scored.any()}
        rows.append(
            {"joint": joint, "n": int(scored.sum())} | dict.fromkeys(("suitable", "mean_iou", *_SCALES)) | means
        )
    return rows
