"""Deployments, and Prefect on PostgreSQL."""

import os
import shutil
import signal
import subprocess
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from knuckleflow.store.runs import read_runs

from processes import family, free_port, sockets, survivors, until

EVERY_MINUTE = ("--cron", "* * * * *", "--timezone", "Asia/Kathmandu")
QUICK = {"PREFECT_RUNNER_POLL_FREQUENCY": "1"}


def deployment(lab, name):
    return next(iter(lab.site.api("deployments/filter", deployments={"name": {"any_": [name]}})), None)


def nights(lab, name):
    found = lab.site.api("flow_runs/filter", deployments={"name": {"any_": [name]}}, sort="EXPECTED_START_TIME_ASC")
    return [run["state_name"] for run in found if run["state_type"] != "SCHEDULED"]


def test_a_deployment_fires_never_overlaps_and_reads_afresh(morning, growth):
    lab, arguments = morning, ("deploy", "study.yaml", "--cluster", morning.site.address, *EVERY_MINUTE)
    lab.faults("shaky batch", "hang")
    serving = lab.command(*arguments, output="serving", **QUICK)
    schedule = until(lambda: deployment(lab, "night"), serving)["schedules"][0]["schedule"]
    assert (schedule["cron"], schedule["timezone"]) == ("* * * * *", "Asia/Kathmandu")
    growth(lab.folder / "many", lab.folder / "scans", [300])
    lab.amend("retries: 1", "retries: 0")

    lab.hung("shaky batch", 1, serving)
    until(lambda: nights(lab, "night")[:2] == ["Running", "Cancelled"], serving)
    assert sockets([serving]) == {"127.0.0.1"}
    shutil.copy(lab.folder / "study.yaml", lab.folder / "other.yaml")
    assert "give --name" in lab.ask("deploy", "other.yaml", *EVERY_MINUTE, status=2)
    (lab.folder / "study.yaml").write_text("datasets: [")
    lab.faults()
    until(lambda: nights(lab, "night")[0] == "Completed", serving)
    assert lab.computed["predict/snapshots/m2/shaky/many"] == 1
    assert '"retries": 0' in (lab.latest / "run.json").read_text()

    until(lambda: "Failed" in nights(lab, "night"), serving)
    assert "is not valid YAML" in lab.ask("status", "night")
    members = family(serving)
    os.killpg(serving.pid, signal.SIGINT)
    assert survivors(members) == []
    assert deployment(lab, "night")["paused"]
    assert lab.site.api("work_pools/filter") == []


def test_missed_nights_run_once(morning):
    lab, yearly = morning, ("--cron", "0 0 29 2 *", "--timezone", "UTC", "--name", "missed")
    arguments = ("deploy", "study.yaml", "--cluster", lab.site.address, *yearly)
    first = lab.command(*arguments)
    made = until(lambda: deployment(lab, "missed"), first)
    first.kill()
    for days in range(1, 8):
        due = {"scheduled_time": (datetime.now(UTC) - timedelta(days)).isoformat()}
        lab.site.api(f"deployments/{made['id']}/create_flow_run", state={"type": "SCHEDULED", "state_details": due})
    second = lab.command(*arguments, **QUICK)
    until(lambda: sorted(nights(lab, "missed")) == ["Cancelled"] * 6 + ["Completed"], second)
    assert len(list(read_runs(lab.store / "runs/night"))) == 2


@pytest.fixture
def postgres(program):
    programs = next(iter(sorted(Path("/usr/lib/postgresql").glob("*/bin"))), None) or Path(program("initdb")).parent
    owner, port = {"user": "nobody"} if os.geteuid() == 0 else {}, free_port()  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        if owner:
            shutil.chown(folder, **owner)

        def call(name, *arguments):
            return subprocess.run(
                [programs / name, *arguments], cwd=folder, check=True, capture_output=True, **owner
            ).stdout

        call("initdb", "--username", "prefect", "--auth", "trust", "--encoding", "UTF8", "data")
        call("pg_ctl", "-D", "data", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {folder}", "start")
        try:
            yield (
                port,
                lambda query: call("psql", "-h", folder, "-p", str(port), "-U", "prefect", "-Atc", query, "postgres"),
            )
        finally:
            call("pg_ctl", "-D", "data", "-m", "immediate", "stop")


def test_a_study_runs_against_prefect_on_postgresql(lab, calm, postgres, new_site):
    port, query = postgres
    new_site.start_server(
        PREFECT_SERVER_DATABASE_CONNECTION_URL=f"postgresql+asyncpg://prefect@127.0.0.1:{port}/postgres"
    )
    lab.finish(lab.start(**new_site.prefect))
    assert lab.tables == calm.tables
    assert query("select state_name from flow_run").split() == [b"Completed"]
    assert query("select state_name from task_run").split() == [b"Completed"] * len(calm.tasks())
