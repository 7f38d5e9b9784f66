"""What the two YOLOs share: anchors, target assignment and decoding."""

from abc import abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torchvision.ops import box_convert, box_iou

from knuckleflow.anatomy import KNUCKLES, Array
from knuckleflow.detectors.anchors import cluster_anchors
from knuckleflow.detectors.backbone import Backbone
from knuckleflow.detectors.base import Detections, Detector
from knuckleflow.study.settings import DetectorSettings

# Per anchor and cell: two centre offsets, two log sizes, objectness, then the classes.
OUTPUTS = 5 + len(KNUCKLES)
_CANDIDATES = 16


class Assigned(NamedTuple):
    """A batch's predictions beside their targets. A slot is one anchor in one cell; p slots answer for a knuckle."""

    objectness: Tensor  # (images, slots) logits
    quality: Tensor  # (images, slots) target for objectness: the IoU with the slot's knuckle, else 0
    positive: Tensor  # (images, slots) mask of the p slots
    boxes: Tensor  # (p, 4) predicted, as centre and size
    truth: Tensor  # (p, 4) likewise
    logits: Tensor  # (p, 12)
    knuckles: Tensor  # (p,)


class Yolo(Detector):
    """A grid of anchors at each of `strides`. Subclasses give the head, the class model and the loss."""

    strides: tuple[int, ...]
    anchors_per_grid: int
    anchors: Tensor

    def __init__(self, settings: DetectorSettings) -> None:
        super().__init__(settings)
        self.backbone = Backbone(settings)
        self.register_buffer("anchors", torch.ones(len(self.strides), self.anchors_per_grid, 2))

    @abstractmethod
    def head(self, maps: list[Tensor]) -> list[Tensor]:
        """One (n, anchors * OUTPUTS, height, width) grid per stride."""

    @abstractmethod
    def class_probabilities(self, logits: Tensor) -> Tensor:
        """The probability of each class, given that the slot holds a knuckle."""

    def output_layer(self, channels: int) -> nn.Conv2d:
        """A grid's last layer, which starts out at the anchors and expecting background."""
        layer = nn.Conv2d(channels, self.anchors_per_grid * OUTPUTS, 1)
        nn.init.normal_(layer.weight, std=0.01)
        layer.bias = nn.Parameter(
            torch.tensor([0.0] * 4 + [-4.0] + [-2.4] * len(KNUCKLES)).repeat(self.anchors_per_grid)
        )
        return layer

    def prepare(self, sizes: Array) -> None:
        super().prepare(sizes)
        anchors = cluster_anchors(sizes, len(self.strides) * self.anchors_per_grid)
        self.anchors.copy_(torch.from_numpy(anchors).view_as(self.anchors))

    def slots(self) -> Tensor:
        """Each slot's cell centre, anchor size and stride, in pixels: (slots, 5), by grid, row, column and anchor."""
        grids = []
        for stride, anchors in zip(self.strides, self.anchors, strict=True):
            line = torch.arange(stride / 2, self.settings.size, stride, device=anchors.device)
            cells = torch.cartesian_prod(line, line).flip(1).repeat_interleave(len(anchors), dim=0)
            grids.append(
                torch.cat([cells, anchors.repeat(len(line) ** 2, 1), torch.full_like(cells[:, :1], stride)], 1)
            )
        return torch.cat(grids)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Decode every slot: boxes as centre and size, objectness logits and class logits."""
        grids = self.head(self.backbone(images))
        raw = torch.cat([grid.permute(0, 2, 3, 1).reshape(len(images), -1, OUTPUTS) for grid in grids], 1).float()
        slots = self.slots()
        # A centre may lie up to a whole cell away, so the four cells around a knuckle can all answer for it.
        centre = slots[:, :2] + (2 * raw[..., :2].sigmoid() - 1) * slots[:, 4:] * 1.25
        size = slots[:, 2:4] * raw[..., 2:4].clamp(-4, 4).exp()
        return torch.cat([centre, size], -1), raw[..., 4], raw[..., 5:]

    def assign(self, images: Tensor, truth: Tensor) -> Assigned:
        """Give each knuckle its best-shaped anchor, in the four nearest cells of each grid that is fine enough.

        A slot that two knuckles claim goes to the nearer.
        """
        boxes, objectness, logits = self(images)
        slots = self.slots()
        truth = box_convert(truth, "xyxy", "cxcywh")
        size, stride = truth[:, :, None, 2:], slots[:, 4]
        misfit = (size / slots[:, 2:4]).log().square().sum(-1).unflatten(2, (-1, self.anchors_per_grid))
        offset = truth[:, :, None, :2] - slots[:, :2]  # (images, 12, slots, 2); NaN claims nothing
        claims = (
            (misfit == misfit.amin(-1, keepdim=True)).flatten(2)
            & (offset.abs().amax(-1) < stride)
            & ((stride == self.strides[0]) | (size.amin(-1) >= stride))
        )
        distance, knuckles = offset.square().sum(-1).masked_fill(~claims, torch.inf).min(dim=1)
        positive = distance.isfinite()
        wanted = truth.take_along_dim(knuckles[..., None], dim=1)
        overlaps = box_iou(boxes.detach()[positive][:, None], wanted[positive][:, None], fmt="cxcywh")
        quality = torch.zeros_like(objectness).masked_scatter(positive, overlaps)
        return Assigned(
            objectness, quality, positive, boxes[positive], wanted[positive], logits[positive], knuckles[positive]
        )

    def detect(self, images: Tensor) -> list[Detections]:
        boxes, objectness, logits = self(images)
        scores, slots = (objectness.sigmoid()[..., None] * self.class_probabilities(logits)).topk(_CANDIDATES, dim=1)
        corners = box_convert(boxes.take_along_dim(slots.flatten(1)[..., None], dim=1), "cxcywh", "xyxy")
        knuckles = torch.arange(len(KNUCKLES), device=images.device).repeat(_CANDIDATES)
        return [Detections(found, knuckles, score.flatten()) for found, score in zip(corners, scores, strict=True)]
