"""The peer: the paper's evaluation as a careful researcher would script it, in batched float32 eager PyTorch.

python benchmarks/plain.py LIST.npz DENSENET.safetensors MODEL...

It takes only the networks' definitions from knuckleflow. It prints the mean IoU and the EER as JSON.
"""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from ensemble_boxes import weighted_boxes_fusion
from PIL import Image, ImageOps
from safetensors.torch import load_file
from sklearn.metrics import roc_curve
from torch.utils.data import DataLoader, Dataset
from torchvision.ops import batched_nms, box_iou
from torchvision.transforms.functional import normalize, pil_to_tensor

from knuckleflow.anatomy import Array
from knuckleflow.detectors.frcnn import FasterRcnn
from knuckleflow.detectors.saved import load_model

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BATCH, CROP, KNUCKLES = 64 if DEVICE == "cuda" else 8, 96, 12


def loader(dataset: Dataset[Any], batch: int, **options: Any) -> DataLoader[Any]:
    workers = len(os.sched_getaffinity(0))
    return DataLoader(dataset, batch, num_workers=workers, pin_memory=DEVICE == "cuda", **options)


class Hands(Dataset[Any]):
    """Left hands are mirrored, so that all are right hands."""

    def __init__(self, paths: Array, left: Array) -> None:
        self.paths, self.left = paths, left

    def __len__(self) -> int:
        return len(self.paths)

    def image(self, index: int) -> Image.Image:
        image = Image.open(self.paths[index]).convert("RGB")
        return ImageOps.mirror(image) if self.left[index] else image


class Squares(Hands):
    size = 0

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int, int]:
        image = self.image(index)
        square = ImageOps.pad(image, (self.size, self.size), Image.Resampling.BILINEAR, (114, 114, 114))
        return pil_to_tensor(square), *image.size


class Crops(Hands):
    boxes: Array

    def __getitem__(self, index: int) -> torch.Tensor:
        image, crops = self.image(index), torch.zeros(KNUCKLES, 3, CROP, CROP, dtype=torch.uint8)
        for knuckle, box in enumerate(self.boxes[index].clip(0, image.size * 2)):
            if np.isfinite(box).all():
                crops[knuckle] = pil_to_tensor(image.resize((CROP, CROP), Image.Resampling.BILINEAR, tuple(box)))
        return crops


def candidates(model: Any, images: torch.Tensor) -> list[tuple[Array, Array, Array]]:
    """Each image's three best boxes of each class, with their scores and classes."""
    if isinstance(model, FasterRcnn):
        found = [(each["boxes"], each["labels"] - 1, each["scores"]) for each in model(images)]
    else:
        found = model.detect(images)
    results = []
    for boxes, labels, scores in found:
        kept = batched_nms(boxes, scores, labels, 0.5)
        kept = kept[(scores[kept] >= 0.001) & ((labels[kept, None] == labels[kept]).tril().sum(1) <= 3)]
        results.append((boxes[kept].cpu().numpy(), scores[kept].cpu().numpy(), labels[kept].cpu().numpy()))
    return results


def localise(squares: Squares, folders: Sequence[Path]) -> Array:
    models, hands = [load_model(folder).to(DEVICE) for folder in folders], []
    squares.size = size = models[0].settings.size
    for images, widths, heights in loader(squares, BATCH):
        members = [candidates(model, images.to(DEVICE, non_blocking=True) / 255) for model in models]
        for extent, *found in zip(np.column_stack([widths, heights] * 2), *members, strict=True):
            shown = extent * size / extent.max()
            boxes = [((boxes - (size - shown) // 2) / shown).clip(0, 1) for boxes, _, _ in found]
            fused, _, labels = weighted_boxes_fusion(boxes, [each[1] for each in found], [each[2] for each in found])
            knuckles, best = np.unique(labels.astype(int), return_index=True)
            hands.append(np.full((KNUCKLES, 4), np.nan))
            hands[-1][knuckles] = fused[best] * extent
    return np.array(hands)


def describe(crops: Crops, weights: Path) -> Array:
    network: Any = timm.create_model("densenet201.tv_in1k", num_classes=0)
    network.load_state_dict(load_file(weights), strict=False)
    network, config, features = network.eval().to(DEVICE), network.pretrained_cfg, []
    for batch in loader(crops, BATCH // 2):
        images = normalize(batch.to(DEVICE, non_blocking=True).flatten(0, 1) / 255, config["mean"], config["std"])
        features.append(torch.nn.functional.normalize(network(images)).cpu().view(len(batch), KNUCKLES, -1))
    return torch.cat(features).numpy()


def equal_error_rate(features: Array, found: Array, subjects: Array, left: Array) -> float:
    """The mean over the knuckles. A person's left hand against their right is no pair."""
    rates, alike = [], subjects[:, None] == subjects
    pairs = np.triu(~alike | (left[:, None] == left), 1)
    for own, there in zip(features.swapaxes(0, 1), found.T, strict=True):
        counted = pairs & there & there[:, None]
        false, true, _ = roc_curve(alike[counted], (own @ own.T)[counted])
        rates.append(np.interp(1, false + true, false))
    return float(np.mean(rates))


def main() -> None:
    listed, (weights, *models) = np.load(sys.argv[1]), map(Path, sys.argv[2:])
    paths, left, truth = listed["paths"], listed["left"], listed["truth"]
    torch.backends.cudnn.benchmark = True
    with torch.inference_mode():
        crops = Crops(paths, left)
        crops.boxes = hands = localise(Squares(paths, left), models)
        features = describe(crops, weights)
    overlaps = box_iou(torch.tensor(truth)[:, :, None], torch.tensor(hands)[:, :, None]).nan_to_num()[..., 0, 0].numpy()
    eer = equal_error_rate(features, np.isfinite(hands[..., 0]), listed["subjects"], left)
    print(json.dumps({"mean_iou": float(overlaps[np.isfinite(truth[..., 0])].mean()), "eer": eer}))


if __name__ == "__main__":
    main()
