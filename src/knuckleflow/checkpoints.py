"""A model's weights, or a training run's whole state, as one safetensors file."""

import logging
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from safetensors.torch import save as serialise
from torch import nn

from knuckleflow.store.atomic import replacing

logger = logging.getLogger(__name__)


def save_weights(model: nn.Module, path: Path) -> None:
    """Written as bytes so that the file gets the usual permissions, and the store's group can read it."""
    path.write_bytes(serialise({name: tensor.contiguous() for name, tensor in model.state_dict().items()}))


def save(path: Path, model: nn.Module, optimiser: torch.optim.Optimizer, losses: list[float]) -> None:
    """Write the weights, the optimiser's moments and the losses so far."""
    tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    for name, parameter in model.named_parameters():
        tensors |= {f"optimiser/{name}/{part}": tensor for part, tensor in optimiser.state.get(parameter, {}).items()}
    tensors["losses"] = torch.tensor(losses, dtype=torch.float64)
    with replacing(path) as temporary:
        save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, temporary)


def restore(path: Path, model: nn.Module, optimiser: torch.optim.Optimizer) -> list[float]:
    """Load what `save` wrote and give the losses. A missing or damaged file changes nothing and gives none."""
    try:
        tensors = load_file(path)
    except FileNotFoundError:
        return []
    except SafetensorError as error:
        logger.warning("%s is damaged (%s); training starts again", path, error)
        return []
    model.load_state_dict({name: tensors[f"model/{name}"] for name in model.state_dict()})
    parameters = dict(model.named_parameters())
    for key, tensor in tensors.items():
        if key.startswith("optimiser/"):
            _, name, part = key.split("/")
            parameter = parameters[name]
            # The fused optimiser needs each moment in its parameter's memory layout.
            moment = torch.empty_like(parameter).copy_(tensor) if part != "step" else tensor.to(parameter.device)
            optimiser.state[parameter][part] = moment
    logger.info("Resuming after step %d", len(tensors["losses"]))
    return list(tensors["losses"].tolist())
