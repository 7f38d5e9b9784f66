"""torchvision's Faster R-CNN on a timm backbone."""

from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FasterRCNN, FastRCNNPredictor, TwoMLPHead
from torchvision.ops import MultiScaleRoIAlign

from knuckleflow.anatomy import KNUCKLES, Array
from knuckleflow.detectors.anchors import cluster_anchors
from knuckleflow.detectors.backbone import Backbone, TopDown
from knuckleflow.detectors.base import Detections, Detector
from knuckleflow.study.settings import DetectorSettings

_ANCHORS, _POOLED = 3, 5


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

    def forward(self, images: Tensor, targets: list[dict[str, Tensor]] | None = None) -> Any:
        # torchvision keeps anchors outside the state dict, so they are handed over from the saved buffer.
        self.network.rpn.anchor_generator.cell_anchors = [torch.cat([-self.anchors, self.anchors], 1) / 2]
        return self.network(list(images), targets)

    def loss(self, images: Tensor, truth: Tensor) -> Tensor:
        targets = []
        for hand in truth:
            present = hand[:, 0].isfinite().nonzero()[:, 0]
            targets.append({"boxes": hand[present], "labels": present + 1})  # 0 is the background
        return torch.stack(list(self(images, targets).values())).sum()

    def detect(self, images: Tensor) -> list[Detections]:
        return [Detections(found["boxes"], found["labels"] - 1, found["scores"]) for found in self(images)]
