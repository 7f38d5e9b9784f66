"""Pictures with no hand in them: backgrounds, and things of skin that must not be taken for one."""

from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np
from PIL import Image

from knuckleflow.anatomy import Array
from knuckleflow.detectors.inputs import warp

# Photographs that come with scikit-image and show no hand. Without real ones, whatever looks real is taken for a hand.
_SAMPLES = ("astronaut", "chelsea", "coffee", "rocket", "brick", "grass", "gravel", "page", "immunohistochemistry")


@cache
def _samples() -> list[Array]:
    """People are what most often stands beside a hand, so the two portraits come up more often."""
    from matplotlib.cbook import get_sample_data
    from skimage import data

    photos = [np.asarray(Image.fromarray(getattr(data, name)()).convert("RGB")) for name in _SAMPLES]
    portrait = np.asarray(Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)).convert("RGB"))
    return [*photos, *[photos[0][:260, 90:350], portrait[60:440, 70:450]] * 4, photos[0], *[portrait] * 2]


def photograph(size: int, rng: np.random.Generator) -> Array:
    """A turned and stretched part of a sample photograph."""
    pixels = _samples()[rng.integers(len(_samples()))]
    extent, share = np.array(pixels.shape[1::-1]), rng.uniform(0.25, 1)
    matrix: Array = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), size / share / extent.min())
    matrix[:, :2] *= np.exp(rng.normal(0, 0.12, 2)) * [rng.choice([-1, 1]), 1]
    matrix[:, 2] = size / 2 - matrix[:, :2] @ (extent * rng.uniform(share / 2.5, 1 - share / 2.5, 2))
    return warp(pixels, matrix, (size, size), border=None)


def _colour(rng: np.random.Generator) -> list[float]:
    return list((rng.uniform(0, 255) + rng.normal(0, rng.choice([8, 60]), 3)).clip(0, 255))


def _field(size: int, rng: np.random.Generator, cells: int, channels: int = 1) -> Array:
    """Smooth noise (size, size, channels) about 0."""
    shape = rng.integers(2, cells + 1, 2)
    noise = rng.normal(size=(*shape, channels)).astype(np.float32)
    return cv2.resize(noise, (size, size), interpolation=cv2.INTER_CUBIC).reshape(size, size, channels)


def _leaves(picture: Array, rng: np.random.Generator) -> None:
    """Ovals of a few colours and of every size, one over another, have the edges and scales of a natural scene."""
    size, count = len(picture), rng.integers(30, 150)
    colours = np.array([_colour(rng) for _ in range(4)])[rng.integers(4, size=count)] * rng.uniform(
        0.6, 1.3, (count, 1)
    )
    radii = np.sort(size / rng.uniform(2.5, 40, count))[::-1, None] * np.exp(rng.normal(0, 0.6, (count, 2)))
    ovals = np.column_stack([rng.uniform(0, size, (count, 2)), radii, rng.uniform(0, 180, count)]).astype(int)
    for (x, y, across, down, angle), colour in zip(ovals.tolist(), colours.tolist(), strict=True):
        cv2.ellipse(picture, (x, y), (across, down), angle, 0, 360, colour, -1)
    cv2.GaussianBlur(picture, (0, 0), rng.uniform(0.4, 1.5), picture)


def background(size: int, rng: np.random.Generator) -> Array:
    """A plain plate, a texture, clutter, or a photograph."""
    if (kind := rng.integers(7)) >= 5:
        return photograph(size, rng)
    picture = np.full((size, size, 3), rng.uniform(225, 275) if kind == 0 else _colour(rng), np.float32)
    if kind >= 3:
        _leaves(picture, rng)
    for _ in range(rng.integers(20) if kind in (2, 3) else 0):
        start, end = rng.integers(-size // 4, size * 5 // 4, (2, 2)).tolist()
        thickness = int(rng.choice([1, 2, size // 16, size // 5]))
        (cv2.rectangle if rng.random() < 0.3 else cv2.line)(picture, start, end, _colour(rng), thickness)
    picture += _field(size, rng, 4, 3) * rng.uniform(0, 5 if kind == 0 else 20)
    picture += _field(size, rng, size // 2) * rng.uniform(0, 3 if kind == 0 else 25)
    return picture.clip(0, 255).astype(np.uint8)


def _oval(
    picture: Array,
    centre: Array,
    axes: Array,
    angle: float,
    value: float,
    arc: Sequence[float] = (0, 360),
    thickness: int = -1,
) -> None:
    cv2.ellipse(
        picture, centre.astype(int).tolist(), axes.astype(int).tolist(), angle, arc[0], arc[1], [value] * 3, thickness
    )


def decoy(scene: Array, skin: Array, rng: np.random.Generator) -> Array:
    """Add shaded ovals of a patch of real skin to a scene, with the dark spots, folds and hair of a face or a limb."""
    size = len(scene)
    picture = scene.astype(np.float32)
    texture = cv2.resize(skin, (size, size)).astype(np.float32)
    for _ in range(rng.integers(1, 3)):
        centre, axes, angle = rng.uniform(0.25, 0.75, 2) * size, rng.uniform(0.12, 0.5, 2) * size, rng.uniform(0, 180)
        shape, marks = np.zeros((size, size), np.float32), np.ones((size, size), np.float32)
        if rng.random() < 0.5:
            _oval(picture, centre + rng.normal(0, 0.06 * size, 2), 1.1 * axes, angle, rng.uniform(0, 200))
        _oval(shape, centre, axes, angle, 1)
        for _ in range(rng.integers(16)):
            place, extent = centre + rng.normal(0, 0.4, 2) * axes, rng.uniform(0.03, [0.45, 0.2]) * axes
            arc = sorted(rng.uniform(-90, 450, 2))
            tilt, thickness = angle + rng.choice([0, 90]) + rng.normal(0, 20), int(rng.choice([-1, 1, 2]))
            _oval(marks, place, extent, tilt, rng.uniform(0.15, 1.3), arc, thickness)
        light = (0.5 + 0.55 * cv2.blur(shape, (size // 8,) * 2)) * cv2.GaussianBlur(marks, (0, 0), rng.uniform(0.4, 2))
        opacity = cv2.blur(shape, (3, 3))[..., None]
        picture += opacity * (texture * light[..., None] * (1 + 0.12 * _field(size, rng, 10)) - picture)
    return picture.clip(0, 255).astype(np.uint8)
