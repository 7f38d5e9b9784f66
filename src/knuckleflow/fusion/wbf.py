"""Weighted box fusion (Solovyev, Wang and Gabruseva, 2021): equation 1 of the knuckle paper, compiled."""

import numpy as np
from numba import njit

from knuckleflow.anatomy import Array

CONFIDENCES = ("avg", "max", "box_and_model_avg", "absent_model_aware_avg")


@njit(cache=True, inline="always")
def _precedes(a: int, b: int, corners: Array, scores: Array, members: Array, weights: Array) -> bool:
    """Falling weighted score. Ties go by the box itself, so that the order of the members doesn't matter."""
    if scores[a] != scores[b]:
        return bool(scores[a] > scores[b])
    for axis in range(4):
        if corners[a, axis] != corners[b, axis]:
            return bool(corners[a, axis] < corners[b, axis])
    return bool(weights[members[a]] > weights[members[b]])


@njit(cache=True, inline="always")
def _iou(boxes: Array, a: int, others: Array, b: int) -> float:
    width = min(boxes[a, 2], others[b, 2]) - max(boxes[a, 0], others[b, 0])
    height = min(boxes[a, 3], others[b, 3]) - max(boxes[a, 1], others[b, 1])
    overlap = max(width, 0.0) * max(height, 0.0)
    first = (boxes[a, 2] - boxes[a, 0]) * (boxes[a, 3] - boxes[a, 1])
    second = (others[b, 2] - others[b, 0]) * (others[b, 3] - others[b, 1])
    return float(overlap / (first + second - overlap))


@njit(cache=True, nogil=True, error_model="numpy")
def weighted_box_fusion(
    groups: Array, corners: Array, scores: Array, members: Array, weights: Array, threshold: float, confidence: int
) -> tuple[Array, Array, Array]:
    """Fuse the boxes within each group, which is one class on one image. Gives groups, corners and scores.

    Every box must have an area, a positive score and a member of positive weight. `confidence` indexes `CONFIDENCES`.
    """
    scores = scores * weights[members]
    sizes = np.bincount(groups)
    ends = np.cumsum(sizes)
    # A counting sort by group, with an insertion sort inside each: groups are many and small.
    order, filled = np.empty_like(groups), ends - sizes
    for box, group in enumerate(groups):
        place = filled[group]
        filled[group] += 1
        while place > ends[group] - sizes[group] and _precedes(
            box, order[place - 1], corners, scores, members, weights
        ):
            order[place] = order[place - 1]
            place -= 1
        order[place] = box

    fused_groups, fused, fused_scores = np.empty_like(groups), np.empty_like(corners), np.empty_like(scores)
    mass = np.empty(sizes.max())  # per cluster of the current group: the sum of its weighted scores
    votes = np.empty((sizes.max(), len(weights)), np.int64)  # and its boxes from each member
    total, heaviest, count = weights.sum(), weights.max(), 0
    for group in range(len(sizes)):
        first = count
        for place in range(ends[group] - sizes[group], ends[group]):
            box = order[place]
            cluster, best = count, threshold
            for other in range(first, count):
                overlap = _iou(fused, other, corners, box)
                if overlap > best:
                    cluster, best = other, overlap
            if cluster == count:
                count += 1
                fused_groups[cluster], fused_scores[cluster], mass[cluster - first] = group, scores[box], 0.0
                for axis in range(4):
                    fused[cluster, axis] = 0.0
                for member in range(len(weights)):
                    votes[cluster - first, member] = 0
            mass[cluster - first] += scores[box]
            votes[cluster - first, members[box]] += 1
            share = scores[box] / mass[cluster - first]
            for axis in range(4):
                fused[cluster, axis] += (corners[box, axis] - fused[cluster, axis]) * share

        for cluster in range(count - first):
            boxes, box_weight, present = 0, 0.0, 0.0
            for member in range(len(weights)):
                boxes += votes[cluster, member]
                box_weight += votes[cluster, member] * weights[member]
                present += weights[member] if votes[cluster, member] else 0.0
            if confidence == 0:
                score = mass[cluster] / boxes * min(boxes, len(weights)) / total
            elif confidence == 1:
                score = fused_scores[first + cluster] / heaviest
            elif confidence == 2:
                score = mass[cluster] / box_weight * present / total
            else:
                score = mass[cluster] / (box_weight + total - present)
            fused_scores[first + cluster] = min(score, 1.0)
    return fused_groups[:count], fused[:count], fused_scores[:count]
