"""Networks' features: DenseNet201's as the knuckle paper takes them, and those of a network that is fine-tuned."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from PIL import Image
from pydantic import Field, PositiveFloat, PositiveInt

from knuckleflow.anatomy import Array
from knuckleflow.descriptors.base import Describer, Descriptor
from knuckleflow.descriptors.crops import Crop
from knuckleflow.descriptors.grids import check_pixels
from knuckleflow.errors import InputError
from knuckleflow.images import eight_bits

if TYPE_CHECKING:
    from torch import nn

    from knuckleflow.hardware import Precision

_DENSENET = "densenet201.tv_in1k"
WEIGHTS = "model.safetensors"


def _square(image: Array, size: int) -> Array:
    check_pixels(image)
    return np.asarray(Image.fromarray(eight_bits(image)).convert("RGB").resize((size, size), Image.Resampling.BILINEAR))


def network_describer(network: "nn.Module", size: int, precision: "Precision") -> Describer:
    """It changes the network, which is then fit for this alone."""
    import torch

    from knuckleflow import hardware
    from knuckleflow.folding import fold

    fold(network, network, size, precision)
    feed = hardware.Batches()

    def describe(images: Sequence[Array]) -> Array:
        squares = [each if isinstance(each, torch.Tensor) else _square(each, size) for each in images]
        return torch.cat(list(feed.run(network, squares, hardware.stack, precision))).float().cpu().numpy()

    return describe


class DenseNet201(Descriptor):
    """Its pooled features with ImageNet weights. It sees whole images, too, as squares of `size`."""

    distance, uses_gpu, takes_tensors, exact = "cosine", True, True, False
    backbone: ClassVar[str] = _DENSENET

    size: int = Field(224, ge=32, le=1024)

    @property
    def length(self) -> int:
        return 1920

    def check(self) -> None:
        from knuckleflow.pretrained import weights_file

        weights_file(self.backbone)

    def describer(self, precision: "Precision") -> Describer:
        from torch import nn

        from knuckleflow.pretrained import Normalise, pretrained_network

        backbone = pretrained_network(self.backbone, num_classes=0)
        return network_describer(nn.Sequential(Normalise(backbone), backbone), self.size, precision)


class FineTuned(Descriptor):
    """Any timm network, trained on the knuckles of the dataset `train_on`."""

    distance, uses_gpu, takes_tensors, exact = "cosine", True, True, False

    train_on: str
    backbone: str = _DENSENET
    size: int = Field(224, ge=32, le=1024)
    crop: Crop = "aligned"
    steps: PositiveInt = 3000
    batch_size: int = Field(128, ge=16, le=1024, multiple_of=8)
    learning_rate: PositiveFloat = 1e-3
    backbone_rate: PositiveFloat = 3e-4
    seed: int = Field(0, ge=0)
    _folder: Path | None = None

    @property
    def length(self) -> int:
        return 256

    def trained(self, folder: Path) -> Self:
        copy = self.model_copy()
        copy._folder = folder
        return copy

    def describer(self, precision: "Precision") -> Describer:
        from safetensors.torch import load_file

        from knuckleflow.descriptors.transfer import Embedder

        if self._folder is None:
            raise InputError("a fine-tuned network has no weights until a study's `matching` entry trains it")
        (network := Embedder(self, pretrained=False)).load_state_dict(load_file(self._folder / WEIGHTS))
        return network_describer(network, self.size, precision)
