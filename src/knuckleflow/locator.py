"""Finding knuckles with a trained model, with no study, server or cluster."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import get_args

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from knuckleflow.anatomy import Side
from knuckleflow.boxes import SCHEMA, answers, box_table
from knuckleflow.datasets.names import list_files
from knuckleflow.detectors.inference import predict, ready_model
from knuckleflow.detectors.saved import read_card
from knuckleflow.drawing import draw_hand, write_crops
from knuckleflow.errors import InputError, unknown
from knuckleflow.hands import verdicts
from knuckleflow.hands.decoding import decode
from knuckleflow.images import SUFFIXES, Photo
from knuckleflow.store.atomic import replacing
from knuckleflow.study.settings import Decoding


@dataclass(frozen=True)
class Located:
    """One box per knuckle that was found, and a verdict for every image. Both name the images as `files` does."""

    boxes: pa.Table
    verdicts: pa.Table
    files: dict[str, Path]

    def write(self, output: str | Path, *, overlays: bool = False, crops: bool = False) -> list[Path]:
        """Write `predictions.parquet`, `verdicts.parquet`, and on request `overlays` and `crops`, into a folder.

        If `output` is `NAME.parquet` it gets the boxes, and the others lie beside it, as `NAME-verdicts.parquet`.
        """
        output = Path(output).expanduser()
        one_file = output.suffix.lower() == ".parquet"
        if output.is_file() and not one_file:
            raise InputError(f"{output} is a file; give a folder, or a name that ends in .parquet")
        names = ("predictions.parquet", "verdicts.parquet", "overlays", "crops")
        places = [output.with_name(f"{output.stem}-{name}") if one_file else output / name for name in names]
        places[0] = output if one_file else places[0]
        for place, table in zip(places, (self.boxes, self.verdicts), strict=False):
            with replacing(place) as temporary:
                pq.write_table(table, temporary)
        self._draw(places[2] if overlays else None, places[3] if crops else None)
        return list(compress(places, (True, True, overlays, crops)))

    def _draw(self, overlays: Path | None, crops: Path | None) -> None:
        """Write each image with its boxes drawn on, as `IMAGE.jpg`, and each box as `FINGER/JOINT/IMAGE.png`."""
        names = self.boxes["image"].unique().to_pylist() if overlays or crops else []
        for name, hand in zip(names, answers(self.boxes, names), strict=True):
            image = Image.fromarray(Photo(self.files[name]).read()[0])
            if crops:
                write_crops(image, hand, crops, name)
            if overlays:
                (overlays / name).parent.mkdir(parents=True, exist_ok=True)
                draw_hand(image, hand)
                image.save(overlays / f"{name}.jpg", quality=90)


def _files(given: Iterable[str | Path]) -> dict[str, Path]:
    """Each image by its path below the deepest folder that holds all that is given."""
    paths, files = [Path(os.path.abspath(Path(each).expanduser())) for each in given], []  # noqa: PTH100  (Links keep their names.)
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist")
        files += [path / name for name in list_files(path, SUFFIXES, [])] if path.is_dir() else [path]
    if not files:
        raise InputError(f"no images among what is given; looked for {', '.join(sorted(SUFFIXES))}")
    top = os.path.commonpath([path if path.is_dir() else path.parent for path in paths])
    return {file.relative_to(top).as_posix().encode(errors="backslashreplace").decode(): file for file in files}


class Locator:
    """A trained model, ready to be called on images and folders of them. A lab's own detector may lie in `plugins`."""

    def __init__(self, model: str | Path, *, plugins: str | Path | None = None, decoding: Decoding = "anatomy") -> None:
        if decoding not in get_args(Decoding):
            raise InputError(unknown("decoding", decoding, get_args(Decoding)))
        folder = Path(model).expanduser()
        self.card, self.decoding = read_card(folder), decoding
        self.model = ready_model(folder, Path(plugins).resolve() if plugins else None)

    def _mirrors(self, side: Side | None) -> bool:
        if side not in (None, *get_args(Side)):
            raise InputError(unknown("side", str(side), get_args(Side)))
        if self.card.settings.any_hand or len(self.card.sides) > 1:
            return False
        if side is None:
            raise InputError(
                f"this model has seen only {self.card.sides[0]} hands, and is wrong on others; give their side"
            )
        return side not in self.card.sides

    def __call__(self, *images: str | Path, side: Side | None = None) -> Located:
        """An image that can't be read is rejected with that reason, and costs no other its result."""
        mirrored, files = self._mirrors(side), _files(images)
        photos = [Photo(path, mirrored=mirrored) for path in files.values()]
        unreadable: dict[Photo, str] = {}
        found = list(predict(self.model, photos, on_unreadable=unreadable.__setitem__))
        names = np.repeat(list(files), [len(each.scores) for each in found]).tolist()
        candidates = box_table(names, *map(np.concatenate, zip(*found, strict=True))) if names else SCHEMA.empty_table()
        chosen = decode(candidates, self.decoding)
        judged = verdicts.verdicts(candidates, chosen, list(files), [side] * len(files))
        reasons = [
            unreadable.get(photo, reason) for photo, reason in zip(photos, judged["reason"].to_pylist(), strict=True)
        ]
        return Located(chosen, judged.set_column(2, "reason", pa.array(reasons, pa.string())), files)
