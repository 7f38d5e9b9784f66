"""Run records, `verify` and `gc`, on stores made by hand."""

import os
import time
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest
from typer.testing import CliRunner

from knuckleflow.errors import InputError
from knuckleflow.flows.cli import app
from knuckleflow.flows.journal import Journal, Outcome, within
from knuckleflow.flows.upkeep import gc, verify
from knuckleflow.nights.history import History
from knuckleflow.store.garbage import find_garbage, remove
from knuckleflow.store.identity import Identity
from knuckleflow.store.root import Store
from knuckleflow.store.runs import SILENT_SECONDS, Record, Run, recording

START = datetime(2020, 1, 1, tzinfo=UTC)


@pytest.fixture
def store(tmp_path):
    return Store.open(tmp_path / "store")


def output(store, name):
    place = store.output(Identity("train", 1, {"name": name}, {}))
    with place.writing() as folder:
        (folder / "model").write_text(name)
    return place


@contextmanager
def night(store, day, *uses, state="completed", file="study.yaml"):
    journal = Journal()
    journal.outcomes["stage"] = Outcome("stage", "computed", output="some", uses=within(store, uses))
    record = Record(
        started=START + timedelta(day), request={"study": str(store.root.with_name(file))}, study={"recipe": "full"}
    )
    with recording(store.runs("study"), record, journal.save) as run:
        yield run
        record.state = state


def past(*arguments, **options):
    with night(*arguments, **options) as run:
        return run


def age(store):
    for path in store.root.rglob("*"):
        os.utime(path, (1e9, 1e9))


def listing(store):
    return {path: path.stat().st_mtime_ns for path in store.root.rglob("*")}


def test_gc_lists_first_and_frees_only_what_no_kept_run_needs(store):
    old, good, new, orphan = (output(store, name).folder for name in ("old", "good", "new", "orphan"))
    parts = store.parts(Identity("predict", 1, {}, {}))
    for row in "ab":
        parts.append([row], pa.array([1]))
    (used,), (unused,) = (parts.find(row).files for row in "ab")
    runs = [past(store, 1, old), past(store, 2, good, used), past(store, 3, new, state="failed")]
    assert gc(store.root) == {}  # It is all recent.
    age(store)

    def garbage(**options):
        return {store.root / path for path in gc(store.root, **options)}

    before = listing(store)
    assert garbage() == {orphan, unused}
    assert garbage(keep=1) == {
        orphan,
        unused,
        old,
        runs[0].folder,
    }  # A failed night doesn't push out the last good one.
    assert listing(store) == before
    store.root.with_name("study.yaml").write_text(f"baseline: {runs[0].name}")
    assert garbage(keep=1, delete=True) == {orphan, unused}
    assert set(store.results()) == {old, good, new, used}
    assert verify(store.root).faults == []


def test_two_files_of_one_name_keep_their_own_runs_and_baselines(store):
    runs = []
    for day, file in enumerate(["weekly.yaml", "study.yaml", "study.yaml", "study.yaml"]):
        store.root.with_name(file).write_text("name: study")
        with night(store, day, file=file) as run:
            runs.append(run)
            if day < 3:  # The last was cut short before its report, and so raised no alert.
                (run.folder / "report.html").touch()
    assert {store.root / path for path in gc(store.root, keep=1)} == {runs[1].folder, runs[2].folder}
    history = History(store.runs("study"))
    for file, expected in (("weekly.yaml", 0), ("study.yaml", 2)):
        assert history.baselines(None, str(store.root.with_name(file)), "full", "9")[0].name == runs[expected].name


def test_gc_spares_what_a_live_run_has_found_but_not_yet_recorded(store):
    found, other = output(store, "found"), output(store, "other")
    age(store)
    with night(store, 1):
        assert found.find()
        gc(store.root, spare=0, delete=True)
        assert list(store.results()) == [found.folder]
    assert not other.find()


def test_a_result_found_while_gc_is_at_work_is_put_back(store):
    found = output(store, "found")
    age(store)
    cutoff = time.time() - 60
    assert find_garbage(store, set(), cutoff) == [found.folder]
    assert found.find()
    assert not remove(found.folder, cutoff)
    assert found.find()


@pytest.mark.parametrize("name", ["run.json", "stages.parquet"])
def test_gc_deletes_nothing_if_a_run_cannot_say_what_it_needs(store, name):
    needed = output(store, "needed")
    os.truncate(past(store, 1, needed.folder).folder / name, 10)
    with pytest.raises(InputError, match="can't tell what the run"):
        gc(store.root, spare=0, delete=True)
    assert needed.find()
    assert [name in fault for fault in verify(store.root).faults] == [True]


def test_verify_finds_one_changed_byte(store):
    place = output(store, "model")
    (place.folder / "model").write_text("modem")
    assert verify(store.root).faults == [f"stages/train/{place.identity.key} is incomplete: model is damaged"]


def test_a_run_on_another_host_lives_by_its_heartbeat(store):
    with night(store, 1) as run:
        assert Run.read(run.folder).state == "running"
    record = run.record.model_copy(update={"state": "running", "host": "elsewhere"})
    (remote := replace(run, record=record)).save()
    assert remote.state == "running"
    os.utime(run.folder / ".heartbeat", (0, time.time() - SILENT_SECONDS))
    assert remote.state == "interrupted"


@pytest.mark.parametrize(
    "line",
    [
        "run STUDY",
        "plan STUDY",
        "status",
        "verify",
        "gc --yes --spare 0",
        "ui",
        "deploy STUDY --cron @daily --timezone UTC",
    ],
)
def test_every_command_refuses_a_newer_store_untouched(store, lab, line):
    output(store, "orphan")
    (store.root / "store.json").write_text('{"format": 2}')
    datasets = "datasets: {d: {images: scans/images, boxes: scans/labels}}"
    (lab / "study.yaml").write_text(f"{datasets}\ndetectors: yolov3\nlocalisation: [{{train: d, test: d}}]")
    before = listing(store)
    words = [str(lab / "study.yaml") if word == "STUDY" else word for word in line.split()]
    result = CliRunner().invoke(app, [*words, "--store", str(store.root)])
    assert (result.exit_code, "has format 2" in result.output, listing(store)) == (2, True, before)
