"""Any timm network as feature maps at strides 8, 16 and 32, and the top-down path that merges them."""

from typing import Any, Self

import timm
from torch import Tensor, nn
from torch.nn.functional import interpolate
from torchvision.ops import Conv2dNormActivation

from knuckleflow.errors import InputError
from knuckleflow.pretrained import Normalise, check_name, input_options, pretrained_network
from knuckleflow.study.settings import DetectorSettings

STRIDES = (8, 16, 32)


class Backbone(nn.Module):
    """The settings' timm network, untrained until `load_pretrained`."""

    def __init__(self, settings: DetectorSettings, strides: tuple[int, ...] = STRIDES) -> None:
        super().__init__()
        check_name(settings.backbone)
        self.settings, self.strides = settings, strides
        self.options: dict[str, Any] = {"features_only": True} | input_options(settings.backbone, settings.size)
        self.network: Any = timm.create_model(settings.backbone, **self.options)
        info: Any = self.network.feature_info
        reductions = info.reduction()
        if reductions[-1] > strides[-1] >= reductions[0]:  # The stages that no map needs aren't built.
            self.options["out_indices"] = [level for level, stride in enumerate(reductions) if stride <= strides[-1]]
            self.network = timm.create_model(settings.backbone, **self.options)
        self.normalise = Normalise(self.network)
        info = self.network.feature_info
        self.levels = {stride: level for level, stride in enumerate(info.reduction())}
        if not self.levels.keys() >= set(strides):
            raise InputError(f"the backbone {settings.backbone} has strides {info.reduction()}; needed: {strides}")
        self.channels = [info.channels()[self.levels[stride]] for stride in strides]
        self.frozen = self._early_modules(settings.frozen_stages if settings.pretrained else 0)
        for module in self.frozen:
            module.requires_grad_(False)

    def _early_modules(self, stages: int) -> list[nn.Module]:
        """The leaves up to the end of the stage with stride 2 ** stages."""
        modules = [(name.replace(".", "_") + "_", module) for name, module in self.network.named_modules()]
        info = self.network.feature_info
        ends = tuple(
            info.module_name()[level].replace(".", "_") + "_" for s, level in self.levels.items() if 1 < s <= 2**stages
        )
        last = max((i for i, (name, _) in enumerate(modules) if name.startswith(ends)), default=0)
        return [module for _, module in modules[1 : last + 1] if not list(module.children())]

    def load_pretrained(self) -> None:
        """Start from pretrained weights.

        When growing from a shallower ResNet, timm's zeroed last norm makes each extra block an identity.
        """
        if self.settings.pretrained:
            name = self.settings.grow_from or self.settings.backbone
            weights = pretrained_network(name, **self.options).state_dict()
            if self.network.load_state_dict(weights, strict=False).unexpected_keys:
                raise InputError(f"{self.settings.backbone} can't grow from {name}: it lacks some of its layers")

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.frozen:
            module.eval()
        return self

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.network(self.normalise(images))
        maps = [maps[self.levels[stride]] for stride in self.strides]
        channels_last = getattr(self.network, "output_fmt", "NCHW") == "NHWC"
        return [features.permute(0, 3, 1, 2) for features in maps] if channels_last else maps


def convolution(inputs: int, outputs: int, kernel: int) -> nn.Module:
    """Convolution, batch norm and leaky ReLU: the YOLO papers' block."""
    block: nn.Module = Conv2dNormActivation(inputs, outputs, kernel, activation_layer=nn.LeakyReLU)
    return block


class TopDown(nn.Module):
    """Carries the view of the whole hand, which tells fingers apart, from the coarse maps to the fine ones."""

    def __init__(self, channels: list[int], width: int) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(convolution(count, width, 1) for count in channels)
        self.merge = nn.ModuleList(convolution(width, width, 3) for _ in channels)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        merged: list[Tensor] = []
        for level in reversed(range(len(maps))):
            features = self.lateral[level](maps[level])
            if merged:
                features = features + interpolate(merged[0], scale_factor=2)
            merged.insert(0, self.merge[level](features))
        return merged
