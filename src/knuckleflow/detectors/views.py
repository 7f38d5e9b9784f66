"""The squares that a detector is shown of photographs: cut by OpenCV, or in batches on the device."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from knuckleflow import device_images, hardware
from knuckleflow.anatomy import Array
from knuckleflow.detectors.inputs import CROP_SPAN, PADDING, letterbox, sampling, upright_crop, warp
from knuckleflow.errors import InputError
from knuckleflow.hands.pose import Pose
from knuckleflow.images import Photo
from knuckleflow.study.settings import DetectorSettings

Unreadable = Callable[[Photo, str], None]


@dataclass
class Picture:
    """A photo at no more pixels than it is looked at with."""

    photo: Photo
    pixels: Array | Tensor
    full: tuple[int, int]

    @property
    def enlargement(self) -> tuple[float, float, float]:
        """What a matrix from full-size pixels is multiplied by, to be one from these."""
        return self.full[0] / self.pixels.shape[1], self.full[1] / self.pixels.shape[0], 1

    def whole(self, size: int) -> Array:
        """The matrix from full-size pixels to the square."""
        return np.asarray(letterbox(self.pixels.shape, size) / self.enlargement)

    def hand(self, pose: Pose, size: int) -> Array:
        """The same for a crop. A hand that is small in the photo is read again, with more pixels."""
        wanted = max(self.full) * min(1, size / CROP_SPAN / float(abs(pose.turn)))
        if wanted > 1.5 * max(self.pixels.shape[:2]):
            self.pixels, _ = self.photo.read(int(wanted), exact=False)
        return upright_crop(pose, size)


def read_pictures(
    photos: Sequence[Photo], settings: DetectorSettings, on_unreadable: Unreadable | None
) -> list[Picture | None]:
    """None for a photo that was given to `on_unreadable`."""
    longest = round(settings.size * (2.5 if settings.second_pass else 1))

    def shrink(numbers: list[int], batch: Tensor) -> list[Picture]:
        small, full = device_images.pictures(device_images.shrink(batch, longest)), (batch.shape[3], batch.shape[2])
        return [Picture(photos[number], pixels, full) for number, pixels in zip(numbers, small, strict=True)]

    def read(photo: Photo) -> Picture | None:
        try:
            # A JPEG that is decoded near the input's own size is a little blurred, and that moves boxes.
            return Picture(photo, *photo.read(longest, **{"exact": False} if settings.second_pass else {"margin": 2}))
        except (InputError, OSError) as error:
            if not on_unreadable:
                raise
            on_unreadable(photo, str(error))
            return None

    on_device = device_images.decoded(photos, shrink)
    return [on_device.get(number) or read(photo) for number, photo in enumerate(photos)]


def squares(views: Sequence[tuple[Picture, Array]], size: int) -> Tensor:
    """The uint8 (n, size, size, 3) on the device, each by a matrix from its picture's full-size pixels."""
    cut: dict[int, Array | Tensor] = {}
    alike: dict[tuple[torch.Size, int], list[tuple[int, Tensor, Array]]] = defaultdict(list)
    for number, (picture, matrix) in enumerate(views):
        if isinstance(pixels := picture.pixels, Tensor):
            halvings, shifted = sampling(pixels.shape, matrix * picture.enlargement)
            alike[pixels.shape, halvings].append((number, pixels, cv2.invertAffineTransform(shifted)))
        else:
            cut[number] = warp(pixels, matrix * picture.enlargement, (size, size))
    for (_, halvings), group in alike.items():
        numbers, sources, ways_back = zip(*group, strict=True)
        batch = torch.stack(sources).permute(0, 3, 1, 2).float()
        for _ in range(halvings):
            batch = device_images.halve(batch)
        batch = device_images.sample(batch, np.array(ways_back)[:, None], size, PADDING[0])
        cut.update(zip(numbers, device_images.pictures(batch), strict=True))
    return hardware.stack([cut[number] for number in range(len(views))])
