"""The settings that decide a stage's result. They go into its key as they are."""

import unicodedata
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from knuckleflow.errors import InputError, explain, unknown


def _existing(path: Path, info: ValidationInfo) -> Path:
    resolved: Path = ((info.context or {}).get("folder", Path()) / path.expanduser()).resolve()
    if not resolved.exists():
        raise ValueError(f"{resolved} does not exist")
    return resolved


def _safe_name(name: str) -> str:
    """Names become parts of stage names and of paths."""
    name = unicodedata.normalize("NFC", name)
    if not (0 < len(name) <= 100 and name[0].isalnum() and all(c.isalnum() or c in "._-+ " for c in name)):
        raise ValueError(
            f"'{name}' can't be a name: use up to 100 letters, digits and ._-+, starting with a letter or digit"
        )
    return name


ONE_OR_MORE = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
Name = Annotated[str, AfterValidator(_safe_name)]
ExistingPath = Annotated[Path, AfterValidator(_existing)]
Decoding = Literal["anatomy", "plain"]
Handedness = Literal["m1", "m2"]
Fraction = Annotated[float, Field(ge=0, le=1)]


class Strict(BaseModel):
    """A model whose unknown keys are errors that suggest the nearest known one."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @classmethod
    def of(cls, settings: dict[str, Any]) -> Self:
        """From a caller's keyword arguments. A mistake in them is an `InputError`."""
        try:
            return cls.model_validate(settings)
        except ValidationError as error:
            raise InputError(explain(error)) from error

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        if strays := [
            unknown("key", str(key), known) for key in (data if isinstance(data, dict) else ()) if key not in known
        ]:
            raise ValueError("\n".join(strays))
        return data


class DetectorSettings(Strict):
    """All that is needed to build, feed and train a detector. `docs/detectors.md` explains each."""

    architecture: str
    backbone: str
    grow_from: str | None = None
    pretrained: bool = True
    frozen_stages: int = Field(0, ge=0, le=4)
    size: int = Field(ge=64, le=4096, multiple_of=32)
    width: int = Field(ge=16, le=2048, multiple_of=8)
    steps: PositiveInt
    batch_size: int = Field(ge=2, le=1024)
    learning_rate: PositiveFloat
    backbone_rate: PositiveFloat
    rotation: Literal["auto"] | Annotated[float, Field(ge=0, le=180)] = "auto"
    any_hand: bool = False
    second_pass: bool = False
    proposals: PositiveInt = 100
    seed: int = Field(0, ge=0)
    options: dict[str, JsonValue] = {}


class FusionSettings(Strict):
    """How several detectors' boxes become one set. Members without a weight have weight 1."""

    method: Literal["wbf", "nms", "soft-nms", "nmw"] = "wbf"
    iou: Fraction = 0.55
    skip: Fraction = 0.0
    confidence: Literal["avg", "max", "box_and_model_avg", "absent_model_aware_avg"] = "avg"
    weights: dict[str, Annotated[float, Field(ge=0)]] = {}
