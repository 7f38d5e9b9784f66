"""The keys of a study that say how it is run and judged. None of them changes a stage's result."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, NonNegativeInt, PositiveInt, model_validator

from knuckleflow.study.settings import ExistingPath, Handedness, Strict

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_SPAN = r"(\d+(?:\.\d+)?)\s*(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?)\s*"

# 1 where more is better, and -1 where less is.
METRICS = {"suitable": 1, "mean_iou": 1, "fbb": 1, "hbb": 1, "qbb": 1, "eer": -1, "auc": 1, "fta": -1}
METRICS |= {"accuracy": 1, "rank1": 1}
MATCHING_METRICS = ("eer", "auc", "fta")  # those that nights are compared on


def seconds(duration: Any) -> float:
    """Read a duration such as `90s` or `1h 30m`. A bare number is refused: tools differ on its unit."""
    text = str(duration).strip().lower()
    if not re.fullmatch(f"(?:{_SPAN})+", text):
        raise ValueError(f"'{duration}' is not a duration; write it with units, such as 90s, 45m or 1h 30m")
    return sum(float(count) * _UNITS[unit[0]] for count, unit in re.findall(_SPAN, text))


def _fraction(value: Any) -> Any:
    if isinstance(value, int | float) and value > 1:
        raise ValueError(f"limits are fractions, as in the result files: write {value / 100:g} or '{value}%'")
    return float(value.strip()[:-1]) / 100 if isinstance(value, str) and value.strip().endswith("%") else value


Duration = Annotated[float, BeforeValidator(seconds), Field(gt=0)]
Rate = Annotated[float, Field(ge=0, le=1), BeforeValidator(_fraction)]


class Tls(Strict):
    """The files with which to connect to a scheduler."""

    ca: ExistingPath
    cert: ExistingPath
    key: ExistingPath | None = None


class Adapt(Strict):
    """The bounds between which a cluster follows the work."""

    minimum: NonNegativeInt = 0
    maximum: PositiveInt


class Cluster(Strict):
    """A running scheduler, or a class that starts one. With neither, workers start on this machine."""

    address: str | None = None
    tls: Tls | None = None
    kind: str | None = Field(default=None, alias="class")
    options: dict[str, JsonValue] = {}
    workers: PositiveInt | None = None
    adapt: Adapt | None = None
    insecure: bool = False
    wait: Duration = 1800

    @property
    def local(self) -> bool:
        return not (self.address or self.kind)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.address and (self.kind or self.workers):
            raise ValueError("a scheduler at an `address` has its own workers; remove `class` and `workers`")
        if (self.options or self.adapt) and not self.kind:
            raise ValueError("`options` and `adapt` need a `class`, such as dask_jobqueue.SLURMCluster")
        if self.workers and self.adapt:
            raise ValueError("give either `workers` or `adapt`")
        return self


class Limit(Strict):
    """Bounds on one metric, wherever the other keys match. A key that is left out matches everything."""

    metric: Literal["suitable", "mean_iou", "fbb", "hbb", "qbb", "eer", "auc", "fta", "accuracy", "rank1"]
    dataset: str | None = None
    train: str | None = None
    handedness: Handedness | None = None
    detector: str | None = None
    matcher: str | None = None
    protocol: str | None = None
    descriptor: str | None = None
    grid: PositiveInt | None = None
    method: Literal["knn", "svm"] | None = None
    joint: Literal["pip", "dip", "mcp"] | None = None
    region: Literal["pip", "dip", "mcp", "hand", "fused"] | None = None
    floor: Rate | None = None
    ceiling: Rate | None = None
    drop: Rate | None = None

    def check_for_identification(self) -> None:
        if self.metric == "eer" and self.drop is not None:
            raise ValueError("identification's eer is not compared between nights; give it only a `ceiling`")

    @model_validator(mode="after")
    def _check(self) -> Self:
        bound, wrong = ("floor", "ceiling") if METRICS[self.metric] > 0 else ("ceiling", "floor")
        if getattr(self, wrong) is not None:
            raise ValueError(f"a {wrong} on {self.metric} would fail its best results; give a `{bound}`")
        if getattr(self, bound) is None and self.drop is None:
            raise ValueError(f"a limit on {self.metric} needs a `{bound}` or a `drop`")
        if self.descriptor or self.grid or self.method:
            self.check_for_identification()
        if sum(part is not None for part in (self.joint, self.region, self.method)) > 1:
            raise ValueError("give only one of `joint`, `region` and `method`")
        return self
