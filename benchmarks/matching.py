"""All against all on one core: the matching stages beside a bare matrix product, and `crease`'s rate.

python benchmarks/matching.py [--hands N] [--knuckles K] [--shards S]

Random DenseNet-sized templates go into a real store, in a temporary folder. The shards run in a new process.
"""

import argparse
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from threadpoolctl import threadpool_limits

from knuckleflow.anatomy import KNUCKLES
from knuckleflow.datasets.selection import Selection
from knuckleflow.distances import crease
from knuckleflow.infra.cluster import ALLOCATOR
from knuckleflow.matching.survey import FUSED
from knuckleflow.matching.tally import Tally
from knuckleflow.matching.templates import HAND
from knuckleflow.store.identity import Identity
from knuckleflow.store.root import Store
from knuckleflow.study.descriptors import descriptor_entry
from knuckleflow.tasks.describe import Described
from knuckleflow.tasks.match import Calibrate, Match, Score
from knuckleflow.tasks.stage import Plan

LENGTH, PER_HAND, PART = 1920, 8, 256


def described(store: Store, hands: int, knuckles: int) -> Described:
    rng, parts = np.random.default_rng(0), store.parts(Identity("describe", 0, {}, {}))
    rows = [f"{number:07}" for number in range(hands)]
    for start in range(0, hands, PART):
        features = rng.random((PART // PER_HAND, 1, knuckles, LENGTH), np.float32)
        features = features + 4 * rng.random((PART // PER_HAND, PER_HAND, knuckles, LENGTH), np.float32)
        values = [
            [*(each.tobytes() for each in hand), *[None] * (len(KNUCKLES) - knuckles)]
            for hand in features.reshape(PART, knuckles, LENGTH)[: hands - start]
        ]
        parts.append(rows[start : start + PART], pa.array(values, HAND))
    subjects = [f"{number // PER_HAND:07}" for number in range(hands)]
    pq.write_table(pa.table({"sha256": rows, "subject": subjects, "side": ["right"] * hands}), store.root / "index")
    images = Selection(store.root, store.root / "index", np.arange(hands))
    return Described(parts.find(rows), "random", rows, images, descriptor_entry("densenet201", "full"))


def run(plan: Plan, shards: int | None = None) -> float:
    start = time.process_time()
    for shard in plan.shards[:shards]:
        shard.work(lambda done, total: None)
    return time.process_time() - start


def stages(store: Store, features: Described, shards: int | None) -> tuple[dict[str, float], int, float]:
    """Each stage's CPU seconds, the pairs of knuckles that `score` compared, and the peak memory in GB."""
    threadpool_limits(1)
    pa.set_cpu_count(1)
    fields = ("", store, (), (), None)
    calibrate, score, match = Calibrate(*fields), Score(*fields), Match(*fields)
    seconds = {"calibrate": run(calibrate.plan(features))}
    survey = calibrate.plan(features).result
    seconds["score"] = run(score.plan(survey, features), shards)
    if tallies := score.plan(survey, features).result:
        seconds["match"] = run(match.plan(survey, tallies, features))
    files = store.root.glob("stages/score/*/*.parquet")
    pairs = sum(int(Tally.read(pq.read_table(file)).by_value[:FUSED].sum()) for file in files)
    return seconds, pairs, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hands", type=int, default=8192)
    parser.add_argument("--knuckles", type=int, default=len(KNUCKLES), help="how many each hand has")
    parser.add_argument("--shards", type=int, help="stop after so many of `score`'s")
    given, rng = parser.parse_args(), np.random.default_rng(0)
    threadpool_limits(1)
    os.environ.update(ALLOCATOR)  # as workers have it

    templates = rng.integers(0, 256, (1024, 768), np.uint8)
    crease(templates[:2])
    start = time.process_time()
    crease(templates[:512], templates)
    print(f"crease: {512 * 1024 / (time.process_time() - start):,.0f} pairs of knuckles a second")

    first, second = rng.random((2, 4096, LENGTH), np.float32)
    products, times = np.empty((4096, 4096), np.float32), []
    for _ in range(3):
        start = time.process_time()
        np.matmul(first, second.T, out=products)
        times.append(time.process_time() - start)
    rate = products.size / min(times)

    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        warm, store = (Store.open(Path(folder) / name) for name in ("warm", "store"))
        pool.submit(stages, warm, pool.submit(described, warm, 64, 1).result(), None).result()  # It compiles the loops.
        features = pool.submit(described, store, given.hands, given.knuckles).result()
        seconds, pairs, peak = pool.submit(stages, store, features, given.shards).result()
    print(", ".join(f"{name} {taken:.1f} s" for name, taken in seconds.items()), f"for {pairs:,} pairs; {peak:.2f} GB")
    print(f"score: {pairs / seconds['score'] / rate:.0%} of the product's {2 * LENGTH * rate / 1e9:.0f} GFLOPS")
    if "match" in seconds:
        print(f"all three stages: {pairs / sum(seconds.values()) / rate:.0%}")


if __name__ == "__main__":
    main()
