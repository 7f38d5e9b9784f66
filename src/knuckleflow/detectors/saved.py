"""A trained model as a folder: its weights, and a card with all that is needed to rebuild and feed it."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field, ValidationError

from knuckleflow.anatomy import Side
from knuckleflow.errors import InputError, explain
from knuckleflow.store.digests import digest, file_digest
from knuckleflow.study.settings import DetectorSettings, Strict

if TYPE_CHECKING:
    from knuckleflow.detectors.base import Detector

FILES = _CARD, _WEIGHTS = "model.json", "model.safetensors"


class ModelCard(Strict):
    """A model's settings, and the hashes of the images that it must not be scored on."""

    settings: DetectorSettings
    trained_on: list[str]
    sides: list[Side] = Field(default=["right"], min_length=1)  # of the hands as it saw them, after any mirroring


def read_card(folder: Path) -> ModelCard:
    """Read a model's card, without importing torch."""
    if not ((folder / _CARD).is_file() and (folder / _WEIGHTS).is_file()):
        raise InputError(f"{folder} is not a trained model: that is a folder with {_CARD} and {_WEIGHTS}")
    try:
        return ModelCard.model_validate_json((folder / _CARD).read_bytes())
    except ValidationError as error:
        raise InputError(f"{folder / _CARD}: {explain(error)}") from error


def model_digest(folder: Path) -> str:
    """The digest of what decides a model's predictions."""
    return digest([file_digest(folder / _CARD), file_digest(folder / _WEIGHTS)])


def operations(folder: Path) -> float:
    """Roughly how many operations a model spends on an image. A ResNet's weights each meet every 200th pixel."""
    settings, weights = read_card(folder).settings, (folder / _WEIGHTS).stat().st_size / 4
    return 2 * weights * settings.size**2 / 200 * (2 if settings.second_pass else 1)


def save_model(model: "Detector", folder: Path, trained_on: Iterable[str], sides: Iterable[Side] = ("right",)) -> None:
    """Write a model into a folder that exists."""
    from knuckleflow.checkpoints import save_weights

    save_weights(model, folder / _WEIGHTS)
    (folder / _CARD).write_text(
        ModelCard(settings=model.settings, trained_on=sorted(trained_on), sides=sorted(sides)).model_dump_json(indent=1)
    )


def load_model(folder: Path, plugins: Path | None = None) -> "Detector":
    """Rebuild a saved model. No pretrained weights are fetched."""
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    from knuckleflow.detectors.base import build_detector

    settings = read_card(folder).settings
    model = build_detector(settings, plugins)
    try:
        model.load_state_dict(load_file(folder / _WEIGHTS))
    except (SafetensorError, RuntimeError) as error:
        raise InputError(f"{folder / _WEIGHTS} is damaged, or doesn't fit {settings.architecture}: {error}") from error
    return model.eval()
