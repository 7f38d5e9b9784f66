"""COCO files: boxes, results and keypoints."""

import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ValidationError

from knuckleflow.anatomy import Array
from knuckleflow.datasets.labels import to_hand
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


class Coco(BaseModel):
    """A COCO file."""

    images: list[Image]
    categories: list[Category]
    annotations: list[Annotation]

    @classmethod
    def read(cls, path: Path, labels: Path | None = None) -> Self:
        """Read a file. A bare results list takes its images and categories from the COCO file `labels`."""
        data = read_json(path)
        if isinstance(data, list):
            if labels is None or not labels.is_file():
                raise InputError(
                    f"{path} is a bare list of results, whose ids mean nothing without COCO labels; "
                    "give those, or a file with `images`, `categories` and `annotations`"
                )
            data = cls.read(labels).model_dump(exclude={"annotations"}) | {"annotations": data}
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise InputError(f"{path} is not a COCO file: {explain(error)}") from error

    def by_image(self, path: Path) -> list[tuple[Image, list[tuple[Category, Annotation]]]]:
        """Each image with its annotations. `path` is for messages."""
        categories = {str(category.id): category for category in self.categories}
        images = {str(image.id): image for image in self.images}
        if len(images) < len(self.images) or len(categories) < len(self.categories):
            raise InputError(f"{path}: two images or two categories share an id")
        grouped = defaultdict(list)
        for annotation in self.annotations:
            image, category = str(annotation.image_id), str(annotation.category_id)
            if image not in images or category not in categories:
                raise InputError(
                    f"{path}: an annotation has image_id {image} and category_id {category}; one isn't listed"
                )
            grouped[image].append((categories[category], annotation))
        return [(image, grouped[key]) for key, image in images.items()]


def apply_coco(path: Path, records: Mapping[str, Record]) -> None:
    """Give each record its boxes, or the fault in its annotations."""
    names = ImageNames(records)
    for image, annotations in Coco.read(path).by_image(path):
        if name := names.find(image.file_name):
            record = records[name]
            try:
                if record.boxes is not None or record.label_problem:
                    raise InputError("the image is listed twice")
                scale = np.tile(image.scale_to(record), 2)
                record.boxes = to_hand(
                    [(kind.name, (each.corners() * scale).tolist()) for kind, each in annotations], record
                )
            except InputError as error:
                record.boxes, record.label_problem = None, f"{path.name}: {error}"
