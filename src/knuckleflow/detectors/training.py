"""Training a detector."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from knuckleflow import hardware
from knuckleflow.anatomy import Array
from knuckleflow.boxes import mirror
from knuckleflow.detectors.base import Detector, build_detector
from knuckleflow.detectors.inputs import augment, rotation_for
from knuckleflow.detectors.scenes import Example, scene
from knuckleflow.images import Photo
from knuckleflow.learning import Schedule, learn
from knuckleflow.study.settings import DetectorSettings

_CACHED_PIXELS = 400_000_000
_HEADROOM = 1.25  # Images are kept this much larger than the input, for views that zoom in.


class _Batches:
    """Augmented batches that depend on the seed and the step alone, so a resumed run sees the same ones."""

    def __init__(self, photos: Sequence[Photo], truth: Array, settings: DetectorSettings) -> None:
        self.photos, self.truth, self.settings = photos, truth, settings
        self.longest = round(settings.size * _HEADROOM * (2 if settings.second_pass else 1))
        self.example = lru_cache(_CACHED_PIXELS // (9 if settings.any_hand else 1) // self.longest**2)(self._example)
        hands = []
        for example in hardware.prefetch(self.example, range(len(photos))):
            hands.append(example.boxes * settings.size / max(example.pixels.shape[:2]))
        self.hands = np.stack(hands)  # (n, 12, 4) at the input's scale
        self.rotation = rotation_for(self.hands) if settings.rotation == "auto" else settings.rotation

    def _example(self, index: int) -> Example:
        pixels, size = self.photos[index].read(self.longest)
        boxes = mirror(self.truth[index], size[0]) if self.photos[index].mirrored else self.truth[index]
        return Example(pixels, boxes * np.tile(np.divide(pixels.shape[1::-1], size), 2))

    def _view(self, example: Example, rng: np.random.Generator) -> tuple[Array, Array]:
        if self.settings.any_hand:
            return scene(example, self.settings.size, self.rotation, self.settings.second_pass, rng)
        return augment(example.pixels, example.boxes, self.settings.size, self.rotation, rng)

    def __call__(self, step: int) -> tuple[Array, Array]:
        settings = self.settings
        rng = np.random.default_rng([settings.seed, step])
        chosen = rng.choice(len(self.photos), settings.batch_size, replace=len(self.photos) < settings.batch_size)
        views = [self._view(self.example(int(index)), rng) for index in chosen]
        return np.stack([pixels for pixels, _ in views]), np.stack([boxes for _, boxes in views]).astype(np.float32)


def train(
    settings: DetectorSettings, photos: Sequence[Photo], truth: Array, *, plugins: Path | None = None, **options: Any
) -> tuple[Detector, list[float]]:
    """Train on photos and their unmirrored (n, 12, 4) boxes. Gives the model and its losses, by `learn`."""
    batches = _Batches(photos, truth, settings)
    torch.manual_seed(settings.seed)
    model = build_detector(settings, plugins)
    sizes = (batches.hands[..., 2:] - batches.hands[..., :2]).reshape(-1, 2)
    model.prepare(sizes[np.isfinite(sizes[:, 0])])
    schedule = Schedule(settings.steps, settings.learning_rate, settings.backbone_rate, settings.seed)
    return model, learn(settings.architecture, model, model.backbones(), model.loss, batches, schedule, **options)
