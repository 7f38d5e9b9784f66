"""The one training loop."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from knuckleflow import checkpoints, hardware
from knuckleflow.anatomy import Array


class TrainingDiverged(ArithmeticError):
    """The loss stopped being a number."""


@dataclass(frozen=True)
class Schedule:
    """AdamW's peak rates, under a warm-up over the first twentieth of the steps and a cosine decay."""

    steps: int
    learning_rate: float
    backbone_rate: float
    seed: int

    def share(self, step: int) -> float:
        return min(1.0, 20 * (step + 1) / self.steps) * (1 + math.cos(math.pi * step / self.steps)) / 2


def _optimiser(model: nn.Module, backbones: Iterable[nn.Module], schedule: Schedule) -> torch.optim.AdamW:
    pretrained = {parameter for backbone in backbones for parameter in backbone.parameters()}
    learning = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [
        {"params": [p for p in learning if p in pretrained], "peak": schedule.backbone_rate},
        {"params": [p for p in learning if p not in pretrained], "peak": schedule.learning_rate},
    ]
    return torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=0.02, fused=True)


def learn(
    name: str,
    model: nn.Module,
    backbones: Iterable[nn.Module],
    loss_of: Callable[[Tensor, Tensor], Tensor],
    batches: Callable[[int], tuple[Array, Array]],
    schedule: Schedule,
    *,
    precision: hardware.Precision | None = None,
    checkpoint: Path | None = None,
    checkpoint_seconds: float = 60,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> list[float]:
    """Train a model on each step's pixels and truth, and give each step's loss.

    Training resumes from `checkpoint` if that file exists, and keeps it up to date.
    """
    precision, device = precision or hardware.fastest_precision(), hardware.device()
    hardware.place(model).train()
    optimiser = _optimiser(model, backbones, schedule)
    scaler = torch.amp.GradScaler(device.type, enabled=precision == "float16")
    losses = checkpoints.restore(checkpoint, model, optimiser) if checkpoint else []

    saved = time.monotonic()
    steps = range(len(losses), schedule.steps)
    for step, (pixels, truth) in zip(steps, hardware.prefetch(batches, steps), strict=True):
        torch.manual_seed(schedule.seed * schedule.steps + step)
        for group in optimiser.param_groups:
            group["lr"] = group["peak"] * schedule.share(step)
        with hardware.autocast(precision):
            loss = loss_of(hardware.to_batch(pixels), hardware.upload(truth))
        losses.append(loss.item())
        if not math.isfinite(losses[-1]):
            raise TrainingDiverged(
                f"{name}: the loss is {losses[-1]} at step {step + 1} of {schedule.steps}; "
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
        progress(step + 1, schedule.steps)
    model.eval()
    return losses
