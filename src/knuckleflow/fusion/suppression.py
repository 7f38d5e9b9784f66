"""NMS, soft-NMS and non-maximum weighted, from ensemble-boxes."""

import numpy as np
from ensemble_boxes import nms, non_maximum_weighted, soft_nms

from knuckleflow.anatomy import KNUCKLES, Array

_METHODS = {"nms": nms, "soft-nms": soft_nms, "nmw": non_maximum_weighted}


def suppress(
    groups: Array, corners: Array, scores: Array, members: Array, weights: Array, threshold: float, method: str
) -> tuple[Array, Array, Array]:
    """Apply a method image by image. Takes and gives what `weighted_box_fusion` does."""
    # Weighing here lets the library see one model, so a member that found nothing is harmless. The best member's
    # scores are kept as they are, and the sort makes ties independent of the members' order.
    scores = scores * weights[members] / weights.max()
    order = np.lexsort((*corners.T, -scores, groups))
    results = []
    for rows in np.split(order, np.flatnonzero(np.diff(groups[order] // len(KNUCKLES))) + 1):
        low, span = corners[rows].min(), np.ptp(corners[rows])  # The library wants coordinates from 0 to 1.
        first = groups[rows[0]]
        boxes, kept, labels = _METHODS[method](
            [(corners[rows] - low) / span], [scores[rows]], [groups[rows] - first], iou_thr=threshold
        )
        results.append((labels.astype(np.int64) + first, boxes.astype(float) * span + low, kept.astype(float)))
    fused_groups, fused, fused_scores = (np.concatenate(column) for column in zip(*results, strict=True))
    return fused_groups, fused, fused_scores
