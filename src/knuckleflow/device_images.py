"""Decoding, shrinking and cutting JPEGs in batches on the device, where nvJPEG decodes them.

Its pictures are uint8 tensors (height, width, 3). Whatever it can't decode is left to `Photo.read`.
"""

import io
import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TypeVar

import numpy as np
import torch
from PIL import ExifTags, Image
from torch import Tensor
from torch.nn.functional import affine_grid, conv2d, grid_sample, interpolate, pad

from knuckleflow import hardware
from knuckleflow.anatomy import Array
from knuckleflow.images import Photo, shrunk

logger = logging.getLogger(__name__)
R = TypeVar("R")
_MOST_PIXELS = 2**26  # at full size at once: about 1 GB with their floats
_END = b"\xff\xd9"
# By EXIF orientation: whether rows and columns swap, and which axes of a batch are then reversed.
_UPRIGHT = {2: (0, [3]), 3: (0, [2, 3]), 4: (0, [2]), 5: (1, []), 6: (1, [3]), 7: (1, [2, 3]), 8: (1, [2])}
_one_batch = threading.Lock()


def _decode(files: Sequence[bytes], orientation: int, mirrored: bool) -> Tensor:
    from torchcodec.decoders import decode_jpeg

    batch = torch.stack(list(decode_jpeg(list(files), device=hardware.device())))
    swapped, reversed_axes = _UPRIGHT.get(orientation, (0, []))
    batch, axes = batch.transpose(2, 3) if swapped else batch, set(reversed_axes) ^ ({3} if mirrored else set())
    return batch.flip(list(axes)) if axes else batch


def decoded(photos: Sequence[Photo], use: Callable[[list[int], Tensor], Iterable[R]]) -> dict[int, R]:
    """What `use` gives for each photo that the device decodes, by its position.

    `use` takes positions and their upright, full-size floats (n, 3, height, width) from 0 to 255.
    """
    alike: dict[tuple[int, int, int, bool], dict[int, bytes]] = defaultdict(dict)
    for number, photo in enumerate(photos if hardware.decodes_on_device() else ()):
        with suppress(Exception):  # `Photo.read` names the fault.
            # nvJPEG fills in the rest of a truncated file, and has no CMYK.
            image = Image.open(file := io.BytesIO(data := photo.data()), formats=["JPEG"])
            if image.mode in ("RGB", "L") and data.endswith(_END) and image.width * image.height <= _MOST_PIXELS:
                # The decoder would turn it by its own reading of EXIF, and boxes are on Pillow's.
                data = data[: file.tell()].replace(b"Exif\0\0", bytes(6)) + data[file.tell() :]
                orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
                alike[*image.size, orientation, photo.mirrored][number] = data
    results: dict[int, R] = {}
    for (width, height, orientation, mirrored), files in alike.items():
        numbers, count = list(files), _MOST_PIXELS // (width * height)
        for some in (numbers[start : start + count] for start in range(0, len(numbers), count)):
            try:
                with _one_batch:
                    made = use(some, _decode([files[number] for number in some], orientation, mirrored).float())
                    results |= dict(zip(some, made, strict=True))
            except RuntimeError as error:  # a file that the decoder refuses, or too little memory
                logger.warning("Decoding %d images on the CPU: %s", len(some), error)
    return results


def pictures(batch: Tensor) -> Tensor:
    """Floats (n, 3, height, width) as pictures."""
    return batch.round().to(torch.uint8).permute(0, 2, 3, 1)


def shrink(batch: Tensor, longest: int) -> Tensor:
    """As `decode` shrinks an image."""
    width, height = shrunk((batch.shape[3], batch.shape[2]), longest)
    shrunken: Tensor = interpolate(batch, (height, width), mode="bilinear", antialias=True)
    return shrunken


def halve(batch: Tensor) -> Tensor:
    """As OpenCV's `pyrDown`."""
    taps = np.array([1, 4, 6, 4, 1], np.float32) / 16
    kernel = hardware.upload(np.tile(np.outer(taps, taps), (3, 1, 1, 1)))
    return conv2d(
        pad(batch, [2] * 4, "reflect" if min(batch.shape[2:]) > 2 else "replicate"), kernel, None, 2, groups=3
    )


def sample(batch: Tensor, ways_back: Array, side: int, border: float | str) -> Tensor:
    """Cut squares (n * m, 3, side, side) by matrices (n, m, 2, 3) from their pixel centres to the pictures'.

    `border` is the grey past a picture's edges, or a padding mode of `grid_sample`.
    """
    extent, (count, each) = np.array([[batch.shape[3]], [batch.shape[2]]]), ways_back.shape[:2]
    linear = ways_back[..., :2] * side / extent  # `affine_grid` counts from -1 to 1 on both.
    middle = ways_back @ [(side - 1) / 2, (side - 1) / 2, 1]
    theta = np.concatenate([linear, (2 * middle[..., None] + 1) / extent - 1], axis=-1).astype(np.float32)
    grid = affine_grid(hardware.upload(theta).flatten(0, 1), [count * each, 3, side, side], align_corners=False)
    grey, mode = (0, border) if isinstance(border, str) else (border, "zeros")
    squares = grid_sample(batch - grey if grey else batch, grid.reshape(count, -1, side, 2), "bilinear", mode, False)
    return (squares + grey).reshape(count, 3, each, side, side).transpose(1, 2).flatten(0, 1)
