"""Writing knuckles as pictures: boxes on their photograph, and crops."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from knuckleflow.anatomy import JOINTS, KNUCKLES, Array, bones

FINGER_COLOURS = ("#e5252a", "#00c853", "#2979ff", "#ffd600")  # index to little


def draw_hand(image: Image.Image, hand: Array) -> None:
    """Draw boxes (12, 4) in their fingers' colours, and join them."""
    pen, width = ImageDraw.Draw(image), 1 + max(image.size) // 300
    for bone in bones(hand).tolist():
        pen.line(bone, "white", max(1, width // 2))
    for knuckle in np.flatnonzero(np.isfinite(hand[:, 0])):
        pen.rectangle(hand[knuckle].tolist(), outline=FINGER_COLOURS[knuckle // len(JOINTS)], width=width)


def write_crops(image: Image.Image, hand: Array, folder: Path, name: str) -> None:
    """Write each of the boxes (12, 4) as `FINGER/JOINT/NAME.png`."""
    for knuckle in np.flatnonzero(np.isfinite(hand[:, 0])):
        (path := folder.joinpath(*KNUCKLES[knuckle], f"{name}.png")).parent.mkdir(parents=True, exist_ok=True)
        low = np.floor(hand[knuckle, :2])
        image.crop((*low, *np.maximum(np.ceil(hand[knuckle, 2:]), low + 1))).save(path, compress_level=1)
