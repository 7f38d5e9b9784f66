"""ELP against scikit-image's `radon` on each window, and chi-squared against scikit-learn's, on one core.

python benchmarks/descriptors.py [FOLDER]

FOLDER has LFW's layout. Without it, the images are drawn hands at the same 112x84.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from skimage.transform import radon
from sklearn.metrics.pairwise import additive_chi2_kernel
from threadpoolctl import threadpool_info, threadpool_limits

from knuckleflow.anatomy import Array
from knuckleflow.datasets.layouts import FACE
from knuckleflow.demo.datasets import SNAPSHOTS, write_dataset
from knuckleflow.descriptors.elp import elp
from knuckleflow.descriptors.grids import grey
from knuckleflow.distances import chi_squared
from knuckleflow.images import Photo, View
from knuckleflow.store.digests import file_digest

IMAGES, TIMED, WINDOWS = 1140, 60, 300


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def read(folder: Path, view: View) -> list[Array]:
    return [grey(Photo(path, file_digest(path)).view(view)) for path in sorted(folder.rglob("*.jpg"))[:IMAGES]]


def time_elp(name: str, images: list[Array]) -> None:
    """The peer only projects each window; it is timed on some, and scaled. ELP is timed up to its histograms."""
    windows = np.lib.stride_tricks.sliding_window_view(images[0].astype(float), (10, 10)).reshape(-1, 10, 10)
    theirs = seconds(lambda: [radon(window, np.arange(180), circle=False) for window in windows[:WINDOWS]])
    theirs *= len(windows) / WINDOWS
    ours = seconds(lambda: [elp(image, grid=1) for image in images]) / len(images)
    print(f"ELP, {name}: {1000 * ours:.1f} ms an image against {theirs:.1f} s, {theirs / ours:,.0f}x")


def main() -> None:
    if len(sys.argv) > 1:
        images = read(Path(sys.argv[1]), FACE)
    else:
        with tempfile.TemporaryDirectory() as folder:
            write_dataset(Path(folder), SNAPSHOTS, subjects=range(1, 1 + IMAGES // 2), pictures=1, seed=0)
            images = read(Path(folder), View(size=FACE.size))
    print("BLAS kernels:", {pool.get("architecture") for pool in threadpool_info() if pool["user_api"] == "blas"})
    time_elp("these images", images[:: max(1, len(images) // TIMED)])
    time_elp("noise, its worst case", list(np.random.default_rng(0).integers(0, 256, (10, 112, 84), np.uint8)))

    features = np.stack([elp(image) for image in images])
    np.testing.assert_allclose(chi_squared(features[:20]), -additive_chi2_kernel(features[:20]), atol=1e-3)
    ours, theirs = seconds(lambda: chi_squared(features)), seconds(lambda: additive_chi2_kernel(features), repeats=1)
    print(f"Chi-squared, {len(features)} x {features.shape}: {ours:.2f} s against {theirs:.1f} s, {theirs / ours:.0f}x")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
