"""The one training loop."""

import math
import time
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from knuckleflow import hardware
from knuckleflow.anatomy import Array
from knuckleflow.boxes import mirror
from knuckleflow.detectors import checkpoints
from knuckleflow.detectors.base import Detector, build_detector
from knuckleflow.detectors.inputs import augment, rotation_for
from knuckleflow.detectors.scenes import Example, scene
from knuckleflow.images import Photo
from knuckleflow.study.settings import DetectorSettings

_CACHED_PIXELS = 400_000_000
_HEADROOM = 1.25  # Images are kept this much larger than the input, for views that zoom in.


class TrainingDiverged(ArithmeticError):
    """The loss stopped being a number."""


class _Batches:
    """Augmented batches that depend on the seed and the step alone, so a resumed run sees the same ones."""

    def __init__(self, photos: Sequence[Photo], truth: Array, settings: DetectorSettings) -> None:
        self.photos, self.truth, self.settings = photos, truth, settings
        self.longest = round(settings.size * _HEADROOM * (2 if settings.second_pass else 1))
        self.example = lru_cache(_CACHED_PIXELS // (5 if settings.any_hand else 1) // self.longest**2)(self._example)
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


def _optimiser(model: Detector) -> torch.optim.AdamW:
    pretrained = {parameter for backbone in model.backbones() for parameter in backbone.parameters()}
    learning = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [
        {"params": [p for p in learning if p in pretrained], "peak": model.settings.backbone_rate},
        {"params": [p for p in learning if p not in pretrained], "peak": model.settings.learning_rate},
    ]
    return torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=0.02, fused=True)


def _schedule(step: int, steps: int) -> float:
    """The share of the peak rate: a warm-up over the first twentieth, under a cosine decay."""
    return min(1.0, 20 * (step + 1) / steps) * (1 + math.cos(math.pi * step / steps)) / 2


def train(
    settings: DetectorSettings,
    photos: Sequence[Photo],
    truth: Array,
    *,
    precision: hardware.Precision | None = None,
    plugins: Path | None = None,
    checkpoint: Path | None = None,
    checkpoint_seconds: float = 60,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> tuple[Detector, list[float]]:
    """Train on photos and their unmirrored (n, 12, 4) boxes, and give the model and each step's loss.

    Training resumes from `checkpoint` if that file exists, and keeps it up to date.
    """
    precision, device = precision or hardware.fastest_precision(), hardware.device()
    batches = _Batches(photos, truth, settings)
    torch.manual_seed(settings.seed)
    model = build_detector(settings, plugins)
    sizes = (batches.hands[..., 2:] - batches.hands[..., :2]).reshape(-1, 2)
    model.prepare(sizes[np.isfinite(sizes[:, 0])])
    model.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    optimiser = _optimiser(model)
    scaler = torch.amp.GradScaler(device.type, enabled=precision == "float16")
    losses = checkpoints.restore(checkpoint, model, optimiser) if checkpoint else []

    saved = time.monotonic()
    steps = range(len(losses), settings.steps)
    for step, (pixels, boxes) in zip(steps, hardware.prefetch(batches, steps), strict=True):
        torch.manual_seed(settings.seed * settings.steps + step)
        for group in optimiser.param_groups:
            group["lr"] = group["peak"] * _schedule(step, settings.steps)
        with hardware.autocast(precision):
            loss = model.loss(hardware.to_batch(pixels), torch.from_numpy(boxes).to(device))
        losses.append(loss.item())
        if not math.isfinite(losses[-1]):
            raise TrainingDiverged(
                f"{settings.architecture}: the loss is {losses[-1]} at step {step + 1} of {settings.steps}; "
                "lower `learning_rate` and `backbone_rate`, or set `precision: float32`"
            )
        scaler.scale(loss).backward()
        scaler.unscale_(optimiser)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 10.0, foreach=True)
        scaler.step(optimiser)
        scaler.update()
        optimiser.zero_grad()
        if checkpoint and time.monotonic() - saved >= checkpoint_seconds:
            checkpoints.save(checkpoint, model, optimiser, losses)
            saved = time.monotonic()
        progress(step + 1, settings.steps)
    return model.eval(), losses
