"""The page that shows two photographs' knuckles side by side."""

import base64
import io
from pathlib import Path

import numpy as np
from PIL import Image

from knuckleflow.anatomy import FINGERS, JOINTS, KNUCKLES, PAPER_WORDS, Array
from knuckleflow.descriptors.crops import SPANS, knuckle_crops
from knuckleflow.errors import InputError
from knuckleflow.matching.casework import Comparison, Hand
from knuckleflow.report.page import render
from knuckleflow.store.atomic import replacing

_HEIGHT = 192
CAUTION = "This is a research tool. It is not validated for casework."


def _jpeg(pixels: Array, size: tuple[int, ...] | None = None) -> str:
    image = Image.fromarray(pixels)
    image.resize(size or image.size).save(file := io.BytesIO(), "JPEG", quality=90)  # type: ignore[arg-type]
    return base64.b64encode(file.getvalue()).decode()


def _crops(hand: Hand) -> dict[tuple[str, str], str]:
    crops, found = knuckle_crops(hand.photo, hand.boxes, _HEIGHT, "aligned")
    widths = np.tile(_HEIGHT * SPANS[:, 0] / SPANS[:, 1], len(FINGERS)).astype(int)
    crops = crops[:, :, ::-1] if hand.photo.mirrored else crops  # as in the photograph
    return {
        KNUCKLES[k]: _jpeg(crop, (widths[k], _HEIGHT)) for k, crop in zip(np.flatnonzero(found), crops, strict=True)
    }


def write_page(comparison: Comparison, path: str | Path | None = None) -> Path:
    """Write one HTML file that opens offline and holds the photographs. By default their hashes name it."""
    path = Path(path or "-".join(["comparison", *(f"{hand.photo.sha256:.8}" for hand in comparison.hands)]) + ".html")
    if (path := path.expanduser()).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"the page needs a name that ends in .html, and {path} doesn't")
    hands = [
        {
            "name": str(hand.photo.path).encode(errors="backslashreplace").decode(),
            "side": hand.side,
            "sha256": hand.photo.sha256,
            "jpeg": _jpeg(hand.photo.read(640)[0][:, :: -1 if hand.photo.mirrored else 1]),
            "crops": _crops(hand),
        }
        for hand in comparison.hands
    ]
    joints = {joint: PAPER_WORDS[joint] for joint in reversed(JOINTS)}
    lines = [line.encode(errors="backslashreplace").decode() for line in comparison.lines()]
    page = render(
        "comparison.html",
        lines=lines,
        parts=comparison.knuckles,
        hands=hands,
        fingers=FINGERS,
        joints=joints,
        caution=CAUTION,
    )
    with replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8")
    return path
