"""What a study file may say. `docs/studies.md` describes it for users."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PositiveInt,
    StringConstraints,
    ValidationInfo,
    field_validator,
    model_validator,
)

from knuckleflow import registry
from knuckleflow.anatomy import Side
from knuckleflow.copies import COPIES
from knuckleflow.descriptors.grids import Grid
from knuckleflow.errors import unknown
from knuckleflow.study.descriptors import DescriptorEntry, descriptor_entry
from knuckleflow.study.labels import LabelSettings, Size
from knuckleflow.study.operation import Cluster, Duration, Limit
from knuckleflow.study.recipes import Recipe, detector_settings
from knuckleflow.study.settings import (
    ONE_OR_MORE,
    Decoding,
    DetectorSettings,
    ExistingPath,
    FusionSettings,
    Handedness,
    Name,
    Strict,
)

FUSION, COMBINED = "wbf", "combined"  # of detectors, and of matchers

Names = Annotated[list[str], ONE_OR_MORE, Field(min_length=1)]
Descriptors = Annotated[list[DescriptorEntry], Field(min_length=1)]
Method = Literal["knn", "svm"]
Training = Annotated[tuple[str, ...], ONE_OR_MORE, BeforeValidator(lambda names: () if names is None else names)]
Handednesses = Annotated[list[Handedness], ONE_OR_MORE, Field(min_length=1)]


class Dataset(LabelSettings):
    """A folder of images, and the files that describe them."""

    images: ExistingPath
    layout: Literal["11k", "polyu-hd", "lfw", "folders"] | None = None
    identity_folder: Literal["top", "parent", "path"] | None = None
    min_images: PositiveInt = 1
    resize: Size | None = None
    metadata: ExistingPath | None = None
    breakdowns: (
        Annotated[list[Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)]], ONE_OR_MORE] | None
    ) = None
    boxes: ExistingPath | None = None
    boxes_from: Name | None = None
    model_labelled: bool = False
    side: Side | None = None
    split: Literal["train", "test", "folders"] | Annotated[float, Field(gt=0, lt=1)] | None = None
    predictions: dict[Name, ExistingPath] = {}
    keypoints: dict[Name, ExistingPath] = {}

    @property
    def labelled_by_model(self) -> bool:
        return self.model_labelled or bool(self.boxes_from)

    @model_validator(mode="after")
    def _check_boxes(self) -> Self:
        if self.boxes_from and (self.boxes or not self.keypoints):
            raise ValueError("`boxes_from` names one of the dataset's `keypoints`, and takes the place of `boxes`")
        if self.breakdowns and not (self.metadata or self.layout == "11k"):
            raise ValueError("`breakdowns` names columns of `metadata`, which is not given")
        _check_known("name in keypoints", [self.boxes_from], self.keypoints)
        return self


class DetectorEntry(Strict):
    """A detector to train, with its settings, or the folder of one that is already trained."""

    name: Name
    settings: DetectorSettings | None = None
    model: ExistingPath | None = None


class Localisation(Strict):
    """Tables 1 to 7: detectors trained on one dataset, scored on some."""

    train: Training = ()
    test: Names
    handedness: Handednesses = Field(default=["m2"])
    robustness: list[str] = []

    @field_validator("robustness", mode="before")
    @classmethod
    def _copies(cls, asked: Any) -> Any:
        copies = list(COPIES) * asked if isinstance(asked, bool) else asked if isinstance(asked, list) else [asked]
        _check_known("kind of copy", map(str, copies), COPIES)
        return copies


class Matching(Strict):
    """Tables 8 and 9: the knuckles that the detectors find, compared all against all."""

    datasets: Names
    name: Name | None = None
    train: Training = ()
    handedness: Handednesses = Field(default=["m2"])
    matchers: Descriptors
    gallery: str | None = Field(None, min_length=1)
    combine: bool = True

    @model_validator(mode="after")
    def _check_crops(self) -> Self:
        for each in self.matchers:
            if each.name == COMBINED:
                raise ValueError(f"'{COMBINED}' is the fusion of the matchers; give this one another `name`")
            if each.settings.size < (least := max(each.settings.smallest)):
                raise ValueError(f"the window and grid of {each.name} need crops of {least} pixels; raise its `size`")
        return self


class Identification(Strict):
    """Tables II to IV of the face paper: whole images, each looked for among the others or in a gallery."""

    dataset: str
    name: Name | None = None
    descriptors: Descriptors
    grids: Annotated[list[Grid], ONE_OR_MORE] = []
    methods: Annotated[list[Method], ONE_OR_MORE, Field(min_length=1)] = Field(default=["knn"])
    gallery: str | None = Field(None, min_length=1)
    neighbours: int = Field(5, ge=1, le=100)
    splits: int = Field(5, ge=1, le=100)
    seed: int = Field(0, ge=0, lt=2**32)

    @model_validator(mode="after")
    def _check_descriptors(self) -> Self:
        for each in self.descriptors:
            if each.train_on:
                raise ValueError(f"{each.name} is fine-tuned on knuckles, so it can only be one of `matchers`")
            if each.settings.distance == "crease" and "svm" in self.methods:
                raise ValueError(f"an SVM can't register the templates of {each.name}; give it an entry with `knn`")
        return self

    @property
    def protocol(self) -> tuple[object, ...]:
        """What entries must share to be shown in one table."""
        return self.gallery, self.neighbours, self.splits, self.seed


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
    decoding: Decoding = "anatomy"
    fusion: FusionSettings = FusionSettings()
    tune_fusion: bool = False
    localisation: list[Localisation] = []
    matching: list[Matching] = []
    identification: list[Identification] = []
    cluster: Cluster = Cluster()
    retries: int = Field(2, ge=0, le=20)
    time_limits: dict[str, Duration] = {}
    checkpoint_every: Duration = 60
    baseline: Name | None = None
    limits: list[Limit] = []
    photographs: bool = True

    @field_validator("detectors", mode="before")
    @classmethod
    def _apply_recipe(cls, entries: Any, info: ValidationInfo) -> Any:
        listed = entries if isinstance(entries, list) else [entries]
        return [_detector(entry, info.data.get("recipe", "full")) for entry in listed]

    @field_validator("matching", "identification", mode="before")
    @classmethod
    def _expand_descriptors(cls, entries: Any, info: ValidationInfo) -> Any:
        key, default = ("matchers", "densenet201") if info.field_name == "matching" else ("descriptors", [])

        def expanded(entry: dict[str, Any]) -> dict[str, Any]:
            listed = given if isinstance(given := entry.get(key, default), list) else [given]
            return entry | {key: [descriptor_entry(each, info.data.get("recipe", "full")) for each in listed]}

        return (
            [expanded(entry) if isinstance(entry, dict) else entry for entry in entries]
            if isinstance(entries, list)
            else entries
        )

    @property
    def used_datasets(self) -> dict[str, Dataset]:
        """Those that some entry reads."""
        used = {name for entry in self.localisation for name in (*entry.train, *entry.test)}
        used |= {name for entry in self.matching for name in (*entry.train, *entry.datasets)}
        used |= {each.train_on for entry in self.matching for each in entry.matchers if each.train_on}
        used |= {entry.dataset for entry in self.identification}
        return {name: dataset for name, dataset in self.datasets.items() if name in used}

    def members(self, train: tuple[str, ...], dataset: str) -> list[str]:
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
        matchers = [each for entry in self.matching for each in entry.matchers]
        descriptors = [each for entry in self.identification for each in entry.descriptors]
        for listed in (matchers, descriptors):
            meanings = {each.name: each for each in listed}
            if clash := next((each.name for each in listed if each != meanings[each.name]), None):
                raise ValueError(f"two descriptors named '{clash}' have different settings; give each its own `name`")
        keypoints = [name for dataset in self.datasets.values() for name in dataset.keypoints]
        for limit in self.limits:
            _check_known("dataset in limits", [limit.dataset], self.datasets)
            trains = ["+".join(entry.train) for entries in (self.localisation, self.matching) for entry in entries]
            _check_known("train in limits", [limit.train], trains)
            _check_known("detector in limits", [limit.detector], [FUSION, *detectors, *imported, *keypoints])
            _check_known("matcher in limits", [limit.matcher], [COMBINED, *(each.name for each in matchers)])
            protocols = [entry.name or "" for entries in (self.identification, self.matching) for entry in entries]
            _check_known("protocol in limits", [limit.protocol], protocols)
            if limit.protocol and limit.protocol not in [entry.name for entry in self.matching]:
                limit.check_for_identification()
            _check_known("descriptor in limits", [limit.descriptor], [each.name for each in descriptors])
        return self

    @model_validator(mode="after")
    def _check_entries(self) -> Self:
        if not (self.localisation or self.matching or self.identification):
            raise ValueError("the study asks for nothing; add a `localisation`, `matching` or `identification` entry")
        _check_known("dataset", [entry.dataset for entry in self.identification], self.datasets)
        protocols = {(entry.dataset, entry.name): entry.protocol for entry in self.identification}
        for entry in self.identification:
            if entry.protocol != protocols[entry.dataset, entry.name]:
                raise ValueError(
                    f"entries on {entry.dataset} differ in `gallery`, `neighbours`, `splits` or `seed`; "
                    "give each a `name`"
                )
        uses = [(entry.train, name, True) for entry in self.localisation for name in entry.test]
        uses += [(entry.train, name, False) for entry in self.matching for name in entry.datasets]
        uses += [
            (entry.train, each.train_on, False) for entry in self.matching for each in entry.matchers if each.train_on
        ]
        for train, name, scored in uses:
            _check_known("dataset", (*train, name), self.datasets)
            for labelled in (*train, name if scored else None):
                if labelled and not (self.datasets[labelled].boxes or self.datasets[labelled].boxes_from):
                    raise ValueError(
                        f"the dataset {labelled} needs `boxes` or `boxes_from` to train or to test localisation on"
                    )
            if len(set(train)) < len(train) or (len(train) > 1 and "+".join(train) in self.datasets):
                raise ValueError(f"train: {'+'.join(train)} names a dataset twice, or is also the name of one")
            members = self.members(train, name)
            if not members and not (scored and self.datasets[name].keypoints):
                raise ValueError(
                    f"nothing finds knuckles on {name}; give `detectors` and `train`, a `model`, or `predictions`"
                )
            if len(members) > 1 and not any(self.fusion.weights.get(member, 1) for member in members):
                raise ValueError(f"fusion.weights: every member on {name} has weight 0")
        return self
