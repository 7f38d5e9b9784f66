"""YOLOv3: three grids on a top-down path, with logistic objectness and independent logistic classes."""

from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot
from torchvision.ops import box_convert, generalized_box_iou_loss

from knuckleflow.anatomy import KNUCKLES
from knuckleflow.detectors.backbone import STRIDES, TopDown, convolution
from knuckleflow.detectors.yolo import Yolo
from knuckleflow.study.settings import DetectorSettings

_BOX_WEIGHT = 4.0


class YoloV3(Yolo):
    """Boxes are fitted by generalised IoU, which is what they are scored on."""

    strides = STRIDES
    anchors_per_grid = 3

    def __init__(self, settings: DetectorSettings) -> None:
        super().__init__(settings)
        width = settings.width
        self.top_down = TopDown(self.backbone.channels, width)
        self.outputs = nn.ModuleList(
            nn.Sequential(convolution(width, width, 3), self.output_layer(width)) for _ in self.strides
        )

    def head(self, maps: list[Tensor]) -> list[Tensor]:
        return [output(features) for output, features in zip(self.outputs, self.top_down(maps), strict=True)]

    def class_probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def loss(self, images: Tensor, truth: Tensor) -> Tensor:
        batch = self.assign(images, truth)
        predicted, wanted = (box_convert(boxes, "cxcywh", "xyxy") for boxes in (batch.boxes, batch.truth))
        box: Tensor = generalized_box_iou_loss(predicted, wanted, reduction="sum")
        objectness = binary_cross_entropy_with_logits(batch.objectness, batch.quality, reduction="sum")
        targets = one_hot(batch.knuckles, len(KNUCKLES)).float()
        classes = binary_cross_entropy_with_logits(batch.logits, targets, reduction="sum")
        return (_BOX_WEIGHT * box + objectness + classes) / max(len(batch.knuckles), 1)
