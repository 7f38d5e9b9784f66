"""A lab's own detector, as short as one can be: a map per knuckle, whose peak is the box's centre."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, l1_loss

from knuckleflow.anatomy import KNUCKLES
from knuckleflow.detectors.backbone import Backbone, TopDown
from knuckleflow.detectors.base import Detections, Detector
from knuckleflow.study.settings import DetectorSettings

STRIDE = 8


class Peaks(Detector):
    def __init__(self, settings: DetectorSettings) -> None:
        super().__init__(settings)
        self.backbone = Backbone(settings)
        self.top_down = TopDown(self.backbone.channels, settings.width)
        self.head = nn.Conv2d(settings.width, len(KNUCKLES) * 3, 1)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Logits (n, 12, cells), and boxes (n, 12, 4) as means under their softmax."""
        maps = self.head(self.top_down(self.backbone(images))[0]).float()
        logits, widths, heights = maps.flatten(2).chunk(3, dim=1)
        line = torch.arange(STRIDE / 2, self.settings.size, STRIDE, device=images.device)
        ys, xs = torch.cartesian_prod(line, line).T
        x, y, width, height = ((logits.softmax(-1) * value).sum(-1) for value in (xs, ys, widths, heights))
        centre, half = torch.stack([x, y], -1), STRIDE * torch.stack([width, height], -1).exp()
        return logits, torch.cat([centre - half, centre + half], -1)

    def loss(self, images: Tensor, truth: Tensor) -> Tensor:
        logits, boxes = self(images)
        present, side = truth[..., 0].isfinite(), self.settings.size // STRIDE
        column, row = ((truth[present][:, :2] + truth[present][:, 2:]) / 2 // STRIDE).long().clamp(0, side - 1).T
        return cross_entropy(logits[present], row * side + column) + l1_loss(boxes[present], truth[present]) / STRIDE

    def detect(self, images: Tensor) -> list[Detections]:
        logits, boxes = self(images)
        knuckles, scores = torch.arange(len(KNUCKLES)), logits.softmax(-1).amax(-1)
        return [Detections(hand, knuckles, score) for hand, score in zip(boxes, scores, strict=True)]
