"""These run on a GPU where there is one."""

import copy

import pytest
import torch
from torch import nn

from knuckleflow import hardware, registry
from knuckleflow.detectors.base import build_detector
from knuckleflow.folding import fold
from knuckleflow.study.recipes import detector_settings


def unsettled(network):
    """With norms that are far from identities."""
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            for values, low, high in ((module.weight, 0.4, 0.8), (module.running_var, 0.8, 2)):
                values.data.uniform_(low, high)
            for values in (module.bias, module.running_mean):
                values.data.normal_(0, 0.2)
    return hardware.place(network).eval()


def norms(network):
    return sum(isinstance(module, nn.BatchNorm2d) for module in network.modules())


@pytest.fixture(autouse=True)
def exact(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.mark.parametrize("architecture", registry.DETECTORS)
def test_a_folded_detector_has_no_norm_and_the_same_maps(architecture):
    settings = detector_settings(architecture, "light", {"size": 64, "pretrained": False})
    model, images = unsettled(build_detector(settings)), torch.rand(2, 3, 64, 64, device=hardware.device())
    maps = model.network.backbone if architecture.startswith("frcnn") else model
    with torch.no_grad():
        expected = maps(images)
        fold(model, model.detect, 64, "float32")
        torch.testing.assert_close(maps(images), expected, rtol=1e-3, atol=1e-3)
    assert norms(model) == 0


class Wired(nn.Module):
    def __init__(self, wiring):
        super().__init__()
        self.conv, self.norm, self.other, self.wiring = (
            nn.Conv2d(3, 3, 3, padding=1),
            nn.BatchNorm2d(3),
            nn.BatchNorm2d(3),
            wiring,
        )
        self.alias = self.norm

    def forward(self, images):
        return self.wiring(self, images)


@pytest.mark.parametrize(
    ("wiring", "left"),
    [
        (lambda net, x: net.norm(net.conv(x)), 1),
        (lambda net, x: net.alias(net.conv(x)), 1),
        (lambda net, x: net.norm(y := net.conv(x)) + y, 2),
        (lambda net, x: torch.cat([y := net.conv(x), net.norm(y)]), 2),
        (lambda net, x: (net.norm(y := net.conv(x)), y), 2),
        (lambda net, x: net.norm(net.conv(x).relu_()), 2),
        (lambda net, x: net.norm(net.conv(x)) + net.other(net.conv(x)), 2),
        (lambda net, x: net.norm(net.conv(x)) + net.norm(x), 2),
    ],
)
def test_a_pair_is_folded_only_if_nothing_else_uses_it(wiring, left):
    original, images = unsettled(Wired(wiring)), torch.rand(2, 3, 8, 8, device=hardware.device())
    folded = copy.deepcopy(original)
    fold(folded, folded, 8, "float32")
    assert norms(folded) == left
    torch.testing.assert_close(folded(images), original(images))


def test_in_mixed_precision_the_heatmap_keeps_its_head_in_float32():
    model = unsettled(build_detector(detector_settings("heatmap", "light", {"size": 64, "pretrained": False})))
    images = torch.rand(2, 3, 64, 64, device=hardware.device())
    with torch.no_grad():
        expected = model(images)
        fold(model, model.detect, 64, "bfloat16")
        with hardware.autocast("bfloat16"):
            torch.testing.assert_close(model(images), expected, rtol=0.01, atol=0.01)
    assert (model.merge[0].weight.dtype, model.head.weight.dtype) == (torch.bfloat16, torch.float32)
