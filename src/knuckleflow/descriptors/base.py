"""What every descriptor provides. Its fields are its settings, and go into its stages' keys."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from pydantic import Field

from knuckleflow.anatomy import Array
from knuckleflow.descriptors.crops import Crop
from knuckleflow.distances import Distance
from knuckleflow.errors import InputError
from knuckleflow.study.settings import Strict

if TYPE_CHECKING:
    from knuckleflow.hardware import Precision

# Gives features (n, length) for n images, each grey (height, width) or RGB (height, width, 3), of 8 or 16 bits.
Describer = Callable[[Sequence[Array]], Array]


class ImageError(InputError):
    """A fault of one of the images that a describer was given."""

    position = 0


def one_by_one(describe: Callable[[Array], Array]) -> Describer:
    """The describer that takes each image alone."""

    def describe_each(images: Sequence[Array]) -> Array:
        features: list[Array] = []
        try:
            features.extend(map(describe, images))
        except InputError as error:
            (fault := ImageError(error)).position = len(features)
            raise fault from error
        return np.stack(features)

    return describe_each


class Descriptor(Strict, ABC):
    """Importing one must not import torch: a study is checked without it."""

    distance: ClassVar[Distance]
    dtype: ClassVar[str] = "float32"
    uses_gpu: ClassVar[bool] = False
    takes_tensors: ClassVar[bool] = False  # whether its describer takes crops that are on the device already
    exact: ClassVar[bool] = True  # whether it gives the same features in every precision
    named: ClassVar[tuple[str, ...]] = ()  # the fields that numbers after its name give, as in `lbp-24-3`

    size: int = Field(96, ge=16, le=1024)  # the side of a knuckle's square crop
    crop: Crop = "upright"

    @property
    @abstractmethod
    def length(self) -> int:
        """How many numbers describe an image."""

    @property
    def smallest(self) -> tuple[int, int]:
        """The least height and width of an image."""
        return 1, 1

    @abstractmethod
    def describer(self, precision: "Precision") -> Describer:
        """Get ready to describe images, on a GPU if it uses one and there is one."""

    def trained(self, folder: Path) -> Self:
        """The same, with what its own stage has learnt. Most learn nothing."""
        return self

    def check(self) -> None:
        """Raise `InputError` now for what would make `describer` fail."""

    def detail(self, features: Array) -> Array | None:
        """For features (..., length), a measure that falls with blur, if blurred images would look alike to it."""
        return None

    def code_maps(self, image: Array) -> dict[str, Array]:
        """Pictures of what it sees, from 0 to 1 or NaN, by their titles."""
        return {}
