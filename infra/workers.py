"""What a run asks of workers that it didn't start, before it trusts them with work."""

import asyncio
import os
import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dask.system import CPU_COUNT
from distributed import Worker, WorkerPlugin
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import temporary_settings

from knuckleflow.errors import InputError
from knuckleflow.infra.server import health_problem
from knuckleflow.infra.version import code_version
from knuckleflow.store.digests import file_damage

if TYPE_CHECKING:
    from knuckleflow.hardware import Precision

GPU = "GPU"  # the name of the Dask resource


@dataclass(frozen=True)
class Expected:
    """What every worker must share with the flow."""

    code: str
    store: Path
    files: Mapping[Path, str]  # a sample of the store and the data, with their digests
    server: Mapping[str, Any]  # Prefect's settings for reaching it


@dataclass(frozen=True)
class Findings:
    """What one worker lacks, and what it computes on."""

    problems: list[str]
    precision: "Precision"
    gpu: str | None  # the id of the one that it uses
    cores: tuple[int, ...]


def _cores() -> tuple[int, ...]:
    return tuple(sorted(os.sched_getaffinity(0)))


def check_code(expected: str) -> None:
    """Refuse to work for a flow that runs other code: the results would be stored as that code's."""
    if code_version() != expected:
        raise InputError(
            f"knuckleflow is {code_version()} there and {expected} in the flow; install one version and restart"
        )


async def examine_aside(expected: Expected) -> Findings:
    """Runs on a worker, off its event loop: importing torch there would stall its heartbeat."""
    return await asyncio.to_thread(_examine, expected)


def _examine(expected: Expected) -> Findings:
    from knuckleflow import hardware

    problems = []
    try:
        check_code(expected.code)
        faults = ((path, file_damage(path, digest)) for path, digest in expected.files.items())
        problems += [f"there, {path} {fault}; share it under the same path" for path, fault in faults if fault][:1]
    except (InputError, OSError) as error:
        problems.append(str(error))
    if not problems and not os.access(expected.store, os.W_OK):
        problems.append(f"it can't write to {expected.store}")
    with temporary_settings(dict(expected.server)):  # type: ignore[arg-type]
        if problem := health_problem():
            problems.append(f"it can't reach the Prefect server ({problem}); set PREFECT_API_URL to one that it can")
    return Findings(problems, hardware.fastest_precision(), hardware.gpu_id(), _cores())


def judge(workers: Mapping[str, Mapping[str, Any]], findings: Mapping[str, Findings]) -> "tuple[Precision, bool]":
    """Give the precision in which networks will run, and whether on GPUs. `workers` is the scheduler's account."""
    if unfit := [f"the worker {address}: {problem}" for address, each in findings.items() for problem in each.problems]:
        raise InputError("\n".join(unfit[:5]))
    # Networks run on the workers that offer the resource. If none does, they run on any thread.
    slots = {address: workers[address]["resources"].get(GPU, 0) for address in findings}
    slots = slots if any(slots.values()) else {address: workers[address]["nthreads"] for address in findings}
    sharing: Counter[str] = Counter()
    for address, each in findings.items():
        if each.gpu:
            sharing[each.gpu] += min(slots[address], workers[address]["nthreads"])
            if sharing[each.gpu] > 1:
                raise InputError(
                    f"the worker {address} would run several networks at once on one GPU; start one worker per GPU, "
                    f"each with its own CUDA_VISIBLE_DEVICES and `--resources {GPU}=1`"
                )
    able = [each for address, each in findings.items() if slots[address]]
    precisions = {each.precision for each in able}
    return precisions.pop() if len(precisions) == 1 else "float32", all(each.gpu for each in able)


class Settle(WorkerPlugin):
    """Readies each worker, now and when it joins. Loading this also switches a worker's telemetry off."""

    def __init__(self, workers: Mapping[str, Mapping[str, Any]], findings: Mapping[str, Findings]) -> None:
        self.networks: Counter[tuple[str, tuple[int, ...]]] = Counter()  # how many may run at once, by host and cores
        for address, worker in workers.items():
            self.networks[worker["host"], findings[address].cores] += int(
                worker["resources"].get(GPU) or worker["nthreads"]
            )

    async def setup(self, worker: Worker) -> None:
        # Prefect's senders keep to the server that they first met, which may have ended with an earlier run.
        for sender in (APILogWorker, EventsWorker):
            await asyncio.to_thread(sender.drain_all, 0)
        # Dask starts workers with one thread for each library, whatever their share of the cores.
        if os.environ.get("OMP_NUM_THREADS", "1") == "1":
            alone = int(worker.state.total_resources.get(GPU) or worker.state.nthreads)
            threads = max(1, CPU_COUNT // max(1, self.networks[worker.ip, _cores()] or alone))
            os.environ.update(OMP_NUM_THREADS=str(threads), MKL_NUM_THREADS=str(threads))
            if torch := sys.modules.get("torch"):
                torch.set_num_threads(threads)
