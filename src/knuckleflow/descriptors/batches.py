"""Describing many photographs: whole, or the knuckles that were found in them."""

from collections.abc import Iterator, Sequence

import numpy as np

from knuckleflow import hardware
from knuckleflow.anatomy import Array
from knuckleflow.descriptors.base import Describer, ImageError
from knuckleflow.descriptors.crops import Crop, knuckle_crops
from knuckleflow.errors import InputError
from knuckleflow.images import Photo, View

_HANDS_PER_BATCH, _IMAGES_PER_BATCH = 4, 16


def describe_hands(
    describe: Describer, size: int, crop: Crop, photos: Sequence[Photo], hands: Array
) -> Iterator[dict[int, Array]]:
    """Yield each photo's features by knuckle class, for its boxes in `hands` (n, 12, 4). A missed knuckle has none."""

    def cut(start: int) -> list[tuple[Array, Array]]:
        group = slice(start, start + _HANDS_PER_BATCH)
        return [
            knuckle_crops(photo, boxes, size, crop) for photo, boxes in zip(photos[group], hands[group], strict=True)
        ]

    for group in hardware.prefetch(cut, range(0, len(photos), _HANDS_PER_BATCH)):
        crops = [crop for crops, _ in group for crop in crops]
        features = iter(describe(crops) if crops else ())
        for _, found in group:
            yield {int(knuckle): next(features) for knuckle in np.flatnonzero(found)}


def describe_images(describe: Describer, view: View, photos: Sequence[Photo]) -> Iterator[Array]:
    """Yield each photo's features."""

    def read(start: int) -> list[Array]:
        return [photo.view(view) for photo in photos[start : start + _IMAGES_PER_BATCH]]

    starts = range(0, len(photos), _IMAGES_PER_BATCH)
    for start, images in zip(starts, hardware.prefetch(read, starts), strict=True):
        try:
            yield from describe(images)
        except ImageError as error:
            raise InputError(f"{photos[start + error.position].path}: {error}") from error
