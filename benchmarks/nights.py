"""Localisation by `heatmap` on many small drawn hands, with the server up: scaling, and the cost of later nights."""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psutil
from distributed import Client

from knuckleflow.infra.cluster import ALLOCATOR
from knuckleflow.infra.server import prefect_server
from knuckleflow.report.results import read_rows

from material import SMALL, Material, draw
from measure import CORES, KNUCKLEFLOW, Measured, hardware, measure


def night(study: Path, store: Path, *options: object) -> tuple[Measured, dict[str, float]]:
    """A run, and the task seconds of each kind of stage."""
    cost = measure(KNUCKLEFLOW, "run", study, "--store", store, *options)
    stages = read_rows(store / "runs" / study.stem / "latest", "stages")
    seconds = {row["stage"].partition("/")[0]: row["seconds"] for row in stages}
    print("  task seconds:", ", ".join(f"{kind} {taken:.1f}" for kind, taken in seconds.items()), end="; ")
    print(sum(row["images_computed"] for row in stages if row["stage"].startswith("predict")), "images predicted")
    return cost, seconds


def on_workers(material: Material, count: int, workers: int) -> Measured:
    """Each worker has one thread, and is tied to a core of its own. The flow and the server may use any."""
    study, store = material.study("workers", draw(material.work / f"small-{count}", count, SMALL, 3), ("heatmap",))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    dask, address = [sys.executable, "-m", "dask"], f"tcp://127.0.0.1:{port}"
    local = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    worker = [*dask, "worker", address, *local, "--nthreads=1", "--no-nanny", "--memory-limit=0"]
    lines = [
        [*dask, "scheduler", f"--port={port}", *local],
        *(["taskset", "-c", str(core), *worker] for core in CORES[:workers]),
    ]
    with ExitStack() as cleanup:
        for line in lines:
            process = subprocess.Popen(
                line, env=os.environ | ALLOCATOR | {"OMP_NUM_THREADS": "1"}, stderr=subprocess.DEVNULL
            )
            cleanup.enter_context(process)
            cleanup.callback(process.terminate)
        with Client(address, timeout=60) as client:
            client.wait_for_workers(workers, timeout=60)
        return night(study, store, "--cluster", address)[0]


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
    before = sum(server.cpu_times()[:2])
    first, seconds = night(study, store)
    # What the server and the flow use beside the workers is lost to them, though it is within their tasks' seconds.
    beside = sum(server.cpu_times()[:2]) - before + max(first.cpu_seconds - seconds["index"] - seconds["report"], 0)
    work = sum(seconds.values()) - seconds["predict"] + (seconds["predict"] - beside) / min(len(CORES), 8)
    print(f"{count:,} images, first night: {first}; orchestration at most {1 - work / first.seconds:.1%}", flush=True)
    print(f"{count:,} images, unchanged: {(unchanged := night(study, store)[0])}", flush=True)
    move(folder, added, hidden=False)
    grown = night(study, store)[0]
    share = (grown.seconds - unchanged.seconds) / first.seconds
    print(f"{count:,} images, 1% new: {grown}; the unchanged night plus {share:.1%} of the first", flush=True)
    return first


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--most", type=int, default=100_000, help="images in the large set; 0 leaves the nights out")
    parser.add_argument("--shared", type=int, default=30_000, help="images for one worker and for two; 0 for none")
    material, given = Material.parse(parser)
    print(hardware())
    with tempfile.TemporaryDirectory() as home, prefect_server(Path(home)) as url:
        os.environ["PREFECT_API_URL"], (server,) = url, psutil.Process().children()
        if given.most:
            few, many = (nights(material, count, server) for count in (given.most // 10, given.most))
            print(f"ten times the images: {many.seconds / few.seconds:.1f} times the time", flush=True)
        if given.shared:
            one, two = (on_workers(material, given.shared, workers).seconds for workers in (1, 2))
            print(f"{given.shared:,} images: {one:.1f} s on one worker, {two:.1f} s on two; {one / two:.2f}x")


if __name__ == "__main__":
    main()
