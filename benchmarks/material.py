"""The images and trained models that benchmarks share. Each is made once, and kept in the work folder."""

import argparse
import csv
import json
import shutil
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from knuckleflow.anatomy import Array
from knuckleflow.datasets.selection import Selection
from knuckleflow.demo.datasets import SCANS
from knuckleflow.demo.hands import Hand, draw_hand
from knuckleflow.detectors.saved import save_model
from knuckleflow.store.root import Store
from knuckleflow.study.recipes import detector_settings
from knuckleflow.study.schema import Dataset
from knuckleflow.tasks.index import index

from measure import CORES

PHOTOGRAPH, SMALL, PER_HAND = (1600, 1200), (200, 150), 4
PAPERS = ("yolov2", "yolov3", "frcnn50", "frcnn101")
# A third of the recipe's steps or so finds the knuckles, and a longer training would be no slower to run.
STEPS = {"yolov2": 450, "yolov3": 450, "frcnn50": 400, "frcnn101": 300, "heatmap": 3600}
_MOST_DRAWN = 1024  # Further images are these again, under another light.


def _draw(folder: Path, count: int, size: tuple[int, int], seed: int, first: int) -> dict[str, Array]:
    rng = np.random.default_rng([seed, first])
    hand = Hand.random(np.array([200, 150, 130]) * rng.uniform(0.6, 1.2), rng)
    boxes, scene = {}, np.full((360, 480, 3), 235.0)
    for drawn in range(first, min(first + PER_HAND, count)):
        picture, corners = draw_hand(hand, False, scene, rng.uniform(-10, 10), rng)
        pixels = np.asarray(Image.fromarray(picture).resize(size), np.float32)
        for number in range(drawn, count, _MOST_DRAWN):
            light = rng.uniform(0.7, 1, 3) * np.linspace(rng.uniform(0.8, 1), rng.uniform(0.8, 1), size[0])[:, None]
            lit = pixels * light.astype(np.float32)
            Image.fromarray(lit.astype(np.uint8)).save(folder / "images" / f"{number:07}.jpg", quality=90)
            boxes[f"{number:07}.jpg"] = corners * size[0] / scene.shape[1]
    return boxes


def draw(folder: Path, count: int, size: tuple[int, int], seed: int) -> dict[str, Any]:
    """Draw right hands with YOLO labels and metadata, unless they are there. Gives the dataset's keys."""
    keys = {"images": folder / "images", "boxes": folder / "labels", "metadata": folder / "metadata.csv"}
    if not keys["metadata"].exists():
        shutil.rmtree(folder, ignore_errors=True)
        keys["images"].mkdir(parents=True)
        with ProcessPoolExecutor(len(CORES), get_context("spawn")) as pool:
            drawn = pool.map(partial(_draw, folder, count, size, seed), range(0, min(count, _MOST_DRAWN), PER_HAND))
            SCANS.write_labels(folder, hands := {name: boxes for some in drawn for name, boxes in some.items()}, size)
        rows = [(name, f"{seed}-{int(name[:-4]) // PER_HAND}", "right") for name in sorted(hands)]
        with keys["metadata"].open("w", newline="") as file:
            csv.writer(file).writerows([("image", "subject", "side"), *rows])
    return keys


@dataclass(frozen=True)
class Material:
    work: Path
    data: Path | None
    images: int
    steps: int | None
    pretrained: bool = True

    @classmethod
    def parse(cls, parser: argparse.ArgumentParser, **defaults: object) -> tuple[Self, argparse.Namespace]:
        parser.add_argument("--work", type=Path, default=Path("knuckleflow-bench"), help="where all is kept")
        parser.add_argument("--data", type=Path, help="a folder with hd-boxes and 11k, in place of drawn hands")
        parser.add_argument("--images", type=int, default=512, help="how many 1600x1200 hands to draw")
        parser.add_argument("--steps", type=int, help="of each training")
        parser.set_defaults(**defaults)
        given = parser.parse_args()
        return cls(given.work.resolve(), given.data and given.data.resolve(), given.images, given.steps), given

    def training_set(self) -> dict[str, Any]:
        if not self.data:
            return draw(self.work / "training", 200, (512, 384), seed=1) | {"split": "train"}
        own = self.data / "hd-boxes"
        return {"images": own / "images", "boxes": own / "labels", "metadata": own / "metadata.csv"}

    def photographs(self) -> dict[str, Any]:
        """A dataset of 1600x1200 JPEGs with boxes and subjects."""
        if not self.data:
            return draw(self.work / f"photographs-{self.images}", self.images, PHOTOGRAPH, seed=2)
        own = self.data / "11k"
        return {
            "images": own / "images",
            "boxes": own / "boxes.model-labelled.json",
            "layout": "11k",
            "model_labelled": True,
        }

    def indexed(self, keys: dict[str, Any]) -> Selection:
        return index("bench", Dataset(**keys), Store.open(self.work / "indexes")).images.mirroring_left()

    def training_images(self) -> Selection:
        images = self.indexed(self.training_set())
        return images[images.has("boxes") & (images.column("split") == "train")]

    def model(self, name: str) -> Path:
        """The folder of a detector of the `light` recipe."""
        steps = self.steps or STEPS[name]
        folder = self.work / "models" / f"{name}-{'real' if self.data else 'drawn'}-{steps}"
        if not (folder / "model.json").exists():
            from knuckleflow.detectors.training import train

            print(f"Training {name} once, for {steps} steps", flush=True)
            images, settings = self.training_images(), {"steps": steps, "pretrained": self.pretrained}
            model, _ = train(detector_settings(name, "light", settings), images.photos(), images.truth())
            folder.mkdir(parents=True, exist_ok=True)
            save_model(model, folder, images.hashes())
        return folder

    def study(self, name: str, dataset: dict[str, Any], detectors: tuple[str, ...], **keys: Any) -> tuple[Path, Path]:
        """Write a study of trained detectors on one dataset. Gives it, and the place of a store that is empty."""
        keys |= {"recipe": "light", "datasets": {"hands": dataset}, "localisation": [{"test": ["hands"]}]}
        keys["detectors"] = [{"name": each, "model": self.model(each)} for each in detectors]
        (path := self.work / f"{name}.yaml").write_text(json.dumps(keys, default=str, indent=1))
        shutil.rmtree(store := self.work / "stores" / name, ignore_errors=True)
        return path, store
