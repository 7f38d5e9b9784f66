"""What every detector provides, a lab's own included."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from knuckleflow import registry
from knuckleflow.anatomy import Array
from knuckleflow.detectors.backbone import Backbone
from knuckleflow.errors import InputError
from knuckleflow.study.settings import DetectorSettings


class Detections(NamedTuple):
    """One image's boxes (n, 4) in input pixels, their classes (n,) and their scores (n,) from 0 to 1."""

    boxes: Tensor
    knuckles: Tensor
    scores: Tensor


class Detector(nn.Module, ABC):
    """A network that finds the twelve knuckles.

    Images are (n, 3, size, size) RGB from 0 to 1. Truth is (n, 12, 4) corners in input pixels, in the order of
    `KNUCKLES`, with NaN for an absent knuckle. The constructor must need only the settings: whatever else the model
    learns goes into parameters and buffers, which are what is saved.
    """

    least_score = 0.001  # of a box that it gives; 0.5 for a detector whose score is the probability of being there

    def __init__(self, settings: DetectorSettings) -> None:
        super().__init__()
        self.settings = settings

    def prepare(self, sizes: Array) -> None:
        """Get ready to train, given the (n, 2) widths and heights of the training boxes in input pixels."""
        for backbone in self.backbones():
            backbone.load_pretrained()

    def backbones(self) -> list[Backbone]:
        """The pretrained parts, which learn at `backbone_rate`."""
        return [module for module in self.modules() if isinstance(module, Backbone)]

    @abstractmethod
    def loss(self, images: Tensor, truth: Tensor) -> Tensor:
        """The scalar to minimise."""

    @abstractmethod
    def detect(self, images: Tensor) -> list[Detections]:
        """Candidates for each image. They may overlap: suppression comes afterwards."""


def detector_class(architecture: str, plugins: Path | None = None) -> type[Detector]:
    """Look up a registered name or a `module:attribute`, whose module may lie in the folder `plugins`."""
    found = registry.load(registry.DETECTORS, architecture, plugins)
    if not (isinstance(found, type) and issubclass(found, Detector)):
        raise InputError(f"{architecture} is not a subclass of knuckleflow.detectors.base.Detector")
    return found


def build_detector(settings: DetectorSettings, plugins: Path | None = None) -> Detector:
    """An untrained detector, or an `InputError` that says why its settings give none."""
    detector = detector_class(settings.architecture, plugins)
    with _blaming(settings):
        return detector(settings)


def check_detector(settings: DetectorSettings, plugins: Path | None = None) -> None:
    """Raise `InputError` unless a detector can be built, and its backbones get their weights and take its input."""
    for backbone in build_detector(settings, plugins).backbones():
        with _blaming(settings), torch.inference_mode():
            backbone.load_pretrained()
            backbone.eval()(torch.zeros(1, 3, settings.size, settings.size))


@contextmanager
def _blaming(settings: DetectorSettings) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error!s:.300}"
        raise InputError(f"can't build {settings.architecture} on {settings.backbone}: {cause}") from error
