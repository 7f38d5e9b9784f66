"""The paper's whole job on one worker and on two, with the server and the cluster up.

Each worker has one thread, and is tied to a core of its own. The flow and the server may use any core.
"""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from distributed import Client

from knuckleflow.infra.cluster import ALLOCATOR
from knuckleflow.infra.server import prefect_server

from job import PAPERS_JOB, answer
from material import Material
from measure import CORES, hardware


@contextmanager
def cluster(workers: int) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    dask, address = [sys.executable, "-m", "dask"], f"tcp://127.0.0.1:{port}"
    local = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    worker = [*dask, "worker", address, *local, "--nthreads=1", "--no-nanny", "--memory-limit=0"]
    tied = (["taskset", "-c", str(core), *worker] for core in CORES[:workers])
    environment = os.environ | ALLOCATOR | {"OMP_NUM_THREADS": "1"}
    with ExitStack() as cleanup:
        for line in ([*dask, "scheduler", f"--port={port}", *local], *tied):
            process = cleanup.enter_context(subprocess.Popen(line, env=environment, stderr=subprocess.DEVNULL))
            cleanup.callback(process.terminate)
        with Client(address, timeout=60) as client:
            client.wait_for_workers(workers, timeout=60)
        yield address


def main() -> None:
    material, _ = Material.parse(argparse.ArgumentParser(description=__doc__))
    print(hardware())
    seconds = []
    with tempfile.TemporaryDirectory() as home, prefect_server(Path(home)) as url:
        for workers in (1, 2):
            with cluster(workers) as address:
                found = answer(material, PAPERS_JOB, "--cluster", address, server=url)
            print(f"{workers} of them: {found.cost.seconds:.1f} s", flush=True)
            seconds.append(found.cost.seconds)
    print(f"two workers against one: {seconds[0] / seconds[1]:.2f}x")


if __name__ == "__main__":
    main()
