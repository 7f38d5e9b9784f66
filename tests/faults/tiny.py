"""A plug-in that trains in a moment. It notes each step in `events`, and misbehaves as `faults.json` says."""

import json
import logging
import os
import time
from pathlib import Path

import torch

from knuckleflow.detectors.base import Detections, Detector
from knuckleflow.errors import InputError

HERE = Path(__file__).parent


def _fault(event, count):
    fault = json.loads((HERE / "faults.json").read_text()).get(event)
    return fault["do"] if fault and fault.get("from", 1) <= count <= fault.get("to", count) else None


class Tiny(Detector):
    def __init__(self, settings):
        super().__init__(settings)
        self.layer = torch.nn.Linear(3 * 4 * 4, 12 * 4)

    def _note(self, kind):
        event = f"{self.settings.options['name']} {kind}"
        with (HERE / "events").open("a") as file:
            file.write(f"{event}:{os.getpid()}\n")
        count = (HERE / "events").read_text().count(f"{event}:")
        while (fault := _fault(event, count)) == "hang":
            time.sleep(0.1)
        if fault == "die":
            os.kill(os.getpid(), 9)
        if fault == "raise":
            logging.getLogger("knuckleflow.tiny").warning("the mount looks stale")
            raise OSError("the file server <b>blinked</b>")
        if fault == "refuse":
            raise InputError("this input will never do")

    def _boxes(self, images):
        shifts = self.layer(torch.nn.functional.adaptive_avg_pool2d(images, 4).flatten(1)).float().view(-1, 12, 4)
        return (torch.tensor([0.35, 0.35, 0.65, 0.65]) + shifts.tanh() / 8) * self.settings.size

    def loss(self, images, truth):
        self._note("step")
        return (self._boxes(images) - truth.nan_to_num()).abs().mean()

    def detect(self, images):
        self._note("batch")
        return [Detections(boxes, torch.arange(12), torch.full((12,), 0.9)) for boxes in self._boxes(images)]
