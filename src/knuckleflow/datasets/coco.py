"""COCO files: boxes, results and keypoints."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError

from knuckleflow.anatomy import Array
from knuckleflow.datasets.labels import Label, attach_labels, ignored_classes
from knuckleflow.datasets.names import ImageNames
from knuckleflow.datasets.record import Record
from knuckleflow.errors import InputError, explain


def read_json(path: Path) -> Any:
    """Parse a JSON file, or say why it can't be."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"can't read {path} as JSON: {error}") from error


class Image(BaseModel):
    """An entry of `images`."""

    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None

    def scale_to(self, record: Record) -> Array:
        """The factors in x and y from these labels, which may be made on a resized copy, to the image's pixels."""
        width, height = self.width or record.width, self.height or record.height
        if (width - height) * (record.width - record.height) < 0:
            raise InputError(
                f"labelled at {width:g}x{height:g}, but the upright image is {record.width}x{record.height}; "
                "label it as it is shown, with its EXIF rotation applied"
            )
        return np.array([record.width / width, record.height / height])


class Category(BaseModel):
    """An entry of `categories`."""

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


def _parse(path: Path, labels: Path | None) -> _Coco:
    data = read_json(path)
    if isinstance(data, list):
        if labels is None or not labels.is_file():
            raise InputError(
                f"{path} is a bare list of results, whose ids mean nothing without COCO labels; "
                "give those, or a file with `images`, `categories` and `annotations`"
            )
        data = dict(_parse(labels, None)) | {"annotations": data}
    try:
        return _Coco.model_validate(data)
    except ValidationError as error:
        raise InputError(f"{path} is not a COCO file: {explain(error)}") from error


def read_coco(path: Path, labels: Path | None = None) -> list[tuple[Image, Annotations]]:
    """Each image with its annotations. A bare results list takes its images and categories from the file `labels`.

    An id that isn't listed gets a name that says so, and is then reported like any unknown image or class.
    """
    coco = _parse(path, labels)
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


def _labels(image: Image, annotations: Annotations, record: Record) -> list[Label]:
    scale = np.tile(image.scale_to(record), 2)
    return [(category.name, (annotation.corners() * scale).tolist()) for category, annotation in annotations]


def apply_coco(path: Path, names: ImageNames) -> None:
    """Give each record its boxes, or the fault in its annotations."""
    entries, seen = read_coco(path), []
    for entry, record in zip(entries, names.match([image.file_name for image, _ in entries], path), strict=True):
        if record:
            seen += attach_labels(record, path.name, partial(_labels, *entry))
    names.notes += ignored_classes(seen, path)
