"""A lab's site: a Prefect server with a password, and a Dask scheduler and workers with TLS, apart from the flow."""

import json
import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pyarrow.parquet as pq
import pytest
from distributed import Client, Security
from ruamel.yaml import YAML

from knuckleflow.report.results import Results
from knuckleflow.store.runs import read_runs

from processes import BIN, command, end, ending, family, free_port, launch, survivors, until

LOGIN = "lab:secret"
STUDY = """
name: night
recipe: smoke
precision: float32
checkpoint_every: 0.001s
retries: 1
datasets:
  many: {images: many/images, boxes: many/labels, metadata: many/metadata.csv}
  snapshots: {images: snapshots/images, boxes: snapshots/boxes.json, metadata: snapshots/metadata.csv, split: train}
detectors:
  - {name: steady, architecture: "tiny:Tiny", steps: 10, options: {name: steady}}
  - {name: shaky, architecture: "tiny:Tiny", steps: 10, seed: 1, options: {name: shaky}}
localisation: [{train: snapshots, test: many}]
"""


def needs(program):
    return shutil.which(program) or pytest.skip(f"{program} is not installed")


class Site:
    """It takes its server's and its workers' settings from infra/compose.yaml."""

    def __init__(self, folder, repository):
        self.folder, self.port, self.address = folder, free_port(), f"tls://127.0.0.1:{free_port()}"
        needs("openssl")
        subprocess.run(["bash", repository / "infra/certificates.sh", folder / "tls"], check=True, capture_output=True)
        self.compose = YAML(typ="safe").load(repository / "infra/compose.yaml")["services"]
        shared = self.compose["scheduler"]["environment"]
        self.quiet = {name: value for name, value in shared.items() if value in ("false", "1")}
        self.tls = {
            name: value.replace("/tls", str(folder / "tls")) for name, value in shared.items() if "DASK" in name
        }
        self.prefect = {"PREFECT_API_URL": f"http://127.0.0.1:{self.port}/api", "PREFECT_API_AUTH_STRING": LOGIN}
        self.processes, self.server = [], None

    def start_server(self, **settings):
        leases = "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE"
        settings |= {"PREFECT_SERVER_API_AUTH_STRING": LOGIN, leases: self.compose["prefect"]["environment"][leases]}
        line = [BIN / "prefect", "server", "start", "--host", "127.0.0.1", "--port", str(self.port)]
        self.server = launch(self.folder, line, "server.log", **self.quiet, **settings)

        def healthy():
            with suppress(httpx.TransportError):
                return httpx.get(f"{self.prefect['PREFECT_API_URL']}/health").is_success

        until(healthy, self.server)

    def dask(self, *arguments, **settings):
        line = [BIN / "dask", *arguments, "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        self.processes.append(launch(self.folder, line, f"dask-{len(self.processes)}.log", **self.tls, **settings))
        return self.processes[-1]

    def start_cluster(self):
        self.dask("scheduler", "--protocol", "tls", "--port", self.address.rpartition(":")[2])
        ca, cert, key = (str(self.folder / "tls" / name) for name in ("ca.pem", "cert.pem", "key.pem"))
        security = Security(tls_ca_file=ca, tls_client_cert=cert, tls_client_key=key, require_encryption=True)
        self.client = Client(self.address, security=security, set_as_default=False, timeout=120)

    def start_worker(self, name, *options, **settings):
        worker = self.dask("worker", self.address, "--nthreads", "1", "--name", name, *options, **settings)
        until(lambda: name in self.workers(), worker)
        return worker

    def workers(self):
        return {each["name"]: address for address, each in self.client.scheduler_info(-1)["workers"].items()}

    def children(self):
        """The processes that workers have started for their tasks."""
        members = [member for process in self.processes for member in family(process)]
        return [each for each in members if "knuckleflow.infra.child" in " ".join(each.cmdline())]

    def api(self, path, **body):
        def answered():
            response = httpx.post(f"{self.prefect['PREFECT_API_URL']}/{path}", json=body, auth=tuple(LOGIN.split(":")))
            return response.status_code != 503 and response  # SQLite is busy, and Prefect asks its clients to repeat.

        return until(answered).raise_for_status().json()

    def under_way(self):
        states = {"state": {"type": {"any_": ["RUNNING", "PENDING"]}}}
        runs = self.api("flow_runs/filter", flow_runs=states) + self.api("task_runs/filter", task_runs=states)
        return [run["name"] for run in runs]

    def close(self):
        if hasattr(self, "client"):
            self.client.close()
        for process in filter(None, [*self.processes, self.server]):
            end(process)


class Lab:
    """A folder with a study, its data and its store."""

    def __init__(self, folder, site):
        self.folder, self.site, self.store = folder, site, folder / "store"
        self.started = []
        self.study(STUDY)
        self.faults()

    def study(self, text):
        tls = {name: str(self.site.folder / "tls" / f"{name}.pem") for name in ("ca", "cert", "key")}
        cluster = "" if "cluster:" in text else f"\ncluster: {json.dumps({'tls': tls})}\n"
        (self.folder / "study.yaml").write_text(text + cluster)

    def amend(self, old, new):
        path = self.folder / "study.yaml"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def faults(self, event=None, do=None, first=1, last=None):
        fault = {"do": do, "from": first} | ({"to": last} if last else {})
        (self.folder / "faults.new").write_text(json.dumps({event: fault} if event else {}))
        (self.folder / "faults.new").replace(self.folder / "faults.json")

    def events(self, event):
        """The process behind each time that something happened."""
        lines = (self.folder / "events").read_text().splitlines() if (self.folder / "events").exists() else []
        return [int(line.partition(":")[2]) for line in lines if line.startswith(f"{event}:")]

    def hung(self, event, count, process):
        return psutil.Process(until(lambda: self.events(event)[count - 1 :], process)[0])

    def command(self, *arguments, output="output", **settings):
        arguments = (*arguments, "--store", str(self.store))
        self.started.append(command(self.folder, *arguments, output=output, **self.site.prefect | settings))
        return self.started[-1]

    def start(self, *options, **settings):
        return self.command("run", "study.yaml", "--cluster", self.site.address, *options, **settings)

    def finish(self, process, status=0):
        assert process.wait(400) == status, self.output
        return self.output

    def run(self, *options, status=0):
        self.finish(self.start(*options), status)
        return self.stages

    def ask(self, *arguments, status=0):
        return self.finish(self.command(*arguments), status)

    @property
    def output(self):
        return (self.folder / "output").read_text()

    @property
    def latest(self):
        return self.store / "runs/night/latest"

    @property
    def stages(self):
        return {row["stage"]: row for row in Results.read(self.latest).stages}

    @property
    def computed(self):
        """The images computed by each stage that ran, less those that always do."""
        rows = [row for row in self.stages.values() if row["state"] == "computed"]
        return {
            row["stage"]: row["images_computed"] for row in rows if not row["stage"].startswith(("index", "report"))
        }

    @property
    def tables(self):
        return Results.read(self.latest).localisation, pq.read_table(self.latest / "predictions.parquet").to_pylist()

    def tasks(self):
        """The last run's task runs, by name."""
        flow_run = next(read_runs(self.store / "runs/night")).record.flow_run
        found = self.site.api("task_runs/filter", flow_runs={"id": {"any_": [flow_run]}}, sort="END_TIME_DESC")
        return {task["name"]: task for task in reversed(found)}

    def assert_tidy(self):
        until(lambda: not self.site.under_way(), seconds=10)
        assert survivors(self.site.children() + [member for each in self.started for member in family(each)]) == []


def grow(folder, source, numbers):
    """Add copies of drawn images, each with bytes and a subject of its own."""
    originals = sorted((source / "images").iterdir())
    for kind in ("images", "labels"):
        (folder / kind).mkdir(parents=True, exist_ok=True)
    shutil.copy(source / "labels/classes.txt", folder / "labels")
    with (folder / "metadata.csv").open("a") as metadata:
        metadata.write("" if metadata.tell() else "image,subject,side\n")
        for number in numbers:
            original = originals[number % len(originals)]
            (folder / f"images/{number}.jpg").write_bytes(original.read_bytes() + bytes(number + 1))
            shutil.copy(source / f"labels/{original.stem}.txt", folder / f"labels/{number}.txt")
            metadata.write(f"{number}.jpg,s{number // 4},{original.stem.split('_')[1]}\n")


@pytest.fixture(scope="session")
def material(drawn, tmp_path_factory):
    """300 test images make two shards."""
    folder = Path(shutil.copytree(drawn, tmp_path_factory.mktemp("material") / "lab"))
    grow(folder / "many", folder / "scans", range(300))
    shutil.copy(Path(__file__).with_name("tiny.py"), folder)
    return folder


@pytest.fixture(scope="session")
def site(tmp_path_factory, repository):
    site = Site(tmp_path_factory.mktemp("site"), repository)
    try:
        site.start_server()
        site.start_cluster()
        for name in ("first", "second"):
            site.start_worker(name, "--memory-limit", "0")
        yield site
    finally:
        site.close()


@pytest.fixture
def new_site(tmp_path, repository):
    """A site with nothing started."""
    (tmp_path / "site").mkdir()
    site = Site(tmp_path / "site", repository)
    yield site
    site.close()


@pytest.fixture
def lab(material, site, tmp_path):
    until(lambda: len(site.workers()) == 2)
    lab = Lab(Path(shutil.copytree(material, tmp_path / "lab")), site)
    yield lab
    lab.faults()
    for process in lab.started:
        end(process)


@pytest.fixture(scope="session")
def calm(material, site, tmp_path_factory):
    """A lab after a night without faults."""
    lab = Lab(Path(shutil.copytree(material, tmp_path_factory.mktemp("calm") / "lab")), site)
    with ending(lab.start()) as process:
        lab.finish(process)
    return lab


@pytest.fixture
def morning(lab, calm):
    """A lab with a copy of that night's store."""
    shutil.copytree(calm.store, lab.store, symlinks=True)
    return lab


@pytest.fixture
def growth():
    return grow


@pytest.fixture
def program():
    return needs


@pytest.fixture
def small_disk(lab):
    lab.store.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "none", lab.store], capture_output=True).returncode:
        pytest.skip(f"user {os.getuid()} may not mount a small file system")
    yield lab.store
    subprocess.run(["umount", "--lazy", lab.store], check=True)
