"""Running a detector over photographs."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np
import torch
from torchvision.ops import batched_nms

from knuckleflow import hardware
from knuckleflow.anatomy import Array
from knuckleflow.boxes import mirror
from knuckleflow.detectors.base import Detections, Detector
from knuckleflow.detectors.inputs import letterbox, move_boxes, place
from knuckleflow.images import Photo

CANDIDATES_PER_KNUCKLE = 3
MIN_SCORE = 0.001
_SUPPRESSION_IOU = 0.5
_BATCH = 8


def _load(size: int, photos: Sequence[Photo]) -> tuple[Array, list[tuple[Array, tuple[int, int]]]]:
    """The batch, and for each photo the matrix from input to full-size pixels, with that full size."""
    squares, ways_back = [], []
    for photo in photos:
        pixels, full = photo.read(size)
        matrix = letterbox(pixels, size)
        squares.append(place(pixels, size, matrix))
        enlarge = np.divide(full, pixels.shape[1::-1])[:, None]
        ways_back.append((np.linalg.inv(np.vstack([matrix, [0, 0, 1]]))[:2] * enlarge, full))
    return np.stack(squares), ways_back


def _best_few(found: Detections) -> tuple[Array, Array, Array]:
    """Suppress overlaps within each class, and keep its best candidates."""
    boxes, knuckles, scores = found.boxes.float().cpu(), found.knuckles.cpu(), found.scores.float().cpu()
    if not (boxes.isfinite().all() and scores.isfinite().all()):
        raise ArithmeticError("the detector gave boxes or scores that are not numbers")
    kept = (scores >= MIN_SCORE).nonzero()[:, 0]
    kept = kept[batched_nms(boxes[kept], scores[kept], knuckles[kept], _SUPPRESSION_IOU)]  # by falling score
    rank = (knuckles[kept, None] == knuckles[kept]).tril().sum(dim=1)
    kept = kept[rank <= CANDIDATES_PER_KNUCKLE]
    return knuckles[kept].numpy(), boxes[kept].numpy(), scores[kept].numpy()


def predict(
    model: Detector, photos: Sequence[Photo], precision: hardware.Precision | None = None
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield each photo's candidates as classes, corners on the full-size unmirrored image, and scores."""
    precision = precision or hardware.fastest_precision()
    model.to(hardware.device(), memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
    groups = [photos[start : start + _BATCH] for start in range(0, len(photos), _BATCH)]
    batches, feed = hardware.prefetch(partial(_load, model.settings.size), groups), hardware.Batches()
    for group, (pixels, ways_back) in zip(groups, batches, strict=True):
        detections = chain.from_iterable(feed.run(model.detect, pixels, precision))
        for photo, found, (matrix, full) in zip(group, detections, ways_back, strict=True):
            knuckles, boxes, scores = _best_few(found)
            boxes = move_boxes(boxes, matrix).clip(0, np.tile(full, 2))
            inside = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
            boxes = mirror(boxes, full[0]) if photo.mirrored else boxes
            yield knuckles[inside], boxes[inside], scores[inside]
