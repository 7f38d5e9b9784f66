"""What a study file may say. `docs/studies.md` describes it for users."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from knuckleflow import registry
from knuckleflow.anatomy import Side
from knuckleflow.errors import unknown
from knuckleflow.study.operation import Cluster, Duration, Limit
from knuckleflow.study.recipes import Recipe, detector_settings
from knuckleflow.study.settings import DetectorSettings, ExistingPath, FusionSettings, Handedness, Strict

FUSION = "wbf"


def _safe_name(name: str) -> str:
    """Names become parts of stage names and of paths."""
    if not (0 < len(name) <= 100 and name[0].isalnum() and all(c.isalnum() or c in "._-+ " for c in name)):
        raise ValueError(
            f"'{name}' can't be a name: use up to 100 letters, digits and ._-+, starting with a letter or digit"
        )
    return name


Name = Annotated[str, AfterValidator(_safe_name)]
_ONE_OR_MORE = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
Names = Annotated[list[str], _ONE_OR_MORE, Field(min_length=1)]
Handednesses = Annotated[list[Handedness], _ONE_OR_MORE, Field(min_length=1)]


class Dataset(Strict):
    """A folder of images, and the files that describe them."""

    images: ExistingPath
    layout: Literal["11k", "polyu-hd"] | None = None
    metadata: ExistingPath | None = None
    boxes: ExistingPath | None = None
    model_labelled: bool = False
    side: Side | None = None
    split: Literal["train", "test"] | Annotated[float, Field(gt=0, lt=1)] | None = None
    predictions: dict[Name, ExistingPath] = {}
    keypoints: dict[Name, ExistingPath] = {}


class DetectorEntry(Strict):
    """A detector to train, with its settings, or the folder of one that is already trained."""

    name: Name
    settings: DetectorSettings | None = None
    model: ExistingPath | None = None


class Localisation(Strict):
    """Tables 1 to 7: detectors trained on one dataset, scored on some."""

    train: str | None = None
    test: Names
    handedness: Handednesses = Field(default=["m2"])


class Matching(Strict):
    """Tables 8 and 9: the knuckles that the detectors find, compared all against all."""

    datasets: Names
    train: str | None = None
    handedness: Handednesses = Field(default=["m2"])
    matchers: Names = Field(default=["densenet201"])


def _detector(entry: Any, recipe: Recipe) -> Any:
    """Expand a name, or a mapping of overrides, to the fields of `DetectorEntry`."""
    if not isinstance(entry, str | dict):
        raise ValueError(f"a detector is a name or a mapping, not {entry!r}")
    overrides = {"name": entry} if isinstance(entry, str) else dict(entry)
    if "name" not in overrides:
        raise ValueError("a detector mapping needs a `name`")
    name = str(overrides.pop("name"))
    if "model" in overrides:
        if extra := overrides.keys() - {"model"}:
            raise ValueError(f"{name} is already trained and is used as it is; remove {', '.join(map(str, extra))}")
        return {"name": name, "model": overrides["model"] or "(empty)"}
    architecture = str(overrides.pop("architecture", name))
    if architecture not in registry.DETECTORS and not registry.is_plugin(architecture):
        raise ValueError(unknown("detector", architecture, registry.DETECTORS))
    return {"name": name.rpartition(":")[2], "settings": detector_settings(architecture, recipe, overrides)}


def _check_known(what: str, names: Iterable[str | None], known: Iterable[str]) -> None:
    for name in names:
        if name is not None and name not in known:
            raise ValueError(unknown(what, name, known))


class Study(Strict):
    """A whole study, with its recipe applied and its paths absolute."""

    name: Name
    recipe: Recipe = "full"
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    datasets: dict[Name, Dataset] = Field(min_length=1)
    detectors: list[DetectorEntry] = []
    fusion: FusionSettings = FusionSettings()
    localisation: list[Localisation] = []
    matching: list[Matching] = []
    cluster: Cluster = Cluster()
    retries: int = Field(2, ge=0, le=20)
    time_limits: dict[str, Duration] = {}
    checkpoint_every: Duration = 60
    baseline: Name | None = None
    limits: list[Limit] = []

    @field_validator("detectors", mode="before")
    @classmethod
    def _apply_recipe(cls, entries: Any, info: ValidationInfo) -> Any:
        listed = entries if isinstance(entries, list) else [entries]
        return [_detector(entry, info.data.get("recipe", "full")) for entry in listed]

    def members(self, train: str | None, dataset: str) -> list[str]:
        """Who gives boxes on a dataset: detectors (only trained ones without `train`), then imported predictions."""
        detectors = [entry.name for entry in self.detectors if train or entry.model]
        return [*detectors, *self.datasets[dataset].predictions]

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        detectors = [entry.name for entry in self.detectors]
        for name, dataset in self.datasets.items():
            (most, count), *_ = Counter([FUSION, *detectors, *dataset.predictions, *dataset.keypoints]).most_common()
            if count > 1:
                raise ValueError(
                    f"two detectors on {name} would be named '{most}' ('{FUSION}' is the fusion); rename one"
                )
        imported = [name for dataset in self.datasets.values() for name in dataset.predictions]
        _check_known("member in fusion.weights", self.fusion.weights, [*detectors, *imported])
        _check_known("matcher", [name for entry in self.matching for name in entry.matchers], registry.DESCRIPTORS)
        keypoints = [name for dataset in self.datasets.values() for name in dataset.keypoints]
        for limit in self.limits:
            _check_known("dataset in limits", (limit.dataset, limit.train), self.datasets)
            _check_known("detector in limits", [limit.detector], [FUSION, *detectors, *imported, *keypoints])
            _check_known("matcher in limits", [limit.matcher], registry.DESCRIPTORS)
        return self

    @model_validator(mode="after")
    def _check_entries(self) -> Self:
        if not self.localisation and not self.matching:
            raise ValueError("the study asks for nothing; add a `localisation` or a `matching` entry")
        uses = [(entry.train, name, True) for entry in self.localisation for name in entry.test]
        uses += [(entry.train, name, False) for entry in self.matching for name in entry.datasets]
        for train, name, scored in uses:
            _check_known("dataset", (train, name), self.datasets)
            for labelled in (train, name if scored else None):
                if labelled and not self.datasets[labelled].boxes:
                    raise ValueError(f"the dataset {labelled} needs `boxes` to train or to test localisation on")
            members = self.members(train, name)
            if not members and not (scored and self.datasets[name].keypoints):
                raise ValueError(
                    f"nothing finds knuckles on {name}; give `detectors` and `train`, a `model`, or `predictions`"
                )
            if len(members) > 1 and not any(self.fusion.weights.get(member, 1) for member in members):
                raise ValueError(f"fusion.weights: every member on {name} has weight 0")
        return self
