"""What texture descriptors share: grey pixels, a grid of sub-images, and a histogram of codes in each."""

import re
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from knuckleflow.anatomy import Array
from knuckleflow.errors import InputError


def _rows_and_columns(grid: Any) -> Any:
    if isinstance(grid, str) and (found := re.fullmatch(r"\s*(\d+)\s*(?:[x\u00d7]\s*(\d+)\s*)?", grid.lower())):
        return found[1], found[2] or found[1]
    return (grid, grid) if isinstance(grid, int | np.integer) else grid


_Count = Annotated[int, Field(ge=1, le=64)]
Grid = Annotated[tuple[_Count, _Count], BeforeValidator(_rows_and_columns)]  # 3, "4x2" or (4, 2): rows and columns


def check_pixels(image: Array) -> None:
    """Refuse what is not grey or RGB, of 8 or 16 bits."""
    if image.dtype.kind != "u" or image.dtype.itemsize > 2:
        raise InputError(f"pixels must be uint8 or uint16, and these are {image.dtype}; scale and convert them")
    if image.ndim < 2 or image.shape[2:] not in ((), (3,)):
        raise InputError(f"an image must be (height, width) or (height, width, 3), and this one is {image.shape}")


def grey(image: Array) -> Array:
    """Pixels (height, width) of 8 or 16 bits. RGB becomes the rounded mean of its channels."""
    check_pixels(image := np.asarray(image))
    if image.ndim == 2:
        return image
    return np.asarray((image[..., 0].astype(np.uint32) + image[..., 1] + image[..., 2] + 1) // 3, dtype=image.dtype)


def check_size(image: Array, smallest: tuple[int, int]) -> None:
    """Refuse an image that is lower or narrower than a descriptor's window and grid allow."""
    if image.shape[0] < smallest[0] or image.shape[1] < smallest[1]:
        raise InputError(
            f"the image is {image.shape[1]} wide and {image.shape[0]} high, and this window and grid need at least "
            f"{smallest[1]} and {smallest[0]}"
        )


def cells(plane: Array, grid: tuple[int, int]) -> Array:
    """Cut (..., height, width) into equal sub-images (..., rows x columns, height, width), dropping the remainder."""
    *lead, height, width = plane.shape
    (rows, columns), height, width = grid, height // grid[0], width // grid[1]
    blocks = plane[..., : rows * height, : columns * width].reshape(*lead, rows, height, columns, width)
    return blocks.swapaxes(-3, -2).reshape(*lead, rows * columns, height, width)


def histograms(codes: Array, bins: int) -> Array:
    """The share of each code from 0 to `bins` - 1 in each of (cells, ...). Negative codes aren't counted.

    A cell that has no code gets zeros.
    """
    slots = codes.reshape(len(codes), -1).clip(min=-1) + 1 + (bins + 1) * np.arange(len(codes))[:, None]
    counts = np.bincount(slots.ravel(), minlength=len(codes) * (bins + 1)).reshape(len(codes), -1)[:, 1:]
    return np.asarray(counts / counts.sum(axis=1, keepdims=True).clip(min=1), dtype=np.float32)
