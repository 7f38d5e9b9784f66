"""YOLOv2: one grid with a passthrough layer, softmax classes and a squared-error loss."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, interpolate

from knuckleflow.detectors.backbone import convolution
from knuckleflow.detectors.yolo import Yolo
from knuckleflow.study.settings import DetectorSettings

_COORDINATE_WEIGHT, _OBJECT_WEIGHT = 5.0, 5.0


class YoloV2(Yolo):
    """The grid is at stride 16 rather than 32, where neighbouring knuckles would share a cell."""

    strides = (16,)
    anchors_per_grid = 5

    def __init__(self, settings: DetectorSettings) -> None:
        super().__init__(settings)
        (fine, middle, coarse), width = self.backbone.channels, settings.width
        self.deep = nn.Sequential(convolution(coarse, width, 1), convolution(width, width, 3))
        self.lateral = convolution(middle, width, 1)
        self.passthrough = nn.Sequential(convolution(fine, width // 4, 1), nn.PixelUnshuffle(2))
        self.output = nn.Sequential(
            convolution(3 * width, 2 * width, 3), convolution(2 * width, 2 * width, 1), self.output_layer(2 * width)
        )

    def head(self, maps: list[Tensor]) -> list[Tensor]:
        fine, middle, coarse = maps
        joined = [self.passthrough(fine), self.lateral(middle), interpolate(self.deep(coarse), scale_factor=2)]
        return [self.output(torch.cat(joined, 1))]

    def class_probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1)

    def loss(self, images: Tensor, truth: Tensor) -> Tensor:
        batch = self.assign(images, truth)
        centre = ((batch.boxes[:, :2] - batch.truth[:, :2]) / batch.truth[:, 2:]).square().sum()
        size = (batch.boxes[:, 2:] / batch.truth[:, 2:]).log().square().sum()
        weight = torch.where(batch.positive, _OBJECT_WEIGHT, 1.0)
        confidence = (weight * (batch.objectness.sigmoid() - batch.quality).square()).sum()
        classes = cross_entropy(batch.logits, batch.knuckles, reduction="sum")
        return (_COORDINATE_WEIGHT * (4 * centre + size) + confidence + classes) / max(len(batch.knuckles), 1)
