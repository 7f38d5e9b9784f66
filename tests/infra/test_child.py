import subprocess
import sys
import time
from importlib import import_module

import psutil
import pytest

from knuckleflow.errors import StageError
from knuckleflow.infra.child import run_in_child

from processes import survivors

JOBS = """
import logging, os, signal
def reports(progress): logging.getLogger("knuckleflow.job").info("step %d", 3); progress(3, 4)
def raises(progress): raise OSError("disk full")
def is_killed(progress): os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture
def jobs(tmp_path, monkeypatch):
    (tmp_path / "child_jobs.py").write_text(JOBS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    return import_module("child_jobs")


def test_progress_and_logs_reach_the_parent(jobs, caplog):
    seen = []
    run_in_child(jobs.reports, lambda *step: seen.append(step))
    assert (seen, caplog.messages) == ([(3, 4)], ["step 3"])


@pytest.mark.parametrize(("job", "message"), [("raises", "OSError: disk full"), ("is_killed", "status -9")])
def test_a_child_that_fails_is_an_ordinary_error(jobs, job, message):
    with pytest.raises(StageError, match=message):
        run_in_child(getattr(jobs, job), print)


def test_a_stopped_child_takes_its_own_children_along():
    def work(progress):
        progress(subprocess.Popen(["sleep", "300"]).pid, 0)
        time.sleep(300)

    def check():
        if started:
            raise TimeoutError

    started = []
    with pytest.raises(TimeoutError):
        run_in_child(work, lambda pid, _: started.append(psutil.Process(pid)), check)
    assert survivors(started) == []


def test_a_child_dies_with_its_parent():
    code = (
        "import functools, time; from knuckleflow.infra.child import child_process\n"
        "with child_process(functools.partial(time.sleep, 300)) as child: print(child.pid, flush=True); time.sleep(300)"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as parent:
        assert psutil.pid_exists(int(parent.stdout.readline()))
        parent.kill()
        # The child shares the pipe, so it reaches its end only once both have ended.
        assert parent.communicate(timeout=60)[0] == b""
