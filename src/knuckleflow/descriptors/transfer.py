"""Fine-tuning a pretrained network to tell knuckles apart."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
import timm
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from knuckleflow.anatomy import KNUCKLES, Array
from knuckleflow.descriptors.crops import knuckle_crops
from knuckleflow.descriptors.network import FineTuned
from knuckleflow.detectors.inputs import recolour, warp
from knuckleflow.errors import InputError
from knuckleflow.images import Photo
from knuckleflow.learning import Schedule, learn
from knuckleflow.pretrained import input_options, pretrained_network

_TEMPERATURE, _CACHED_BYTES = 0.1, 10**9
_TOGETHER = 4  # knuckles from each two photographs: they share their light, which is then no clue


class Embedder(nn.Sequential):
    """A backbone's pooled features, centred and projected. Each crop's brightness and contrast are taken out first."""

    def __init__(self, settings: FineTuned, *, pretrained: bool) -> None:
        options: dict[str, Any] = input_options(settings.backbone, settings.size) | {"num_classes": 0}
        backbone: Any = (pretrained_network if pretrained else timm.create_model)(settings.backbone, **options)
        width = backbone.head_hidden_size
        super().__init__(
            nn.InstanceNorm2d(3), backbone, nn.BatchNorm1d(width), nn.Linear(width, settings.length, False)
        )

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        """Each crop must pick those of its own knuckle out of the batch, by their cosines."""
        features = self(images)
        with torch.autocast(images.device.type, enabled=False):
            unit, others = normalize(features.float()), ~torch.eye(len(labels), dtype=torch.bool, device=labels.device)
            logits = (unit @ unit.T / _TEMPERATURE).masked_fill(~others, -torch.inf)
            return -logits.log_softmax(1)[others & (labels[:, None] == labels)].mean()


def _varied(crop: Array, rng: np.random.Generator) -> Array:
    size = len(crop)
    matrix: Array = cv2.getRotationMatrix2D((size / 2, size / 2), rng.normal(0, 4), np.exp(rng.normal(0, 0.05)))
    matrix[:, 2] += rng.normal(0, 0.04 * size, 2)
    return recolour(warp(crop, matrix, (size, size), border=None), rng)


class _Pairs:
    """Batches that hold each of their knuckles twice, and depend on the seed and the step alone."""

    def __init__(self, settings: FineTuned, photos: Sequence[Photo], boxes: Array, identities: Array) -> None:
        self.settings, self.photos, self.boxes = settings, photos, boxes
        usable = np.flatnonzero(np.isfinite(boxes[..., 0]).sum(axis=1) >= _TOGETHER)
        hands = np.unique(identities[usable], return_inverse=True)[1]
        self.hands = np.split(usable[np.argsort(hands, kind="stable")], np.bincount(hands).cumsum()[:-1])
        if len(self.hands) < 2:
            raise InputError("fine-tuning needs two hands or more, and the detector found fewer in its images")
        self.crops = lru_cache(_CACHED_BYTES // (len(KNUCKLES) * 3 * settings.size**2))(self._crops)

    def _crops(self, image: int) -> dict[int, Array]:
        crops, found = knuckle_crops(self.photos[image], self.boxes[image], self.settings.size, self.settings.crop)
        return dict(zip(np.flatnonzero(found).tolist(), crops, strict=True))

    def __call__(self, step: int) -> tuple[Array, Array]:
        rng, views = np.random.default_rng([self.settings.seed, step]), []
        # The same knuckles of every hand, or telling a base knuckle from a minor one would do.
        order = rng.permutation(len(KNUCKLES)).tolist()
        for hand in np.resize(rng.permutation(len(self.hands)), self.settings.batch_size // (2 * _TOGETHER)):
            first, second = (self.crops(int(image)) for image in np.resize(rng.permutation(self.hands[hand]), 2))
            second = second if first.keys() & second.keys() else first
            for knuckle in [each for each in order if each in first and each in second][:_TOGETHER]:
                views += [(_varied(crops[knuckle], rng), hand * len(KNUCKLES) + knuckle) for crops in (first, second)]
        return np.stack([pixels for pixels, _ in views]), np.array([label for _, label in views])


def fine_tune(
    settings: FineTuned, photos: Sequence[Photo], boxes: Array, identities: Array, **options: Any
) -> tuple[Embedder, list[float]]:
    """Train on photos, their (n, 12, 4) boxes and whose hand each shows. `options` go to `learn`."""
    batches = _Pairs(settings, photos, boxes, identities)
    torch.manual_seed(settings.seed)
    model = Embedder(settings, pretrained=True)
    schedule = Schedule(settings.steps, settings.learning_rate, settings.backbone_rate, settings.seed)
    return model, learn(settings.backbone, model, [model[1]], model.loss, batches, schedule, **options)
