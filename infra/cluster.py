"""The Dask cluster of a run: one on this machine, a running scheduler, or one that a class starts."""

import logging
import os
import pkgutil
import signal
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any

import dask
from dask.system import CPU_COUNT
from distributed import LocalCluster, Security, Worker, WorkerPlugin
from prefect_dask.client import PrefectDaskClient

from knuckleflow.errors import InputError, describe
from knuckleflow.infra.addresses import check_scheduler
from knuckleflow.infra.workers import GPU, Expected, Settle, check_code, examine_aside, judge
from knuckleflow.study.operation import Cluster

if TYPE_CHECKING:
    from knuckleflow.hardware import Precision

_MOST_CPU_WORKERS = 8  # Each may train, which takes a few gigabytes.
# Networks free and allocate the same large blocks at every step. Dask has glibc return memory at once, and so does the
# arena of any thread but the first.
ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": str(2**31), "MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_ARENA_MAX": "1"}
# What feeds Dask's dashboard takes a twentieth of a core, and a local cluster shows none.
_QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
}
_LOCAL_OPTIONS = {
    # Dask's dashboards bind every interface whatever the host, and without a host it probes a public address.
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
    "threads_per_worker": 1,
    "memory_limit": 0,  # A worker near its limit pauses, and strands its tasks.
    "silence_logs": logging.CRITICAL,
}


class _LocalWorker(WorkerPlugin):
    def __init__(self, gpus: list[str]) -> None:
        self.gpus = gpus

    def setup(self, worker: Worker) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the flow, which then closes its workers.
        if self.gpus:
            os.environ["CUDA_VISIBLE_DEVICES"] = self.gpus[int(str(worker.name))]


@contextmanager
def _environment_restored() -> Iterator[None]:
    """Dask writes the workers' environment into this process's."""
    before = os.environ.copy()
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def local_cluster(workers: int | None, gpus: int) -> Iterator[PrefectDaskClient]:
    """Worker processes on loopback that share the cores: at most one per GPU, if there are any."""
    workers = min(workers or gpus, gpus) if gpus else workers or min(CPU_COUNT, _MOST_CPU_WORKERS)
    libraries = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")
    environment = dict.fromkeys(libraries, str(max(1, CPU_COUNT // workers)))
    environment |= ALLOCATOR
    # A second thread takes the stages that need no GPU, so that they don't keep one idle.
    options: dict[str, Any] = _LOCAL_OPTIONS | ({"threads_per_worker": 2, "resources": {GPU: 1}} if gpus else {})
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(gpus)))
    with (
        _environment_restored(),
        dask.config.set({"distributed.nanny.pre-spawn-environ": environment} | _QUIET),
        LocalCluster(n_workers=workers, scheduler_kwargs={"dashboard": False}, **options) as cluster,
        PrefectDaskClient(cluster, set_as_default=False) as client,
    ):
        client.register_plugin(_LocalWorker(visible.split(",")[:gpus]))
        yield client


def cluster_class(name: str) -> Any:
    """Import a class such as `dask_jobqueue.SLURMCluster`."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"can't load the cluster class {name}: {error}; is its package installed?") from error


def _start(settings: Cluster, kind: Any, cleanup: ExitStack) -> Any:
    local = isinstance(kind, type) and issubclass(kind, LocalCluster)
    sized = {"n_workers": settings.workers} if local and settings.workers else {}
    cluster = cleanup.enter_context(kind(**(_LOCAL_OPTIONS if local else {}) | sized | settings.options))
    if not settings.insecure:
        check_scheduler(cluster.scheduler_address)
    if settings.adapt:  # One worker is kept, since the precision in the keys is the workers'.
        cluster.adapt(minimum=max(1, settings.adapt.minimum), maximum=settings.adapt.maximum)
    elif settings.workers or not getattr(cluster, "requested", None):
        cluster.scale(settings.workers or 1)
    return cluster


@contextmanager
def outside_cluster(settings: Cluster) -> Iterator[PrefectDaskClient]:
    """Connect to the scheduler at an address, or start a cluster of a class for the block."""
    with _environment_restored(), ExitStack() as cleanup:
        try:
            target = _start(settings, cluster_class(settings.kind), cleanup) if settings.kind else settings.address
            security = None
            if tls := settings.tls:
                files = {"tls_ca_file": tls.ca, "tls_client_cert": tls.cert, "tls_client_key": tls.key}
                security = Security(
                    require_encryption=True, **{name: str(path) for name, path in files.items() if path}
                )
            client = cleanup.enter_context(PrefectDaskClient(target, security=security, set_as_default=False))
        except InputError:
            raise
        except Exception as error:
            cause = describe(error) + (f" ({describe(error.__cause__)})" if error.__cause__ else "")
            raise InputError(f"can't use the cluster {settings.kind or settings.address}: {cause}") from error
        yield client


def present_workers(client: PrefectDaskClient) -> Mapping[str, Mapping[str, Any]]:
    """The scheduler's account of each worker, by address."""
    workers: dict[str, Any] = client.scheduler_info(n_workers=-1)["workers"]
    return workers


@contextmanager
def admitted(
    client: PrefectDaskClient, expected: Expected, wait: float, say: Callable[[str], None]
) -> "Iterator[tuple[Precision, bool]]":
    """Wait for a worker and check all that are there. Gives their precision, and whether they have GPUs."""
    deadline, where = time.monotonic() + wait, client.scheduler_info()["address"]
    if not present_workers(client):
        say(f"Waiting up to {wait:.0f} s for a worker at {where}")
    while not (workers := present_workers(client)):
        if time.monotonic() > deadline:
            raise InputError(f"no worker joined {where} in {wait:.0f} s; start one, or raise `cluster.wait`")
        time.sleep(1)
    try:
        client.run_on_scheduler(check_code, expected.code)  # It unpacks the tasks too.
        findings = client.run(examine_aside, expected, workers=list(workers))
    except Exception as error:
        raise InputError(f"the cluster at {where} can't run this study: {describe(error)}") from error
    hardware, plugin = judge(workers, findings), f"knuckleflow-{uuid.uuid4()}"
    client.register_plugin(Settle(workers, findings), name=plugin)
    try:
        yield hardware
    finally:
        with suppress(Exception):  # The scheduler may be gone.
            client.unregister_worker_plugin(plugin)
