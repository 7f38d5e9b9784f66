"""After each fault, the run or a plain rerun gives a calm night's tables, and repeats no finished work."""

import os
import shlex
import shutil
import signal
from contextlib import suppress

import psutil
import pyarrow.parquet as pq
import pytest

from knuckleflow.store.runs import read_runs

from processes import end, family, sockets, survivors, until

TRAIN, PREDICT = "train/snapshots/m2/shaky", "predict/snapshots/m2/shaky/many"
FUSE, EVALUATE = "fuse/snapshots/m2/wbf/many", "evaluate/snapshots/m2/{}/many".format
STEPS, BATCHES = 10, 6 + 1  # The shards have 256 and 44 images.


def work(lab):
    return [len(lab.events(f"{name} {kind}")) for name in ("steady", "shaky") for kind in ("step", "batch")]


def log(lab, stage):
    return (lab.latest / lab.stages[stage]["log"]).read_text()


def test_a_calm_night(calm, site):
    assert work(calm) == [STEPS, BATCHES, STEPS, BATCHES]
    assert {task["state_name"] for task in calm.tasks().values()} == {"Completed"}
    assert f"{PREDICT} (2 of 2)" in calm.tasks()
    assert sockets([site.server, *site.processes]) == {"127.0.0.1"}
    # These workers are daemonic, and were started with no settings of Prefect's.
    assert set(site.client.run(lambda: os.environ["PREFECT_SERVER_ANALYTICS_ENABLED"]).values()) == {"false"}
    calm.assert_tidy()


def test_a_worker_killed_during_training(lab, calm):
    lab.faults("shaky step", "hang", 6, 6)
    run = lab.start()
    child = lab.hung("shaky step", 6, run)
    until(lambda: len(lab.events("steady batch")) == BATCHES, run)
    child.parent().kill()
    lab.finish(run)
    assert (lab.tables, work(lab)) == (calm.tables, [STEPS, BATCHES, STEPS + 1, BATCHES])
    assert "Resuming after step 5" in log(lab, TRAIN)
    logs = lab.site.api("logs/filter", logs={"task_run_id": {"any_": [lab.tasks()[TRAIN]["id"]]}})
    assert "Resuming after step 5" in [each["message"] for each in logs]
    assert survivors([child]) == []
    lab.assert_tidy()


def test_a_worker_killed_during_inference(lab, calm):
    lab.faults("shaky batch", "hang", BATCHES, BATCHES)  # One shard is done, and the other nearly.
    run = lab.start()
    worker = lab.hung("shaky batch", BATCHES, run)
    until(lambda: len(list(lab.store.glob("parts/predict/*/*.parquet"))) >= 1 + 2 * (work(lab)[1] == BATCHES), run)
    worker.kill()
    lab.finish(run)
    assert lab.tables == calm.tables
    assert work(lab) in ([STEPS, BATCHES, STEPS, BATCHES + lost] for lost in (6, 1))
    assert sum(pq.read_metadata(part).num_rows for part in lab.store.glob("parts/predict/*/*.parquet")) == 2 * 300
    lab.assert_tidy()


@pytest.mark.parametrize(
    "stop",
    [lambda pid: os.killpg(pid, signal.SIGINT), lambda pid: os.kill(pid, signal.SIGKILL)],
    ids=["ctrl-c", "kill"],
)
def test_the_flow_stopped_during_training(lab, calm, stop):
    lab.faults("shaky step", "hang", 6, 6)
    run = lab.start()
    child = lab.hung("shaky step", 6, run)
    until(lambda: len(list(lab.store.glob("stages/evaluate/[!.]*"))) == 1, run)
    assert "night: running" in lab.ask("status")
    stop(run.pid)
    assert run.wait(120) != 0
    assert survivors([child]) == []  # It is on an outside worker, and nobody told that worker to stop.
    assert "night: interrupted" in lab.ask("status")
    stopped = next(read_runs(lab.store / "runs/night")).record.flow_run

    lab.faults("shaky step", "hang", 7, 7)
    rerun = lab.start()
    lab.hung("shaky step", 7, rerun)
    assert lab.site.api("flow_runs/filter", flow_runs={"id": {"any_": [stopped]}})[0]["state_name"] == "Crashed"
    lab.faults()
    lab.finish(rerun)
    assert (lab.tables, work(lab)) == (calm.tables, [STEPS, BATCHES, STEPS + 1, BATCHES])
    lab.assert_tidy()


def test_a_restart_of_the_server(lab, calm):
    lab.faults("shaky step", "hang", 6, 6)
    run = lab.start()
    lab.hung("shaky step", 6, run)
    end(lab.site.server)
    try:
        lab.faults()
        until(lambda: len(lab.events("shaky batch")) == BATCHES, run)  # Tasks start and end while it is away.
    finally:
        lab.site.start_server()
    lab.finish(run)
    assert (lab.tables, work(lab)) == (calm.tables, work(calm))
    lab.assert_tidy()


def test_a_passing_fault_is_retried(lab, calm):
    lab.faults("shaky step", "raise", 4, 4)
    lab.run()
    assert (lab.tables, work(lab)) == (calm.tables, [STEPS, BATCHES, STEPS + 1, BATCHES])
    assert (lab.tasks()[TRAIN]["state_name"], lab.tasks()[TRAIN]["run_count"]) == ("Completed", 2)


@pytest.mark.parametrize(
    ("fault", "tries", "cause"),
    [("raise", 2, "OSError: the file server"), ("refuse", 1, "never do"), ("die", 2, "status -9")],
)
def test_a_failed_training_is_explained_and_rerun_alone(lab, calm, fault, tries, cause):
    lab.faults("shaky step", fault, 4)
    stages = lab.run(status=1)
    blocked = {name for name, row in stages.items() if row["state"] == "blocked"}
    assert blocked == {PREDICT, FUSE, EVALUATE("shaky"), EVALUATE("wbf")}
    assert work(lab) == [STEPS, BATCHES, 3 + tries, 0]
    assert {row["detector"] for row in lab.tables[0]} == {"steady"}
    assert cause in lab.tasks()[TRAIN]["state"]["message"]

    assert f"{TRAIN}: it failed last time" in lab.ask("plan", "study.yaml")
    lab.amend("name: shaky, arch", "name: renamed, arch")
    assert "skip" not in lab.ask("plan", "study.yaml", "--failed")
    lab.amend("name: renamed, arch", "name: shaky, arch")
    status = dict(line.strip().split(": ", 1) for line in lab.ask("status", "study.yaml").splitlines())
    assert status["Failed"] == TRAIN
    assert cause in status["Cause"]
    assert cause in (lab.folder / status["Log"].strip()).read_text()
    lab.faults()
    if fault == "raise":
        lab.finish(lab.command(*shlex.split(status["Rerun"])[1:]))
        assert (lab.computed.keys(), lab.stages[PREDICT]["state"]) == ({TRAIN}, "skipped")
        assert "This report is incomplete" in (lab.latest / "report.html").read_text()
    lab.run("--failed")
    assert lab.computed.keys() | {TRAIN} == blocked | {TRAIN}
    assert (lab.tables, work(lab)) == (calm.tables, [STEPS, BATCHES, STEPS + tries, BATCHES])
    assert "Nothing failed" in lab.finish(lab.start("--failed"))
    lab.assert_tidy()


def test_a_stage_that_always_kills_its_worker_takes_no_other_along(lab, calm):
    lab.faults("shaky batch", "die")
    stages = lab.run(status=1)
    assert [name for name, row in stages.items() if row["state"] == "failed"] == [PREDICT]
    assert "killed each worker" in stages[PREDICT]["error"]
    assert "Crashed" in {task["state_name"] for name, task in lab.tasks().items() if name.startswith(PREDICT)}
    assert stages[EVALUATE("steady")]["state"] == "computed"
    lab.assert_tidy()
    lab.faults()
    lab.run()
    assert (lab.tables, lab.computed.keys()) == (calm.tables, {PREDICT, FUSE, EVALUATE("shaky"), EVALUATE("wbf")})


def test_a_time_limit_really_stops_a_stage(morning, calm):
    lab = morning
    lab.amend("retries: 1", "retries: 1\ntime_limits: {'predict/*/shaky': 40s}")
    lab.faults("shaky batch", "hang")
    stages = lab.run("--force", PREDICT, status=1)
    assert stages[PREDICT]["error"] == "it was stopped at its time limit of 40 s"
    assert lab.tasks()[PREDICT]["state"]["message"] == stages[PREDICT]["error"]
    assert lab.events("shaky batch")
    assert not any(map(psutil.pid_exists, lab.events("shaky batch")))
    lab.assert_tidy()
    lab.run()
    assert (lab.tables, lab.computed) == (calm.tables, {})  # What was to be replaced is still there.


def test_failed_finishes_a_force_that_failed(morning, calm):
    morning.faults("shaky batch", "refuse")
    morning.run("--force", PREDICT, status=1)
    morning.faults()
    morning.run("--failed")
    assert (morning.tables, morning.computed) == (calm.tables, {PREDICT: 300})


def test_cancel_in_the_ui_stops_a_run_that_the_command_started(morning):
    morning.faults("shaky step", "hang")
    run = morning.start("--force", TRAIN)
    child, flow_run = morning.hung("shaky step", 1, run), next(read_runs(morning.store / "runs/night")).record.flow_run
    morning.site.api(f"flow_runs/{flow_run}/set_state", state={"type": "CANCELLING"})
    assert "was cancelled" in morning.finish(run, status=1)
    assert morning.site.api("flow_runs/filter", flow_runs={"id": {"any_": [flow_run]}})[0]["state_name"] == "Cancelled"
    assert survivors([child]) == []
    morning.assert_tidy()


def test_a_photo_that_moves_during_the_night_costs_no_report(morning, calm):
    morning.faults("shaky step", "hang")
    run = morning.start("--force", TRAIN)
    morning.hung("shaky step", 1, run)
    (morning.folder / "many").rename(morning.folder / "elsewhere")
    morning.faults()
    morning.finish(run)
    assert "Localisation on many" in (morning.latest / "report.html").read_text()


def test_a_full_disk(lab, calm, small_disk):
    lab.faults("shaky step", "hang", 6, 6)
    run = lab.start()
    lab.hung("shaky step", 6, run)
    until(lambda: len(list(lab.store.glob("stages/evaluate/[!.]*"))) == 1, run)
    with suppress(OSError), (small_disk / ".filler").open("wb", buffering=0) as filler:
        while run.poll() is None:  # It takes back whatever the run frees.
            with suppress(OSError):
                filler.write(bytes(2**16))
                continue
            lab.faults()
    assert "No space left on device" in lab.finish(run, status=1)
    assert "Traceback" not in lab.output
    assert "is full" in lab.finish(lab.start(), status=1)
    assert "Would free" in lab.ask("gc")
    (small_disk / ".filler").unlink()
    lab.run()
    assert lab.tables == calm.tables
    assert work(lab) == [STEPS, BATCHES, STEPS + 2, BATCHES]  # Both tries lost the step that they couldn't save.
    lab.assert_tidy()


def test_truncated_and_deleted_outputs(morning, calm):
    lab, before = morning, morning.stages
    part = min((lab.store / used for used in before[PREDICT]["uses"]), key=lambda path: path.stat().st_size)
    os.truncate(part, 100)
    os.truncate(lab.store / before["train/snapshots/m2/steady"]["output"] / "model.safetensors", 100)
    shutil.rmtree(lab.store / before[EVALUATE("wbf")]["output"])
    faults = lab.ask("verify", status=1)
    assert (faults.count("is damaged"), faults.count("is missing")) == (2, 1)
    plan = lab.ask("plan", "study.yaml")
    assert f"run      {PREDICT}: {part.relative_to(lab.store)} is damaged" in plan
    assert "model.safetensors is damaged" in plan

    lab.run()
    assert lab.computed == {"train/snapshots/m2/steady": 12, PREDICT: 44, EVALUATE("wbf"): 0}
    assert (lab.tables, work(lab)) == (calm.tables, [STEPS, 0, 0, 1])
    lab.ask("gc", "--spare", "0", "--yes")
    assert "Faults: 0" in lab.ask("verify")


def test_two_runs_at_once_share_the_work_and_gc_spares_them(lab, calm):
    lab.faults("shaky step", "hang", 6, 6)
    runs = [lab.start(output=name) for name in ("one", "other")]
    lab.hung("shaky step", 6, runs[0])
    until(lambda: [run.live for run in read_runs(lab.store / "runs/night")] == [True, True], runs[1])
    assert "Freed 0 bytes" in lab.ask("gc", "--keep", "1", "--spare", "0", "--yes")
    members = [member for run in runs for member in family(run)]
    lab.faults()
    assert [run.wait(400) for run in runs] == [0, 0]
    assert (lab.tables, work(lab)) == (calm.tables, work(calm))
    assert [run.state for run in read_runs(lab.store / "runs/night")] == ["completed"] * 2
    assert survivors(members) == []
    lab.assert_tidy()
