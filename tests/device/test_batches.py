"""Whole batches at once give what torchvision gives image by image. These run on a GPU where there is one."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision.ops import batched_nms

from knuckleflow import hardware, registry
from knuckleflow.detectors.base import Detections, build_detector
from knuckleflow.detectors.candidates import best_few
from knuckleflow.study.recipes import detector_settings

IN_PLACE = np.tile(np.eye(3)[:2], (8, 1, 1))


def untrained(architecture, **overrides):
    torch.manual_seed(0)
    model = build_detector(
        detector_settings(architecture, "smoke", {"pretrained": False, "backbone": "resnet18"} | overrides)
    )
    model.prepare(np.random.default_rng(0).uniform(8, 24, (40, 2)))
    return hardware.place(model).eval()


@pytest.mark.parametrize("seed", range(10))
def test_the_best_few_are_those_of_torchvisions_suppression(seed):
    torch.manual_seed(seed)
    found = []
    for count in (200, 0, 1, 30):
        corners, scores = torch.rand(count, 2) * 12, torch.randperm(count) / 200
        found.append(Detections(torch.cat([corners, corners + 20], 1), torch.randint(12, [count]), scores))
    for (boxes, knuckles, scores), ours in zip(found, best_few(found, IN_PLACE), strict=True):
        kept = [box for box in batched_nms(boxes, scores, knuckles, 0.5).tolist() if scores[box] >= 0.001]
        kept = [box for place, box in enumerate(kept) if (knuckles[kept[:place]] == knuckles[box]).sum() < 3]
        assert ours.knuckles.tolist() == knuckles[kept].tolist()
        np.testing.assert_allclose(ours.boxes, boxes[kept], atol=1e-4)


@pytest.mark.parametrize("proposals", [4, 16, 500])
def test_faster_rcnn_detects_as_torchvision_does(proposals, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setattr("knuckleflow.detectors.frcnn._SUPPRESSED_AT_ONCE", 400)
    model, images = untrained("frcnn50", proposals=proposals), torch.rand(3, 3, 96, 96, device=hardware.device())
    model.network.roi_heads.detections_per_img = 10_000
    with torch.inference_mode():
        theirs = [Detections(each["boxes"], each["labels"] - 1, each["scores"]) for each in model(images)]
        ours = model.detect(images)
    for found, expected in zip(best_few(ours, IN_PLACE), best_few(theirs, IN_PLACE), strict=True):
        assert len(expected.scores) >= 12
        np.testing.assert_allclose(found.scores, expected.scores, atol=1e-6)
        np.testing.assert_allclose(found.best().boxes, expected.best().boxes, atol=1e-3)


class Waits(TorchDispatchMode):
    """Counts the operations whose result the host must see before it can go on."""

    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        masked = func is torch.ops.aten.index.Tensor and any(
            each is not None and each.dtype == torch.bool for each in args[1]
        )
        self.count += masked or func.overloadpacket.__name__ in (
            "_local_scalar_dense",
            "nonzero",
            "nms",
            "masked_select",
        )
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("architecture", registry.DETECTORS)
def test_more_images_take_no_more_waiting_for_the_device(architecture):
    model, counts = untrained(architecture), []
    for images in (1, 1, 6):  # The first call sets some things up.
        with torch.no_grad(), Waits() as waits:
            found = model.detect(torch.rand(images, 3, 96, 96, device=hardware.device()))
            found[0].scores.sum().item()
        counts.append(waits.count)
    assert 1 <= counts[1] == counts[2]
