"""Boxes over photographs, in the manner of the paper's Figure 3."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from knuckleflow.anatomy import KNUCKLES, Array
from knuckleflow.boxes import iou
from knuckleflow.errors import InputError
from knuckleflow.images import Photo
from knuckleflow.metrics.localisation import SUITABLE_IOU

_BORDERLINE = 0.1  # A box that is suitable by less than this much IoU is borderline.
_LONGEST = 640


@dataclass(frozen=True)
class Mark:
    """A rectangle in full-size pixels, with its verdict and a description."""

    corners: list[float]
    verdict: str
    text: str


@dataclass(frozen=True)
class Overlay:
    """One photograph, with each detector's marks."""

    caption: str
    jpeg: str  # base64
    size: tuple[int, int]
    view: list[float]  # x, y, width and height of the square around the knuckles
    marks: dict[str, list[Mark]]


def _marks(truth: Array, found: Array) -> list[Mark]:
    marks = []
    for knuckle, overlap in enumerate(iou(truth, found)):
        name, margin = " ".join(KNUCKLES[knuckle]), overlap - SUITABLE_IOU[knuckle]
        if np.isnan(truth[knuckle, 0]):
            continue
        missed = np.isnan(found[knuckle, 0])
        marks.append(
            Mark(truth[knuckle].tolist(), "missed" if missed else "label", f"{name}: {'missed' if missed else 'label'}")
        )
        if not missed:
            verdict = "unacceptable" if margin < 0 else "borderline" if margin < _BORDERLINE else "acceptable"
            marks.append(Mark(found[knuckle].tolist(), verdict, f"{name}: IoU {overlap:.2f}"))
    return marks


def overlays(names: Sequence[str], photos: Sequence[Photo], truth: Array, found: Mapping[str, Array]) -> list[Overlay]:
    """Draw each detector's (n, 12, 4) answers on the last one's best, median and worst image, by mean IoU."""
    judge = list(found)[-1]
    quality = iou(truth, found[judge]).sum(axis=1) / np.isfinite(truth[..., 0]).sum(axis=1)
    order = np.argsort(quality, kind="stable")
    drawn = []
    for image, rank in {order[-1]: "Best", order[len(order) // 2]: "Median", order[0]: "Worst"}.items():
        try:
            pixels, size = Photo(photos[image].path, photos[image].sha256).read(_LONGEST)
        except (OSError, InputError):
            continue  # It has moved or changed during the night, which is worth no more than its picture.
        Image.fromarray(pixels).save(jpeg := io.BytesIO(), "JPEG", quality=80)
        low, high = np.nanmin(truth[image, :, :2], axis=0), np.nanmax(truth[image, :, 2:], axis=0)
        side = 1.35 * (high - low).max()
        drawn.append(
            Overlay(
                f"{rank} for {judge}: {names[image]}, mean IoU {quality[image]:.2f}",
                base64.b64encode(jpeg.getvalue()).decode(),
                size,
                [*((low + high - side) / 2), side, side],
                {detector: _marks(truth[image], hands[image]) for detector, hands in found.items()},
            )
        )
    return drawn
