"""Cutting knuckles out of a photograph at full resolution: upright at their boxes, or aligned to their fingers."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
from PIL import Image

from knuckleflow.anatomy import FINGERS, JOINTS, Array
from knuckleflow.boxes import mirror
from knuckleflow.hands.pose import TEMPLATES, fit_pose, points
from knuckleflow.images import Photo

if TYPE_CHECKING:
    from torch import Tensor

Crop = Literal["upright", "aligned"]
# An aligned crop's extent across and along the finger, in hand lengths, for each of `JOINTS`.
# It keeps within the finger, whose edges look alike on every hand.
SPANS = np.array([[0.42, 0.62], [0.2, 0.42], [0.16, 0.32]])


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


def _frames(boxes: Array, extent: tuple[int, int], crop: Crop, mirrored: bool) -> tuple[Array, Array, Array]:
    """The mask of the k boxes that give a crop, their centres (k,), and the crops' two edges (k, 2) as points."""
    boxes = mirror(boxes, extent[0]) if mirrored else boxes
    if crop == "upright":
        boxes = boxes.clip(0, np.tile(extent, 2))
        places, edges = points(boxes), (boxes[:, 2:] - boxes[:, :2]) * [1, 1j]
        found = (abs(edges) >= 1).all(axis=1)
    else:
        axes = finger_axes(places := points(boxes))
        edges = axes[:, None] * np.tile(SPANS, (len(FINGERS), 1)) * [1j, -1]
        inside = (places.real >= 0) & (places.real <= extent[0]) & (places.imag >= 0) & (places.imag <= extent[1])
        found = (abs(axes) >= 1) & inside
    return found, places[found], edges[found]


def _side(edges: Array, extent: tuple[int, int], size: int) -> int:
    """The multiple of `size` at which crops are sampled, so that no pixel is skipped."""
    return size * int(np.ceil(min(abs(edges).max(initial=1), max(extent)) / size))


def _ways_back(places: Array, edges: Array, side: int) -> Array:
    """The matrices (..., 2, 3) from the pixel centres of squares to the photograph's."""
    steps = edges / side
    start = places - (0.5 + 0.5j) - steps.sum(axis=-1) * (side - 1) / 2
    matrices = np.concatenate([steps, np.asarray(start)[..., None]], axis=-1)
    return np.stack([matrices.real, matrices.imag], axis=-2)


def _upright(pixels: Array, places: Array, edges: Array, size: int) -> Iterator[Array]:
    image, ends = Image.fromarray(pixels), places[:, None] + edges.sum(axis=1, keepdims=True) * [-0.5, 0.5]
    for box in ends.view(float).clip(0, image.size * 2):
        yield np.asarray(image.resize((size, size), Image.Resampling.BILINEAR, box=tuple(box)))


def _aligned(pixels: Array, places: Array, edges: Array, size: int) -> Iterator[Array]:
    import cv2

    for place, own in zip(places, edges, strict=True):
        side, flags = _side(own, (pixels.shape[1], pixels.shape[0]), size), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        crop = cv2.warpAffine(pixels, _ways_back(place, own, side), (side, side), None, flags, cv2.BORDER_REFLECT)
        yield cv2.resize(crop, (size, size), interpolation=cv2.INTER_AREA)


def knuckle_crops(photo: Photo, boxes: Array, size: int, crop: Crop = "upright") -> tuple[Array, Array]:
    """Crops (k, size, size, 3), and the mask of the k of the (12, 4) boxes that gave one. Aligned fingers point up."""
    pixels, extent = photo.read()
    found, places, edges = _frames(boxes, extent, crop, photo.mirrored)
    crops = {"upright": _upright, "aligned": _aligned}[crop](pixels, places, edges, size)
    return np.array(list(crops), dtype=np.uint8).reshape(-1, size, size, 3), found


def device_crops(photos: Sequence[Photo], hands: Array, size: int, crop: Crop) -> "dict[int, tuple[Tensor, Array]]":
    """The `knuckle_crops` of the photos that the device decodes, by their positions. They stay on it."""
    from torch.nn.functional import avg_pool2d

    from knuckleflow import device_images

    def cut(numbers: list[int], batch: "Tensor") -> "Iterator[tuple[Tensor, Array]]":
        extent = batch.shape[3], batch.shape[2]
        for number, pixels in zip(numbers, batch.split(1), strict=True):
            found, places, edges = _frames(hands[number], extent, crop, photos[number].mirrored)
            if not found.any():
                yield device_images.pictures(batch.new_empty(0, 3, size, size)), found
                continue
            side = _side(edges, extent, size)
            squares = device_images.sample(pixels, _ways_back(places, edges, side)[None], side, "reflection")
            squares = device_images.shrink(squares, size) if crop == "upright" else avg_pool2d(squares, side // size)
            yield device_images.pictures(squares), found

    return device_images.decoded(photos, cut)
