"""Describing the knuckles of many hands."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from knuckleflow import hardware
from knuckleflow.anatomy import Array
from knuckleflow.descriptors.crops import knuckle_crops
from knuckleflow.images import Photo

_HANDS_PER_BATCH = 4


def describe_hands(
    descriptor: Callable[[Array], Array], size: int, photos: Sequence[Photo], hands: Array
) -> Iterator[dict[int, Array]]:
    """Yield each photo's features by knuckle class, for its boxes in `hands` (n, 12, 4). A missed knuckle has none."""

    def cut(start: int) -> list[tuple[Array, Array]]:
        group = slice(start, start + _HANDS_PER_BATCH)
        return [knuckle_crops(photo, boxes, size) for photo, boxes in zip(photos[group], hands[group], strict=True)]

    for group in hardware.prefetch(cut, range(0, len(photos), _HANDS_PER_BATCH)):
        crops = np.concatenate([crops for crops, _ in group])
        features = iter(descriptor(crops) if len(crops) else ())
        for _, found in group:
            yield {int(knuckle): next(features) for knuckle in np.flatnonzero(found)}
