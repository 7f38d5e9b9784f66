"""Boxes and skeletons over photographs, in the manner of the paper's Figures 3 and 5."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from knuckleflow.anatomy import KNUCKLES, Array, bones
from knuckleflow.boxes import iou
from knuckleflow.datasets.selection import Selection
from knuckleflow.errors import InputError
from knuckleflow.images import Photo
from knuckleflow.metrics.localisation import SUITABLE_IOU

_BORDERLINE = 0.1  # A box that is suitable by less than this much IoU is borderline.
_PIXELS, _WORST = 440, 8


@dataclass(frozen=True)
class Mark:
    """A rectangle in full-size pixels, with its verdict and a description."""

    corners: list[float]
    verdict: str
    text: str


@dataclass(frozen=True)
class Panel:
    """One detector's answer."""

    marks: list[Mark]
    bones: list[list[float]]


@dataclass(frozen=True)
class Overlay:
    """The square of one photograph that holds its knuckles, with each detector's panel."""

    title: str
    image: str
    mean_iou: float
    jpeg: str  # base64
    view: list[float]  # x, y, width and height
    panels: dict[str, Panel]


@dataclass(frozen=True)
class Gallery:
    """The worst images of the `judge`, and every detector on its best, median and worst."""

    judge: str
    worst: list[Overlay]
    compared: list[Overlay]


def _panel(truth: Array, found: Array) -> Panel:
    marks = []
    for knuckle, overlap in enumerate(iou(truth, found)):
        name, margin = " ".join(KNUCKLES[knuckle]), overlap - SUITABLE_IOU[knuckle]
        if np.isnan(truth[knuckle, 0]):
            continue
        kind = "missed" if np.isnan(found[knuckle, 0]) else "label"
        marks.append(Mark(truth[knuckle].tolist(), kind, f"{name}: {kind}"))
        if kind == "label":
            verdict = "unacceptable" if margin < 0 else "borderline" if margin < _BORDERLINE else "acceptable"
            marks.append(Mark(found[knuckle].tolist(), verdict, f"{name}: IoU {overlap:.2f}"))
    return Panel(marks, bones(found).round(1).tolist())


def _square(photo: Photo, boxes: Array) -> tuple[str, list[float]]:
    low, high = np.nanmin(boxes[:, :2], axis=0), np.nanmax(boxes[:, 2:], axis=0)
    side = 1.25 * float((high - low).max())
    corner = (low + high - side) / 2
    pixels, size = Photo(photo.path, photo.sha256).read(4 * _PIXELS, exact=False)
    extent = np.array([*corner, *(corner + side)]) * np.tile(np.divide(pixels.shape[1::-1], size), 2)
    square = Image.fromarray(pixels).crop(extent.round().tolist()).resize((_PIXELS, _PIXELS), Image.Resampling.BICUBIC)
    square.save(jpeg := io.BytesIO(), "JPEG", quality=72)
    return base64.b64encode(jpeg.getvalue()).decode(), [*corner.tolist(), side, side]


def gallery(images: Selection, found: Mapping[str, Array]) -> Gallery:
    """From each detector's (n, 12, 4) answers. Images are ranked by the last one's mean IoU."""
    judge, truth, names = list(found)[-1], images.truth(), images.column("image")
    quality = iou(truth, found[judge]).sum(axis=1) / np.isfinite(truth[..., 0]).sum(axis=1)
    order = np.argsort(quality, kind="stable")

    def drawn(titles: Mapping[int, str], detectors: Sequence[str]) -> list[Overlay]:
        overlays = []
        for image, title in titles.items():
            (photo,) = images[image : image + 1].photos()
            try:
                jpeg, view = _square(photo, np.concatenate([truth[image], found[judge][image]]))
            except (OSError, InputError):
                continue  # It has moved or changed during the night, which is worth no more than its picture.
            panels = {name: _panel(truth[image], found[name][image]) for name in detectors}
            overlays.append(Overlay(title, names[image], float(quality[image]), jpeg, view, panels))
        return overlays

    ranked = {order[-1]: "Best", order[len(order) // 2]: "Median", order[0]: "Worst"} if len(found) > 1 else {}
    return Gallery(judge, drawn(dict.fromkeys(order[:_WORST], ""), [judge]), drawn(ranked, list(found)))
