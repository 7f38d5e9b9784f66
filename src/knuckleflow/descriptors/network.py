"""A pretrained network's pooled features, as the knuckle paper takes them from DenseNet201."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from PIL import Image
from pydantic import Field

from knuckleflow.anatomy import Array
from knuckleflow.descriptors.base import Describer, Descriptor
from knuckleflow.descriptors.grids import check_pixels
from knuckleflow.images import eight_bits

if TYPE_CHECKING:
    from knuckleflow.hardware import Precision


def _square(image: Array, size: int) -> Array:
    check_pixels(image)
    return np.asarray(Image.fromarray(eight_bits(image)).convert("RGB").resize((size, size), Image.Resampling.BILINEAR))


class DenseNet201(Descriptor):
    """It sees whole images, too, as squares of `size`."""

    distance, uses_gpu, exact = "cosine", True, False
    backbone: ClassVar[str] = "densenet201.tv_in1k"

    size: int = Field(224, ge=32, le=1024)

    @property
    def length(self) -> int:
        return 1920

    def check(self) -> None:
        from knuckleflow.pretrained import weights_file

        weights_file(self.backbone)

    def describer(self, precision: "Precision") -> Describer:
        import torch

        from knuckleflow import hardware
        from knuckleflow.pretrained import Normalise, pretrained_network

        backbone, feed = pretrained_network(self.backbone, num_classes=0), hardware.Batches()
        network = torch.nn.Sequential(Normalise(backbone), backbone).eval()
        network.to(hardware.device(), memory_format=torch.channels_last)  # type: ignore[call-overload]

        def describe(images: Sequence[Array]) -> Array:
            pixels = np.stack([_square(image, self.size) for image in images])
            return torch.cat(list(feed.run(network, pixels, precision))).float().cpu().numpy()

        return describe
