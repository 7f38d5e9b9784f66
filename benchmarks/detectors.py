"""CPU time from a JPEG to boxes: the heatmap detector, beside MediaPipe Hands and a fusion of other models.

python benchmarks/detectors.py IMAGES HEATMAP_MODEL [--members MODEL...] [--mediapipe PYTHON]

PYTHON is the interpreter of an environment with mediapipe 0.10.14. Loading and warming the models is not timed.
"""

import argparse
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa
import torch

from knuckleflow.boxes import box_table
from knuckleflow.detectors.base import Detector
from knuckleflow.detectors.inference import predict, ready_model
from knuckleflow.fusion.tables import fuse
from knuckleflow.hands.decoding import decode
from knuckleflow.images import Photo

IMAGES = 150
MEDIAPIPE = """
import sys, time, cv2, mediapipe
cv2.setNumThreads(1)
hands = mediapipe.solutions.hands.Hands(static_image_mode=True, max_num_hands=1)
hands.process(cv2.imread(sys.argv[1]))
start = time.process_time()
for path in sys.argv[1:]:
    hands.process(cv2.cvtColor(cv2.imread(path), cv2.COLOR_BGR2RGB))
print(time.process_time() - start)
"""


def boxes(models: Sequence[Detector], paths: Sequence[Path]) -> pa.Table:
    tables = {}
    for number, model in enumerate(models):
        found = list(predict(model, [Photo(path) for path in paths]))
        names = np.repeat([path.name for path in paths], [len(each.scores) for each in found]).tolist()
        tables[str(number)] = box_table(names, *map(np.concatenate, zip(*found, strict=True)))
    return decode(fuse(tables) if len(tables) > 1 else tables["0"], "anatomy")


def seconds(folders: Sequence[Path], paths: Sequence[Path]) -> float:
    models = [ready_model(folder) for folder in folders]
    boxes(models, paths[:16])
    start = time.process_time()
    boxes(models, paths)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--members", type=Path, nargs="+")
    parser.add_argument("--mediapipe", type=Path)
    given = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    paths = sorted(given.images.glob("*.[jJ][pP][gG]"))[:IMAGES]
    times = {"heatmap": seconds([given.model], paths)}
    if given.mediapipe:
        line = [given.mediapipe, "-c", MEDIAPIPE, *paths]
        times["MediaPipe"] = float(subprocess.run(line, capture_output=True, check=True).stdout)
    if given.members:
        times["fusion"] = seconds(given.members, paths)
    for name, taken in times.items():
        print(f"{name}: {1000 * taken / len(paths):.1f} ms an image, {taken / times['heatmap']:.2f} times heatmap's")


if __name__ == "__main__":
    main()
