"""The Dask cluster that a run starts on its own machine."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

import dask
from dask.system import CPU_COUNT
from distributed import LocalCluster, Worker, WorkerPlugin
from prefect.settings import get_current_settings
from prefect_dask.task_runners import DaskTaskRunner

_MOST_CPU_WORKERS = 8  # Each may train, which takes a few gigabytes.


class _OneGpuEach(WorkerPlugin):
    def __init__(self, gpus: list[str]) -> None:
        self.gpus = gpus

    def setup(self, worker: Worker) -> None:
        os.environ["CUDA_VISIBLE_DEVICES"] = self.gpus[int(str(worker.name))]


@contextmanager
def local_cluster(workers: int | None, gpus: int) -> Iterator[DaskTaskRunner]:
    """Worker processes on loopback that share the cores and run one task each: at most one per GPU, if any."""
    workers = min(workers or gpus, gpus) if gpus else workers or min(CPU_COUNT, _MOST_CPU_WORKERS)
    threads = str(max(1, CPU_COUNT // workers))
    environment = dict.fromkeys(
        ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), threads
    )
    # Dask has glibc return memory at once. Networks free and allocate the same large blocks at every step.
    environment |= {"MALLOC_TRIM_THRESHOLD_": str(2**31), "MALLOC_MMAP_THRESHOLD_": str(2**30)}
    environment |= {"PREFECT_API_URL": get_current_settings().api.url or ""}
    before = os.environ.copy()
    try:
        with (
            dask.config.set({"distributed.nanny.pre-spawn-environ": environment}),
            LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                worker_dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                memory_limit=0,  # A worker near its limit pauses, and strands its tasks.
                silence_logs=logging.CRITICAL,
            ) as cluster,
            DaskTaskRunner(cluster=cluster) as runner,
        ):
            if gpus:
                visible = before.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(gpus)))
                runner.client.register_plugin(_OneGpuEach(visible.split(",")[:gpus]))
            yield runner
    finally:
        # Dask writes the workers' environment into this process's, where it would outlive the server that it names.
        for name in environment:
            os.environ.pop(name, None)
        os.environ.update(before)
