"""What a run asks of a cluster, and what it does when that can't be had."""

import re
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest
from distributed import Status

from processes import end, family, sockets, survivors, until

PREDICT = "predict/snapshots/m2/shaky/many"


def places(lab, kind):
    logs = [(lab.latest / row["log"]).read_text() for name, row in lab.stages.items() if name.startswith(kind)]
    return {address for log in logs for address in re.findall(r"Started on (\S+)", log)}


def test_only_networks_hold_the_gpu_resource_and_a_lost_one_is_not_awaited_for_ever(morning):
    lab, site = morning, morning.site
    lab.amend('cluster: {"tls"', 'cluster: {"wait": "12s", "tls"')
    worker = site.start_worker("gpu", "--resources", "GPU=1", "--memory-limit", "0")
    try:
        lab.faults("shaky batch", "hang")
        run = lab.start("--force", PREDICT, "--force", "evaluate/*/steady")
        assert lab.hung("shaky batch", 1, run) in family(worker)
        until(lambda: "computed evaluate/snapshots/m2/steady" in lab.output, run)  # while the GPU is taken
        assert len(lab.events("shaky batch")) == 1  # The other shard waits for it, beside two idle workers.
        address = site.workers()["gpu"]
    finally:
        end(worker)
    assert "Waiting: no worker with a GPU resource" in lab.finish(run, status=1)
    assert lab.stages[PREDICT]["error"].startswith("for 12 s, no worker with a GPU resource")
    assert places(lab, PREDICT) == {address}
    lab.assert_tidy()


def test_paused_workers_fail_the_stage_that_they_strand(morning):
    def set_status(status, dask_worker):
        dask_worker.status = status

    morning.amend('cluster: {"tls"', 'cluster: {"wait": "3s", "tls"')
    morning.site.client.run(set_status, Status.paused)
    try:
        assert "paused for lack of memory" in morning.run("--force", PREDICT, status=1)[PREDICT]["error"]
    finally:
        morning.site.client.run(set_status, Status.running)


def test_a_worker_with_other_code_is_refused_before_any_work(lab, repository, tmp_path):
    installed = shutil.copytree(repository / "src/knuckleflow", tmp_path / "old/knuckleflow")
    for name in ("flows", "tasks", "infra"):
        shutil.copytree(repository / name, installed / name)
    (installed / "boxes.py").write_text((installed / "boxes.py").read_text() + "# older\n")
    worker = lab.site.start_worker("old", PYTHONPATH=str(installed.parent))
    try:
        assert "install one version" in lab.finish(lab.start(), status=2)
    finally:
        end(worker)
    assert not lab.events("steady step")
    assert "install one version" in lab.ask("status")
    lab.assert_tidy()


def test_a_scheduler_needs_its_certificates_and_a_worker(lab, new_site):
    new_site.start_cluster()
    address = ("run", "study.yaml", "--cluster", new_site.address)
    refused = lab.command(
        *address, DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT="2s"
    )  # It has another site's certificates.
    assert "can't use the cluster" in lab.finish(refused, status=2)
    lab.study((lab.folder / "study.yaml").read_text().partition("cluster:")[0] + "cluster: {wait: 2s}")
    assert "no worker joined" in lab.finish(lab.command(*address, **new_site.tls), status=2)


def test_outside_workers_report_to_each_runs_own_server(morning):
    for _ in range(2):
        morning.finish(morning.start("--force", "evaluate", PREFECT_API_URL="", PREFECT_API_AUTH_STRING=""))
    query = "select count(*) from task_run where name like 'evaluate%' and state_name = 'Completed'"
    with closing(sqlite3.connect(morning.store / "prefect/prefect.db")) as history:
        assert history.execute(query).fetchone() == (6,)


def test_a_study_names_a_cluster_class(morning, calm):
    text = (morning.folder / "study.yaml").read_text().partition("cluster:")[0]
    morning.study(text + "cluster: {class: distributed.LocalCluster, workers: 1, options: {resources: {GPU: 1}}}")
    morning.faults("shaky batch", "hang")
    run = morning.command("run", "study.yaml", "--force", PREDICT)
    assert morning.hung("shaky batch", 1, run) in (members := family(run))
    assert sockets([run]) == {"127.0.0.1"}
    morning.faults()
    morning.finish(run)
    assert (morning.computed, len(places(morning, PREDICT))) == ({PREDICT: 300}, 1)
    assert survivors(members) == []


def test_the_compose_file_is_valid_and_has_no_default_password(repository, program):
    line = [program("docker-compose"), "--file", repository / "infra/compose.yaml", "config"]
    given = {"LAB": "/srv/lab", "TLS": "/srv/tls", "LAB_USER": "1000:1000", "TIMEZONE": "UTC"}
    secrets = {"PREFECT_LOGIN": "lab:secret", "POSTGRES_PASSWORD": "secret"}
    assert "GPU=1" in subprocess.run(line, env=given | secrets, capture_output=True, text=True, check=True).stdout
    for name, value in secrets.items():
        assert subprocess.run(line, env=given | {name: value}, capture_output=True).returncode


@pytest.mark.parametrize("script", ["infra/slurm.sbatch", "infra/certificates.sh", ".ci/run"])
def test_the_shell_scripts_pass_shellcheck(repository, program, script):
    checked = subprocess.run([program("shellcheck"), repository / script], capture_output=True, text=True)
    assert (checked.returncode, checked.stdout) == (0, "")
