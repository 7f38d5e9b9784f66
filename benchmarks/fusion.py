"""Weighted box fusion beside ensemble-boxes, on one core: four detectors with a box for each of twelve knuckles."""

import time
from functools import partial

import numpy as np
from ensemble_boxes import weighted_boxes_fusion

from knuckleflow.boxes import box_table
from knuckleflow.fusion.tables import fuse

from measure import timed

MEMBERS, KNUCKLES, PEER_IMAGES = 4, 12, 1000


def main() -> None:
    rng = np.random.default_rng(0)
    for images in (100, 100, 10_000, 100_000):  # The first round includes loading the compiled kernel.
        centres = rng.uniform(100, 900, (images, KNUCKLES, 2))
        boxes = np.concatenate([centres - 40, centres + 40], axis=2) + rng.normal(0, 5, (MEMBERS, images, KNUCKLES, 4))
        scores = rng.uniform(0.3, 1, (MEMBERS, images, KNUCKLES))
        names, classes = [f"{i}.jpg" for i in range(images) for _ in range(KNUCKLES)], np.arange(KNUCKLES)
        tables = {
            str(m): box_table(names, np.tile(classes, images), boxes[m], scores[m].ravel()) for m in range(MEMBERS)
        }

        first, ours = (timed(partial(fuse, tables)) for _ in range(2))
        start, sample = time.perf_counter(), min(images, PEER_IMAGES)
        for image in range(sample):
            weighted_boxes_fusion(boxes[:, image] / 1000, scores[:, image], [classes] * MEMBERS)
        peer = (time.perf_counter() - start) * images / sample
        print(
            f"{images:>7} images: {first:.4f} s, then {ours:.4f} s; ensemble-boxes {peer:.2f} s (timed on {sample}); "
            f"{peer / first:.0f}x, then {peer / ours:.0f}x"
        )


if __name__ == "__main__":
    main()
