"""Pretrained timm networks, from the Hugging Face hub or its local cache."""

import logging
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from torch import nn

from knuckleflow.errors import InputError

_FILE = "model.safetensors"


def check_name(name: str) -> None:
    """Refuse a name that timm doesn't know."""
    if not timm.is_model(name):
        raise InputError(f"timm has no network named '{name}'")


def weights_file(name: str) -> Path:
    """Fetch a network's weights unless they are cached."""
    check_name(name)
    try:
        config = timm.models.get_pretrained_cfg(name, allow_unregistered=False)
        repository = config and config.hf_hub_id
        if not repository:
            raise LookupError("timm lists none on the hub")
        cached = try_to_load_from_cache(repository, _FILE)
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, _FILE))
    except Exception as error:
        raise InputError(
            f"can't get the pretrained weights of '{name}' ({type(error).__name__}: {str(error).splitlines()[0]}); "
            "connect to huggingface.co, copy them into its cache, or name another `backbone`"
        ) from error


def input_options(name: str, size: int) -> dict[str, Any]:
    """What a network must be told of its input. Transformers are built for one size."""
    config = timm.models.get_pretrained_cfg(name)
    return {"img_size": size} if config and config.fixed_input_size else {}


def pretrained_network(name: str, **options: Any) -> nn.Module:
    """A timm network with its pretrained weights."""
    logging.getLogger("timm.models._builder").setLevel(logging.ERROR)  # It warns of a classifier that isn't wanted.
    return timm.create_model(name, pretrained=True, pretrained_cfg_overlay={"file": weights_file(name)}, **options)


class Normalise(nn.Module):
    """Scales images from 0..1 as a timm network was trained. The statistics are saved with the weights."""

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, network: Any) -> None:
        super().__init__()
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(network.pretrained_cfg[name]).view(3, 1, 1))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return (images - self.mean) / self.std
