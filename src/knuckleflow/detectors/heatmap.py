"""A map for each knuckle. Its softmax has one more outcome than the map has cells: that the knuckle is not there."""

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d, pad
from torchvision.ops import generalized_box_iou_loss

from knuckleflow.anatomy import KNUCKLES
from knuckleflow.detectors.backbone import Backbone, TopDown, convolution
from knuckleflow.detectors.base import Detections, Detector
from knuckleflow.study.settings import DetectorSettings

STRIDE = 8
_PEAKS, _LEAST_PEAK = 2, 0.05  # A second peak can be a second hand's.
_BOX_WEIGHT = 10.0


class Heatmap(Detector):
    """Each cell also gives the knuckle's box. An answer is the mean of those in the 3x3 cells around a peak."""

    least_score = 0.5

    def __init__(self, settings: DetectorSettings) -> None:
        super().__init__(settings)
        self.backbone = Backbone(settings)
        self.top_down = TopDown(self.backbone.channels, settings.width)
        self.merge, self.head = (
            convolution(settings.width, settings.width, 3),
            nn.Conv2d(settings.width, 5 * len(KNUCKLES), 1),
        )
        self.side = settings.size // STRIDE
        with torch.no_grad():
            self.head.weight.mul_(0.1)
            assert self.head.bias is not None
            self.head.bias.zero_()[: len(KNUCKLES)] = -2 * torch.tensor(self.side).log()  # even odds of being there

    def forward(self, images: Tensor) -> Tensor:
        """For each class and cell (n, 12, 5, side, side): the logit, the centre's offset, and the log of the size."""
        features = self.merge(self.top_down(self.backbone(images))[0])
        with torch.autocast(images.device.type, enabled=False):  # bfloat16 would round the centres.
            maps: Tensor = self.head(features.float()).unflatten(1, (5, len(KNUCKLES)))
        return maps.transpose(1, 2)

    def _around(self, maps: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        """The log odds (n, 12, k) and boxes (n, 12, k, 4) of the 3x3 cells around cells (n, 12, k, 2) of x and y."""
        steps = torch.arange(-1, 2, device=maps.device)
        near = cells[..., None, :] + torch.cartesian_prod(steps, steps)  # (n, 12, k, 9, 2)
        inside, near = ((near >= 0) & (near < self.side)).all(-1), near.clamp(0, self.side - 1)
        index = (near[..., 1] * self.side + near[..., 0]).flatten(2)[:, :, None].expand(-1, -1, 5, -1)
        values = maps.flatten(3).gather(3, index).transpose(2, 3).unflatten(2, near.shape[2:4])
        logits = values[..., 0].masked_fill(~inside, -1e4)
        mean = (logits.softmax(-1)[..., None] * torch.cat([near + 0.5 + values[..., 1:3], values[..., 3:]], -1)).sum(-2)
        centre, half = STRIDE * mean[..., :2], self.settings.size / 16 * mean[..., 2:].clamp(max=4).exp()
        return logits.logsumexp(-1), torch.cat([centre - half, centre + half], -1)

    def loss(self, images: Tensor, truth: Tensor) -> Tensor:
        maps, present = self(images), truth[..., 0].isfinite()
        middle = ((truth[..., :2] + truth[..., 2:]).nan_to_num() / (2 * STRIDE)).clamp(0.5, self.side - 0.5)
        line = torch.arange(self.side, device=maps.device) + 0.5
        across, down = (1 - (middle[..., None] - line).abs()).clamp(min=0).unbind(-2)  # shared between four cells
        target = (down[..., None] * across[..., None, :]).flatten(2) * present[..., None]
        log_odds = pad(maps[:, :, 0].flatten(2), (0, 1)).log_softmax(-1)
        places = -(torch.cat([target, ~present[..., None]], -1) * log_odds).sum(-1).mean()
        boxes = self._around(maps, middle.long()[:, :, None])[1][:, :, 0]
        misfit: Tensor = generalized_box_iou_loss(boxes[present], truth[present], "sum")
        return places + _BOX_WEIGHT * misfit / present.numel()

    def detect(self, images: Tensor) -> list[Detections]:
        maps = self(images)
        logits = maps[:, :, 0]
        peaks, index = logits.masked_fill(logits < max_pool2d(logits, 5, 1, 2), -torch.inf).flatten(2).topk(_PEAKS)
        odds, boxes = self._around(maps, torch.stack([index % self.side, index // self.side], -1))
        scores = (odds.sigmoid() * peaks.isfinite()).flatten(1)
        knuckles = torch.arange(len(KNUCKLES) * _PEAKS, device=maps.device) // _PEAKS
        scores = scores * (scores >= _LEAST_PEAK)  # Leaving the others out would wait for the device.
        return [Detections(box, knuckles, score) for box, score in zip(boxes.flatten(1, 2), scores, strict=True)]
