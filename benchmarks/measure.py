"""Running a command as a user would, for its time and the peak memory of its processes."""

import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

KNUCKLEFLOW = Path(sys.executable).with_name("knuckleflow")
CORES = sorted(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Measured:
    seconds: float
    busy: list[tuple[float, float]]  # at some times, the CPU seconds of the command's own process and of any `watched`
    own_gb: float
    child_gb: float  # of the largest of the others
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s; {self.own_gb:.2f} GB" + f", {self.child_gb:.2f} GB in a worker" * bool(
            self.child_gb
        )


def measure(
    *command: object,
    environment: Mapping[str, str] = {},
    folder: Path | None = None,
    watched: Sequence[psutil.Process] = (),
) -> Measured:
    """A command that fails ends the benchmark, with its output."""
    peaks: dict[int, float] = {}
    with tempfile.TemporaryFile("w+") as log:
        start, line, busy = time.perf_counter(), list(map(str, command)), []
        process = psutil.Popen(
            line, stdout=log, stderr=subprocess.STDOUT, env=os.environ | dict(environment), cwd=folder
        )
        while process.poll() is None:
            with suppress(psutil.Error, OSError):
                busy.append((time.perf_counter() - start, sum(sum(one.cpu_times()[:2]) for one in (process, *watched))))
                for each in (process, *process.children(recursive=True)):
                    if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{each.pid}/status").read_text()):
                        peaks[each.pid] = int(found[1]) * 1024 / 1e9
            with suppress(psutil.TimeoutExpired):
                process.wait(min(0.02 + (time.perf_counter() - start) / 20, 0.5))
        seconds = time.perf_counter() - start
        log.seek(0)
        output = log.read()
    if process.wait():
        sys.exit(f"{' '.join(line)} failed:\n{output}")
    return Measured(seconds, busy, peaks.pop(process.pid, 0), max(peaks.values(), default=0), output)


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def hardware() -> str:
    import torch

    from knuckleflow.hardware import fastest_precision

    name = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[:1] or [platform.machine()]
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    return f"{len(CORES)} cores of {name[0]} ({torch.backends.cpu.get_cpu_capability()}), {gpu}, {fastest_precision()}"
