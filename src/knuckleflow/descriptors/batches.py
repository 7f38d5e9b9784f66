"""Describing many photographs: whole, or the knuckles that were found in them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from knuckleflow import hardware
from knuckleflow.anatomy import KNUCKLES, Array
from knuckleflow.descriptors.base import Describer, Descriptor, ImageError
from knuckleflow.descriptors.crops import device_crops, knuckle_crops
from knuckleflow.errors import InputError
from knuckleflow.images import Photo, View

_IMAGES_PER_BATCH = 16


def describe_hands(
    describe: Describer, descriptor: Descriptor, photos: Sequence[Photo], hands: Array
) -> Iterator[dict[int, Array]]:
    """Yield each photo's features by knuckle class, for its boxes in `hands` (n, 12, 4). A missed knuckle has none."""
    size, crop, count = descriptor.size, descriptor.crop, max(2, hardware.batch_size(descriptor.size) // len(KNUCKLES))

    def cut(start: int) -> list[tuple[Any, Array]]:
        own, boxes = photos[start : start + count], hands[start : start + count]
        on_device = device_crops(own, boxes, size, crop) if descriptor.takes_tensors else {}
        return [
            on_device.get(place) or knuckle_crops(own[place], boxes[place], size, crop) for place in range(len(own))
        ]

    for group in hardware.prefetch(cut, range(0, len(photos), count)):
        crops = [each for crops, _ in group for each in crops]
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
