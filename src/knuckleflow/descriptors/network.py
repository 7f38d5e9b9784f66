"""A pretrained network's pooled features, as the knuckle paper takes them from DenseNet201."""

import torch

from knuckleflow import hardware
from knuckleflow.anatomy import Array
from knuckleflow.pretrained import Normalise, pretrained_network
from knuckleflow.study.settings import DescriptorSettings


class NetworkDescriptor:
    """Turns uint8 crops (n, size, size, 3) into float32 features (n, length)."""

    def __init__(self, settings: DescriptorSettings, precision: hardware.Precision) -> None:
        network = pretrained_network(settings.backbone, num_classes=0)
        self.network = torch.nn.Sequential(Normalise(network), network).eval()
        self.network.to(hardware.device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.precision, self.feed = precision, hardware.Batches()

    def __call__(self, crops: Array) -> Array:
        return torch.cat(list(self.feed.run(self.network, crops, self.precision))).float().cpu().numpy()
