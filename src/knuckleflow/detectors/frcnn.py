"""torchvision's Faster R-CNN on a timm backbone."""

from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FasterRCNN, FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import MultiScaleRoIAlign, batched_nms

from knuckleflow.anatomy import KNUCKLES, Array
from knuckleflow.detectors.anchors import cluster_anchors
from knuckleflow.detectors.backbone import Backbone, TopDown
from knuckleflow.detectors.base import Detections, Detector
from knuckleflow.study.settings import DetectorSettings

_ANCHORS, _POOLED = 3, 5
_SUPPRESSED_AT_ONCE = 24_000  # With more boxes, torchvision takes an image at a time on a GPU too.


class _Features(nn.Module):
    """One map at stride 8. Knuckles differ too little in size to need a pyramid."""

    def __init__(self, settings: DetectorSettings) -> None:
        super().__init__()
        self.backbone = Backbone(settings)
        self.top_down = TopDown(self.backbone.channels, settings.width)
        self.out_channels = settings.width

    def forward(self, images: Tensor) -> Tensor:
        images = images.contiguous(memory_format=torch.channels_last)
        features: Tensor = self.top_down(self.backbone(images))[0]
        return features.float()


def _to_float32(_module: nn.Module, _inputs: Any, outputs: Any) -> Any:
    # torchvision decodes boxes in the type of a head's outputs, and bfloat16 can't hold a pixel position.
    return tuple([level.float() for level in part] if isinstance(part, list) else part.float() for part in outputs)


class FasterRcnn(Detector):
    """Region proposals on anchors from k-means, then a class and a refined box for each."""

    anchors: Tensor

    def __init__(self, settings: DetectorSettings) -> None:
        super().__init__(settings)
        self.register_buffer("anchors", torch.ones(_ANCHORS, 2))
        hidden, proposals = 4 * settings.width, settings.proposals
        self.network = FasterRCNN(
            _Features(settings),
            min_size=settings.size,
            max_size=settings.size,
            image_mean=[0.0] * 3,
            image_std=[1.0] * 3,
            rpn_anchor_generator=AnchorGenerator((tuple(range(1, _ANCHORS + 1)),), ((1.0,),)),
            rpn_pre_nms_top_n_train=10 * proposals,
            rpn_pre_nms_top_n_test=10 * proposals,
            rpn_post_nms_top_n_train=proposals,
            rpn_post_nms_top_n_test=proposals,
            # Looser than torchvision's: otherwise the crisp PIP and DIP joints take every proposal from the faint MCP.
            rpn_nms_thresh=0.5,
            rpn_fg_iou_thresh=0.45,
            box_fg_iou_thresh=0.4,
            box_bg_iou_thresh=0.4,
            box_roi_pool=MultiScaleRoIAlign(["0"], _POOLED, sampling_ratio=1),
            box_head=TwoMLPHead(settings.width * _POOLED**2, hidden),
            box_predictor=FastRCNNPredictor(hidden, len(KNUCKLES) + 1),
            box_batch_size_per_image=proposals,
            box_positive_fraction=0.6,
            box_score_thresh=0.0,
            box_detections_per_img=2 * proposals,
        )
        self.network.rpn.head.register_forward_hook(_to_float32)
        self.network.roi_heads.box_predictor.register_forward_hook(_to_float32)

    def prepare(self, sizes: Array) -> None:
        super().prepare(sizes)
        self.anchors.copy_(torch.from_numpy(cluster_anchors(sizes, _ANCHORS)))

    def _with_anchors(self) -> Any:
        # torchvision keeps anchors outside the state dict, so they are handed over from the saved buffer.
        self.network.rpn.anchor_generator.cell_anchors = [torch.cat([-self.anchors, self.anchors], 1) / 2]
        return self.network

    def forward(self, images: Tensor, targets: list[dict[str, Tensor]] | None = None) -> Any:
        return self._with_anchors()(list(images), targets)

    def loss(self, images: Tensor, truth: Tensor) -> Tensor:
        targets = []
        for hand in truth:
            present = hand[:, 0].isfinite().nonzero()[:, 0]
            targets.append({"boxes": hand[present], "labels": present + 1})  # 0 is the background
        return torch.stack(list(self(images, targets).values())).sum()

    def _proposals(self, images: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        """The same number of boxes (n, k, 4) for each image, and the mask of those that count."""
        rpn, size = self._with_anchors().rpn, self.settings.size
        (anchors,) = rpn.anchor_generator(ImageList(images[:1], [(size, size)]), [features])
        logits, offsets = (level.permute(0, 2, 3, 1) for (level,) in rpn.head([features]))
        logits, top = logits.flatten(1).topk(count := min(rpn.pre_nms_top_n(), len(anchors)))
        offsets = offsets.reshape(len(images), -1, 4).take_along_dim(top[..., None], dim=1)
        boxes = rpn.box_coder.decode_single(offsets.flatten(0, 1), anchors[top.flatten()]).clamp(0, size)
        owners, kept = (
            torch.arange(len(boxes), device=boxes.device) // count,
            torch.zeros_like(logits, dtype=torch.bool),
        )
        step = count * max(1, _SUPPRESSED_AT_ONCE // count)
        for *some, mask in zip(
            *(each.split(step) for each in (boxes, logits.flatten(), owners, kept.view(-1))), strict=True
        ):
            mask.index_fill_(0, batched_nms(*some, rpn.nms_thresh), True)
        boxes = boxes.view(len(images), count, 4)
        kept &= (boxes[..., 2:] - boxes[..., :2]).amin(-1) >= rpn.min_size
        logits, best = logits.masked_fill(~kept, -torch.inf).topk(min(rpn.post_nms_top_n(), count))
        return boxes.take_along_dim(best[..., None], dim=1), logits != -torch.inf

    def detect(self, images: Tensor) -> list[Detections]:
        """torchvision's own steps, but on whole batches: it waits for the device several times for each image."""
        heads, features, size = self.network.roi_heads, self.network.backbone(images), self.settings.size
        proposals, counted = self._proposals(images, features)
        pooled = heads.box_roi_pool({"0": features}, list(proposals), [(size, size)])
        logits, offsets = heads.box_predictor(heads.box_head(pooled))
        boxes = heads.box_coder.decode_single(offsets[:, 4:], proposals.flatten(0, 1)).clamp(0, size)
        scores = (logits.softmax(-1)[:, 1:] * counted.view(-1, 1)).view(len(images), -1)
        knuckles = torch.arange(scores.shape[1], device=scores.device) % len(KNUCKLES)
        return [
            Detections(own, knuckles, score) for own, score in zip(boxes.view(len(images), -1, 4), scores, strict=True)
        ]
