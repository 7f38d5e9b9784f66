"""Whole runs of the command, each with its own Prefect server and Dask worker processes."""

import json
import os
import re
import shutil
import signal
import sqlite3
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
import pyarrow.parquet as pq
import pytest
from prefect import get_client

from knuckleflow.infra.server import prefect_server
from knuckleflow.report.results import Results

from processes import command, sockets, survivors, until

STUDY = """
name: night
recipe: smoke
datasets:
  scans: {images: scans/images, boxes: scans/labels, metadata: scans/metadata.csv}
  snapshots: {images: snapshots/images, boxes: snapshots/boxes.json, metadata: snapshots/metadata.csv, split: train}
detectors: [yolov3, {name: frcnn50, backbone: resnet18.a1_in1k}]
localisation:
  - {train: snapshots, test: [scans]}
matching:
  - {datasets: [scans], train: snapshots}
"""
BROKEN = """
import os
from knuckleflow.detectors.yolov2 import YoloV2

class Broken(YoloV2):
    def loss(self, images, truth):
        return super().loss(images, truth) * float("nan")

class Deadly(YoloV2):
    def detect(self, images):
        os.kill(os.getpid(), 9)
"""


@dataclass
class Night:
    status: int
    output: str
    folder: Path
    processes: set
    addresses: set
    tracking: set  # DO_NOT_TRACK, as the server, the workers and their children have it
    tasks: dict  # the state's name and the upstream tasks' names, by task name
    flow_state: str

    @property
    def results(self):
        return Results.read(self.folder)

    @property
    def states(self):
        return {row["stage"]: row["state"] for row in self.results.stages}


def start(lab, text, **settings):
    (lab / "study.yaml").write_text(text)
    return command(lab, "run", "study.yaml", "--workers", "2", **settings)


def run(lab, text):
    processes, addresses, tracking, deadline = set(), set(), set(), time.monotonic() + 600
    with start(lab, text) as main:
        while main.poll() is None:
            if time.monotonic() > deadline:
                main.kill()
            with suppress(psutil.Error):
                processes |= {main, *main.children(recursive=True)}
                addresses |= sockets([main])
                tracking |= {found.get("DO_NOT_TRACK") for each in main.children(True) if (found := each.environ())}
            time.sleep(0.5)
    with closing(sqlite3.connect(lab / "knuckleflow-store/prefect/prefect.db")) as history:
        flow_id, flow_state = history.execute("select id, state_name from flow_run order by created desc").fetchone()
        rows = history.execute(
            "select id, name, state_name, task_inputs from task_run where flow_run_id = ?", [flow_id]
        ).fetchall()
    names = {id: name for id, name, *_ in rows}
    tasks = {
        name: (state, {names[each["id"]] for each in json.loads(inputs).get("wait_for", [])})
        for _, name, state, inputs in rows
    }
    folder = (lab / "knuckleflow-store/runs/night/latest").resolve()
    return Night(
        main.returncode, (lab / "output").read_text(), folder, processes, addresses, tracking, tasks, flow_state
    )


@pytest.fixture(scope="module")
def lab(drawn, tmp_path_factory):
    lab = Path(shutil.copytree(drawn, tmp_path_factory.mktemp("run") / "lab"))
    (lab / "scans/images/<b>[red]broken.jpg").write_bytes(b"not a picture")
    (lab / "scans/labels/002_right_2.txt").write_text("0 0.5\n")
    (lab / "broken.py").write_text(BROKEN)
    return lab


@pytest.fixture(scope="module")
def first(lab):
    night = run(lab, STUDY)
    assert night.status == 0, night.output
    return night


def test_every_stage_is_a_prefect_task_with_its_edges(first):
    assert set(first.states.values()) == {"computed"}
    assert first.flow_state == "Completed"
    assert {name: state for name, (state, _) in first.tasks.items()} == dict.fromkeys(first.states, "Completed")
    assert first.tasks["fuse/snapshots/m2/wbf/scans"][1] == {
        "index/scans",
        "predict/snapshots/m2/yolov3/scans",
        "predict/snapshots/m2/frcnn50/scans",
    }


def test_every_socket_is_on_loopback_and_no_process_is_left(first):
    assert first.addresses == {"127.0.0.1"}  # those listened on, and those connected to
    assert first.tracking == {"1"}
    assert len(first.processes) >= 6  # the command, the server, two workers and two trainings
    assert survivors(first.processes) == []


def test_the_tables_are_written_and_shown(first):
    detectors = {"yolov3", "frcnn50", "wbf"}
    assert {(row["detector"], row["n"]) for row in first.results.localisation} == {(name, 7 * 4) for name in detectors}
    assert len(first.results.matching) == len(detectors) * 5
    predictions = pq.read_table(first.folder / "predictions.parquet").to_pylist()
    keys = [(row["detector"], row["image"], row["finger"], row["joint"]) for row in predictions]
    assert len(keys) == len(set(keys))
    assert {key[0] for key in keys} == detectors
    assert len({key[1] for key in keys}) == 8
    assert "Equal error rate (Table 8)" in first.output


def test_faulty_files_are_named_and_their_names_stay_text(first):
    assert {row["image"] for row in first.results.left_out} == {"<b>[red]broken.jpg", "002_right_2.jpg"}
    assert "<b>[red]broken.jpg" in first.output
    page = (first.folder / "report.html").read_text()
    assert "&lt;b&gt;[red]broken.jpg" in page
    assert page.count("data:image/jpeg") == 7 + 3  # the worst, and three with every detector


def test_a_second_run_only_looks_and_reports(lab, first):
    second = run(lab, STUDY)
    computed = {name for name, state in second.states.items() if state != "cached"}
    assert (second.status, computed) == (0, {"index/scans", "index/snapshots", "report"})
    assert {name for name, (state, _) in second.tasks.items() if state != "Cached"} == computed
    assert (second.results.localisation, second.results.matching) == (
        first.results.localisation,
        first.results.matching,
    )


def test_a_failed_detector_blocks_only_what_needs_it(lab, first):
    night = run(lab, STUDY.replace("[yolov3,", "['broken:Broken', 'broken:Deadly', yolov3,"))
    assert (night.status, night.flow_state) == (1, "Failed")
    assert "the loss is nan at step 1" in night.output
    assert night.states["train/snapshots/m2/Broken"] == "failed"
    assert night.states["predict/snapshots/m2/Deadly/scans"] == "failed"
    assert night.tasks["predict/snapshots/m2/Deadly/scans"][0] == "Crashed"
    assert night.states["fuse/snapshots/m2/wbf/scans"] == "blocked"
    assert night.tasks["fuse/snapshots/m2/wbf/scans"][0] == "UpstreamFailed"
    assert {row["detector"] for row in night.results.localisation} == {"yolov3", "frcnn50"}
    assert "This report is incomplete" in (night.folder / "report.html").read_text()


def test_the_ui_has_the_history_with_progress_and_tables(lab, first):
    with command(lab, "ui", "--no-browser") as main:
        try:
            found = until(lambda: re.search(r"http://\S+", (lab / "output").read_text()), main)
            assert "<html" in httpx.get(found[0], follow_redirects=True).text
            assert httpx.get(f"{found[0]}/api/health", headers={"Host": "rebound.invalid"}).status_code == 400
            settings = httpx.get(f"{found[0]}/api/admin/settings").json()
            artifacts = httpx.post(f"{found[0]}/api/artifacts/filter", json={}).json()
        finally:
            main.send_signal(signal.SIGINT)
    assert not (settings["server"]["analytics_enabled"] or settings["cloud"]["enable_orchestration_telemetry"])
    assert not settings["telemetry"]["enable_resource_metrics"]
    bars = {each["description"]: each["data"] for each in artifacts if each["type"] == "progress"}
    assert bars["`train/snapshots/m2/yolov3`"] == bars["`predict/snapshots/m2/yolov3/scans`"] == 100
    assert any("EER % hand" in each["data"] for each in artifacts if each["type"] == "table")


def test_a_configured_server_is_used(lab, first):
    with prefect_server(lab / "their-server") as url, get_client(sync_client=True) as client:
        assert start(lab, STUDY, PREFECT_API_URL=url).wait(600) == 0
        assert [each.state_name for each in client.read_flow_runs()] == ["Completed"]
    assert start(lab, STUDY, PREFECT_API_URL=url).wait(600) == 2
    assert "doesn't answer" in (lab / "output").read_text()


@pytest.mark.parametrize(
    "stop",
    [lambda pid: os.killpg(pid, signal.SIGINT), lambda pid: os.kill(pid, signal.SIGKILL)],
    ids=["ctrl-c", "kill"],
)
def test_stopping_the_command_during_training_leaves_no_process(lab, first, stop):
    main = start(lab, STUDY.replace("[yolov3,", "[{name: yolov3, steps: 100000},"))
    try:
        until(lambda: sum("knuckleflow.infra.child" in each.cmdline() for each in main.children(True)) == 2, main)
        processes = main.children(recursive=True)
        stop(main.pid)
        assert main.wait(120) != 0
    finally:
        with suppress(psutil.NoSuchProcess):
            main.kill()
    assert survivors(processes) == []
    assert "Traceback" not in (lab / "output").read_text()
