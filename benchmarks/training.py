"""Images a second in training, beside a plain float32 loop with a DataLoader.

Both have the same network, frozen stages, loss, augmentation and cached images. The first steps are not timed.
"""

import argparse
import time
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, RandomSampler

from knuckleflow.datasets.selection import Selection
from knuckleflow.detectors.base import build_detector
from knuckleflow.detectors.inputs import augment
from knuckleflow.detectors.training import train
from knuckleflow.study.recipes import detector_settings
from knuckleflow.study.settings import DetectorSettings

from material import PAPERS, Material
from measure import hardware
from plain import DEVICE, loader

WARM = 3


class Augmented(Dataset[Any]):
    def __init__(self, images: Selection, size: int) -> None:
        self.size, self.hands = size, []
        for photo, boxes in zip(images.photos(), images.truth(), strict=True):
            pixels, (width, _) = photo.read(round(1.25 * size))
            self.hands.append((pixels, boxes * pixels.shape[1] / width))

    def __len__(self) -> int:
        return len(self.hands)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        pixels, boxes = augment(*self.hands[index], self.size, 20, np.random.default_rng())
        return torch.from_numpy(pixels).permute(2, 0, 1).contiguous(), torch.from_numpy(boxes).float()


def plain(settings: DetectorSettings, images: Selection) -> list[float]:
    """The time at which each step ended."""
    hands, model, ends = Augmented(images, settings.size), build_detector(settings), []
    model.prepare(np.concatenate([(boxes[:, 2:] - boxes[:, :2]) / 1.25 for _, boxes in hands.hands]))
    model.to(DEVICE).train()
    optimiser = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], 1e-4)
    sampler = RandomSampler(hands, num_samples=settings.steps * settings.batch_size)
    for pixels, boxes in loader(hands, settings.batch_size, sampler=sampler):
        optimiser.zero_grad()
        loss = model.loss(pixels.to(DEVICE, non_blocking=True) / 255, boxes.to(DEVICE, non_blocking=True))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 10.0)
        optimiser.step()
        loss.item()
        ends.append(time.perf_counter())
    return ends


def ours(settings: DetectorSettings, images: Selection) -> list[float]:
    ends: list[float] = []
    train(settings, images.photos(), images.truth(), progress=lambda *_: ends.append(time.perf_counter()))
    return ends


def rate(loop: Any, settings: DetectorSettings, images: Selection) -> float:
    ends = loop(settings, images)
    return float((len(ends) - WARM) * settings.batch_size / (ends[-1] - ends[WARM - 1]))


def compare(material: Material, steps: int) -> None:
    images = material.training_images()
    for name in PAPERS:
        settings = detector_settings(name, "light", {"steps": WARM + steps, "pretrained": material.pretrained})
        peer, own = rate(plain, settings, images), rate(ours, settings, images)
        print(f"training {name}: {own:.1f} images a second; the plain loop {peer:.1f}; {own / peer:.2f}x", flush=True)


if __name__ == "__main__":
    print(hardware())
    compare(Material.parse(argparse.ArgumentParser(description=__doc__))[0], steps=12)
