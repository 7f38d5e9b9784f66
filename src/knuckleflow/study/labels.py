"""The keys of a dataset that settle what its label files leave open."""

import re
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field

from knuckleflow.anatomy import parse_class
from knuckleflow.study.settings import Strict

Format = Literal["yolo", "voc", "labelme", "cvat", "coco", "label-studio", "table"]
FORMATS: tuple[Format, ...] = get_args(Format)


class Size(Strict):
    """In pixels."""

    width: int = Field(ge=1, le=16_384)
    height: int = Field(ge=1, le=16_384)


def _meaning(name: str) -> str:
    if not (parse_class(name) or re.search("ignore|thumb", name, re.IGNORECASE)):
        raise ValueError(f"'{name}' is no knuckle; write a name such as index_pip or pip, or `ignore`")
    return name


def _numbered(classes: Any) -> Any:
    return dict(enumerate(classes)) if isinstance(classes, list) else classes


class LabelSettings(Strict):
    """`docs/labels.md` explains each."""

    box_format: Format | None = None
    classes: Annotated[dict[str, Annotated[str, AfterValidator(_meaning)]], BeforeValidator(_numbered)] = {}
    labelled_on: Literal["upright", "stored"] | None = None
    labelled_size: Size | None = None
    voc_origin: Literal[0, 1] | None = None
    rotated_boxes: Literal["enclosing", "inscribed"] | None = None
    repeats: Literal["first", "last"] | None = None
