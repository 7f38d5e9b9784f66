"""Fitting the members' weights and the IoU threshold of a fusion."""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
import pyarrow as pa

from knuckleflow.anatomy import Array
from knuckleflow.boxes import answers, iou
from knuckleflow.fusion.tables import fuse
from knuckleflow.hands.decoding import decode
from knuckleflow.study.settings import Decoding, FusionSettings

_WEIGHTS, _IOUS = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0), (0.2, 0.3, 0.4, 0.55, 0.7)
_GAIN = 0.001  # of mean IoU. A smaller one is more likely the validation images' luck.


def tune(
    members: Mapping[str, pa.Table], images: Sequence[str], truth: Array, start: FusionSettings, decoding: Decoding
) -> tuple[FusionSettings, float, float]:
    """Change one setting at a time while the mean IoU with (n, 12, 4) labels rises. Gives that IoU before and after."""

    def settings(values: tuple[float, ...]) -> FusionSettings:
        return start.model_copy(update={"iou": values[0], "weights": dict(zip(members, values[1:], strict=True))})

    @cache
    def quality(values: tuple[float, ...]) -> float:
        if not any(values[1:]):
            return -np.inf
        found = answers(decode(fuse(members, settings(values)), decoding), images)
        return float(iou(truth, found)[np.isfinite(truth[..., 0])].mean())

    best = first = (start.iou, *(start.weights.get(name, 1.0) for name in members))
    while True:
        steps = [
            (*best[:place], value, *best[place + 1 :])
            for place in range(len(best))
            for value in (_WEIGHTS if place else _IOUS)
        ]
        if quality(step := max(steps, key=quality)) < quality(best) + _GAIN:
            return settings(best), quality(first), quality(best)
        best = step
