"""Cutting knuckles out of a photograph."""

import numpy as np
from PIL import Image

from knuckleflow.anatomy import Array
from knuckleflow.boxes import mirror
from knuckleflow.images import Photo


def knuckle_crops(photo: Photo, boxes: Array, size: int) -> tuple[Array, Array]:
    """Upright (k, size, size, 3) crops at full resolution, and the mask of the k of the (12, 4) boxes that gave one."""
    pixels, (width, height) = photo.read()
    boxes = (mirror(boxes, width) if photo.mirrored else boxes).clip(0, [width, height, width, height])
    found = np.asarray((boxes[:, 2:] - boxes[:, :2] >= 1).all(axis=1))
    image = Image.fromarray(pixels)
    crops = [image.resize((size, size), Image.Resampling.BILINEAR, box=tuple(box)) for box in boxes[found]]
    return np.array(crops, dtype=np.uint8).reshape(-1, size, size, 3), found
