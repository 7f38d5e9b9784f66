"""Cutting knuckles out of a photograph at full resolution: upright at their boxes, or aligned to their fingers."""

from typing import Literal

import numpy as np
from PIL import Image

from knuckleflow.anatomy import FINGERS, JOINTS, Array
from knuckleflow.boxes import mirror
from knuckleflow.hands.pose import TEMPLATES, fit_pose, points
from knuckleflow.images import Photo

Crop = Literal["upright", "aligned"]
# An aligned crop's extent across and along the finger, in hand lengths, for each of `JOINTS`.
# It keeps within the finger, whose edges look alike on every hand.
SPANS = np.array([[0.42, 0.62], [0.2, 0.42], [0.16, 0.32]])


def _upright(pixels: Array, boxes: Array, size: int) -> tuple[list[Array], Array]:
    boxes = boxes.clip(0, np.tile(pixels.shape[1::-1], 2))
    found, image = np.asarray((boxes[:, 2:] - boxes[:, :2] >= 1).all(axis=1)), Image.fromarray(pixels)
    crops = [image.resize((size, size), Image.Resampling.BILINEAR, box=tuple(box)) for box in boxes[found]]
    return [*map(np.asarray, crops)], found


def finger_axes(places: Array) -> Array:
    """For a hand's knuckles (12,), the way to the fingertip at each, as long as the hand. NaN with fewer than two.

    The length comes from all the bones that were found, so neither one noisy box nor the spread of the fingers changes
    it. The typical hand stands in only where there is no bone to go by.
    """
    joints, typical = (each.reshape(len(FINGERS), len(JOINTS)) for each in (places, fit_pose(places).places()))
    found = np.isfinite(bones := np.diff(joints))
    measured = found if found.any() else ~found
    usual = abs(np.diff(TEMPLATES[0].reshape(joints.shape)))
    length = abs(np.where(found, bones, np.diff(typical))[measured]).sum() / usual[measured].sum()
    fingers, whole = joints[:, 2] - joints[:, 0], typical[:, 2] - typical[:, 0]
    with np.errstate(invalid="ignore"):  # A hand without a pose gives NaN.
        for stand_in in (*(bones / np.diff(typical)).T * whole, whole):
            fingers = np.where(np.isfinite(fingers), fingers, stand_in)
    # The skin over a base knuckle turns with the hand, and not with its finger.
    directions = np.column_stack([np.full(len(FINGERS), fingers.sum()), fingers, fingers])
    return np.asarray(length * np.exp(1j * np.angle(directions)).ravel())


def _aligned(pixels: Array, boxes: Array, size: int) -> tuple[list[Array], Array]:
    import cv2

    places, crops = points(boxes), []
    axes, (height, width) = finger_axes(places), pixels.shape[:2]
    found = (
        (abs(axes) >= 1) & (places.real >= 0) & (places.real <= width) & (places.imag >= 0) & (places.imag <= height)
    )
    for place, axis, span in zip(places[found], axes[found], np.tile(SPANS, (len(FINGERS), 1))[found], strict=True):
        side = size * int(np.ceil(min(abs(axis) * span.max(), max(height, width)) / size))  # so no pixel is skipped
        steps = axis * span * [1j, -1] / side
        matrix = np.append(steps, place - (0.5 + 0.5j) - steps.sum() * (side - 1) / 2)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        crop = cv2.warpAffine(
            pixels, np.stack([matrix.real, matrix.imag]), (side, side), None, flags, cv2.BORDER_REFLECT
        )
        crops.append(cv2.resize(crop, (size, size), interpolation=cv2.INTER_AREA))
    return crops, found


def knuckle_crops(photo: Photo, boxes: Array, size: int, crop: Crop = "upright") -> tuple[Array, Array]:
    """Crops (k, size, size, 3), and the mask of the k of the (12, 4) boxes that gave one. Aligned fingers point up."""
    pixels, (width, _) = photo.read()
    cut = {"upright": _upright, "aligned": _aligned}[crop]
    crops, found = cut(pixels, mirror(boxes, width) if photo.mirrored else boxes, size)
    return np.array(crops, dtype=np.uint8).reshape(-1, size, size, 3), found
