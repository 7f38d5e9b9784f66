"""A contact sheet: a dataset's labels on its photographs, the doubtful ones first."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from knuckleflow.anatomy import FINGERS
from knuckleflow.datasets.record import Record
from knuckleflow.drawing import FINGER_COLOURS, draw_hand
from knuckleflow.images import Photo
from knuckleflow.store.atomic import replacing

_TILES, _COLUMNS, _SIDE, _LINE = 36, 6, 300, 17


def _picture(folder: Path, record: Record) -> Image.Image:
    picture = Image.fromarray(Photo(folder / record.image).read(_SIDE)[0])
    picture = picture.resize((np.array(picture.size) * _SIDE // max(picture.size)).clip(min=1).tolist())
    scale = picture.width / record.width
    if record.boxes is not None:
        draw_hand(picture, record.boxes * scale)
    for box in () if record.drawn is None else record.drawn:
        ImageDraw.Draw(picture).rectangle((box * scale).tolist(), outline="magenta", width=2)
    return picture


def write_contact_sheet(path: Path, folder: Path, records: Sequence[Record], doubts: Mapping[str, str]) -> None:
    """Up to half of its images are those with a doubt or a fault, and the rest are spread over the dataset."""
    from matplotlib import get_data_path

    remarks = {each.image: each.label_problem.partition(": ")[2] or doubts.get(each.image) for each in records}
    doubtful = [each for each in records if remarks[each.image]][: _TILES // 2]
    rest = [each for each in records if each.boxes is not None and not remarks[each.image]]
    rest.sort(key=lambda each: each.orientation == 1)  # Those that EXIF turns are the likeliest to be misread.
    chosen = doubtful + rest[:: math.ceil(len(rest) / (_TILES - len(doubtful))) or 1]
    width, height, columns = _SIDE + 6, _SIDE + 2 * _LINE + 10, min(_COLUMNS, max(3, len(chosen)))
    sheet = Image.new("RGB", (columns * width, 2 * _LINE + math.ceil(len(chosen) / columns) * height), "#20242b")
    font = ImageFont.truetype(Path(get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 12)
    legend = [*zip(FINGERS, FINGER_COLOURS, strict=True), ("labels with a fault", "magenta")]
    for number, (name, colour) in enumerate(legend):
        ImageDraw.Draw(sheet).text((6 + 80 * number, 8), f"■ {name}", colour, font)
    with ThreadPoolExecutor() as pool:
        pictures = pool.map(lambda record: _picture(folder, record), chosen)
    for number, (record, picture) in enumerate(zip(chosen, pictures, strict=True)):
        (tile := Image.new("RGB", (_SIDE, height), "#20242b")).paste(picture)
        lines = [
            (record.image[-44:], "white"),
            (remarks[record.image], "#ff8a80") if remarks[record.image] else (record.side, "silver"),
        ]
        for row, (text, colour) in enumerate(lines):
            ImageDraw.Draw(tile).text(
                (0, picture.height + 3 + row * _LINE), " ".join((text or "").split()), colour, font
            )
        sheet.paste(tile, (3 + number % columns * width, 2 * _LINE + number // columns * height))
    with replacing(path) as temporary:
        sheet.save(temporary, "JPEG", quality=88)
