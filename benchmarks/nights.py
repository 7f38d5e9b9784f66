"""Localisation by `heatmap` on many small drawn hands, with the server up: scaling, and the cost of later nights."""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import psutil

from knuckleflow.infra.server import prefect_server
from knuckleflow.report.results import read_rows

from material import SMALL, Material, draw
from measure import CORES, KNUCKLEFLOW, Measured, hardware, measure

WORKERS = min(len(CORES), 8)


def night(study: Path, store: Path, *watched: psutil.Process) -> tuple[Measured, dict[str, float]]:
    """A run, and the task seconds of each kind of stage."""
    cost = measure(
        KNUCKLEFLOW,
        "run",
        study,
        "--store",
        store,
        "--workers",
        WORKERS,
        environment={"CUDA_VISIBLE_DEVICES": ""},
        watched=watched,
    )
    stages = read_rows(store / "runs" / study.stem / "latest", "stages")
    seconds = {row["stage"].partition("/")[0]: row["seconds"] for row in stages}
    print("  task seconds:", ", ".join(f"{kind} {taken:.1f}" for kind, taken in seconds.items()), end="; ")
    print(sum(row["images_computed"] for row in stages if row["stage"].startswith("predict")), "images predicted")
    return cost, seconds


def move(dataset: Path, names: list[str], hidden: bool) -> None:
    """Take some images and their labels out of a dataset, or put them back. Hidden names are no part of it."""
    for path in (
        dataset / kind / f"{name}{suffix}"
        for name in names
        for kind, suffix in (("images", ".jpg"), ("labels", ".txt"))
    ):
        source, target = (path, path.with_name(f".{path.name}"))[:: 1 if hidden else -1]
        if source.exists():
            source.rename(target)


def nights(material: Material, count: int, server: psutil.Process) -> Measured:
    """Gives the first."""
    folder, added = material.work / f"nights-{count}", [f"{number:07}" for number in range(count, count + count // 100)]
    study, store = material.study(f"nights-{count}", draw(folder, count + len(added), SMALL, 3), ("heatmap",))
    move(folder, added, hidden=True)
    first, seconds = night(study, store, server)
    # The cores that the flow and the server use while the workers predict are lost, though within the tasks' seconds.
    start, end = first.seconds * np.array([0.5, 0.85])
    beside = np.ptp(np.interp([start, end], *np.transpose(first.busy))) / (end - start)
    work = sum(seconds.values()) - seconds["predict"] + seconds["predict"] / WORKERS * (1 - beside / len(CORES))
    print(f"  beside the workers: {beside:.3f} cores")
    print(f"{count:,} images, first night: {first}; orchestration about {1 - work / first.seconds:.1%}", flush=True)
    print(f"{count:,} images, unchanged: {(unchanged := night(study, store)[0])}", flush=True)
    move(folder, added, hidden=False)
    grown = night(study, store)[0]
    share = (grown.seconds - unchanged.seconds) / first.seconds
    print(f"{count:,} images, 1% new: {grown}; the unchanged night plus {share:.1%} of the first", flush=True)
    return first


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--most", type=int, default=100_000, help="how many images the large set has")
    material, given = Material.parse(parser)
    print(hardware())
    with tempfile.TemporaryDirectory() as home, prefect_server(Path(home)) as url:
        os.environ["PREFECT_API_URL"], (server,) = url, psutil.Process().children()
        few, many = (nights(material, count, server) for count in (given.most // 10, given.most))
    print(f"ten times the images: {many.seconds / few.seconds:.1f} times the time")


if __name__ == "__main__":
    main()
