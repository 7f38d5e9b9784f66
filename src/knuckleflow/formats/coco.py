"""COCO files: boxes, results and keypoints."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from knuckleflow.anatomy import Array
from knuckleflow.errors import InputError, explain
from knuckleflow.formats.sheets import Shape, Sheet, Size, beside, read_json, rectangle, stated_size


class Image(BaseModel):
    """An entry of `images`."""

    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None

    @property
    def size(self) -> Size | None:
        return stated_size(self.width, self.height)


class Category(BaseModel):
    """An entry of `categories`."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: int | str
    name: str
    keypoints: list[str] = []


class Annotation(BaseModel):
    """An entry of `annotations`, or of a results list."""

    image_id: int | str
    category_id: int | str
    bbox: Any = None  # Checked by `corners`, so that a faulty box costs one image and not the file.
    keypoints: list[float] = []
    score: float | None = None
    iscrowd: bool | None = None
    attributes: Any = None

    def corners(self) -> Array:
        """The box as (x1, y1, x2, y2)."""
        try:
            x, y, width, height = map(float, self.bbox)
        except (TypeError, ValueError):
            raise InputError(f"the bbox {self.bbox} is not four numbers") from None
        return np.array([x, y, x + width, y + height])


class _Coco(BaseModel):
    images: list[Image]
    categories: list[Category]
    annotations: list[Annotation]


Annotations = list[tuple[Category, Annotation]]


def _parse(data: Any, path: Path, labels: Path | None) -> _Coco:
    if isinstance(data, list):
        if labels is None or labels.suffix.lower() != ".json":
            raise InputError(
                f"{path} is a bare list of results, whose ids mean nothing without COCO labels; "
                "give those, or a file with `images`, `categories` and `annotations`"
            )
        data = dict(_parse(read_json(labels), labels, None)) | {"annotations": data}
    try:
        return _Coco.model_validate(data)
    except ValidationError as error:
        raise InputError(f"{path} is not a COCO file: {explain(error)}") from error


def read_coco(path: Path, labels: Path | None = None) -> list[tuple[Image, Annotations]]:
    """Each image with its annotations. A bare results list takes its images and categories from the file `labels`.

    An id that isn't listed gets a name that says so, and is then reported like any unknown image or class.
    """
    return _entries(_parse(read_json(path), path, labels), path)


def _entries(coco: _Coco, path: Path) -> list[tuple[Image, Annotations]]:
    categories = {str(category.id): category for category in coco.categories}
    images: dict[str, tuple[Image, Annotations]] = {str(image.id): (image, []) for image in coco.images}
    if len(images) < len(coco.images) or len(categories) < len(coco.categories):
        raise InputError(f"{path}: two images or two categories share an id")
    for annotation in coco.annotations:
        image, category = str(annotation.image_id), str(annotation.category_id)
        if image not in images:
            images[image] = Image(id=image, file_name=f"unlisted image_id {image}"), []
        if category not in categories:
            categories[category] = Category(id=category, name=f"unlisted category_id {category}")
        images[image][1].append((categories[category], annotation))
    return list(images.values())


def _shapes(annotations: Annotations, _size: Size) -> list[Shape]:
    shapes = []
    for category, each in annotations:
        degrees = each.attributes.get("rotation", 0) if isinstance(each.attributes, dict) else 0  # CVAT's
        boxed = not each.iscrowd and not (each.keypoints and not each.bbox)
        x1, y1, x2, y2 = each.corners().tolist() if boxed else [0] * 4
        shapes.append(Shape(category.name, rectangle(x1, y1, x2, y2, degrees) if boxed else ()))
    return shapes


def coco_sheets(data: Any, path: Path, file: str) -> list[Sheet]:
    """The boxes of a parsed file, whose relative path is `file`."""
    return [
        Sheet([beside(file, image.file_name)], partial(_shapes, annotations), image.size)
        for image, annotations in _entries(_parse(data, path, None), path)
    ]
