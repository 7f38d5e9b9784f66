"""Readying a trained network for inference: each batch norm goes into the convolution before it."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import torch
from timm.layers.norm_act import BatchNormAct2d
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from knuckleflow import hardware

_NORMS = (nn.BatchNorm2d, BatchNormAct2d)


def _tensors(values: Iterable[Any]) -> list[Tensor]:
    flat = (each for value in values for each in (value if isinstance(value, list | tuple) else [value]))
    return [each for each in flat if isinstance(each, Tensor)]


class _Watch(TorchFunctionMode):
    """Sees how often each tensor is used. Unlike torch.fx, it disturbs no other thread."""

    def __init__(self) -> None:
        self.uses: Counter[Tensor] = Counter()  # of kernels and running means
        self.reads: Counter[Tensor] = Counter()  # of what each kernel gave
        self.pairs: dict[Tensor, tuple[Tensor, torch.dtype]] = {}  # the kernel before each running mean
        self._kernels = WeakTensorKeyDictionary()  # by what they gave

    def count(self, values: Iterable[Any]) -> None:
        tensors = _tensors(values)
        self.uses.update(each for each in tensors if isinstance(each, nn.Parameter))
        self.reads.update(self._kernels[each] for each in tensors if each in self._kernels)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if _tensors([result]) or result is None:  # Asking for a shape is no use of the values.
            self.count([*args, *(kwargs or {}).values()])
        if func is torch.conv2d and len(args) > 1:
            self._kernels[result] = args[1]
        elif func is nn.functional.batch_norm and args[1] is not None:
            self.uses[args[1]] += 1
            if args[0] in self._kernels:
                self.pairs[args[1]] = self._kernels[args[0]], args[0].dtype
        return result


def fold(network: nn.Module, run: Callable[[Tensor], Any], size: int, precision: hardware.Precision) -> None:
    """Change a network in place, and put it on the device. After this it can't be trained or saved.

    `run` is how it is called on square images. A pair is folded only if nothing else reads what passes between them.
    """
    hardware.place(network).eval()
    blank = torch.zeros(1, 3, size, size, device=hardware.device())
    with torch.inference_mode(), hardware.autocast(precision), _Watch() as watch:
        output = run(blank)
    watch.count([output])
    convolutions: dict[Tensor, nn.Conv2d] = {each.weight: each for each in network.modules() if type(each) is nn.Conv2d}
    norms: dict[Any, Any] = {each.running_mean: each for each in network.modules() if type(each) in _NORMS}
    replacements: dict[nn.Module, nn.Module] = {}
    for mean, (kernel, dtype) in watch.pairs.items():
        if (
            kernel in convolutions
            and mean in norms
            and watch.uses[kernel] == watch.uses[mean] == watch.reads[kernel] == 1
        ):
            # In the precision that it runs in, or mixed precision would convert its weights for every batch.
            replacements[convolutions[kernel]] = fuse_conv_bn_eval(convolutions[kernel], norms[mean]).to(dtype)
            replacements[norms[mean]] = getattr(norms[mean], "act", nn.Identity())
    for name, module in list(network.named_modules(remove_duplicate=False)):
        if module in replacements:
            network.set_submodule(name, replacements[module])
