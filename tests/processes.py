"""Starting, watching and ending real processes."""

import os
import socket
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from knuckleflow.infra import _DEFAULTS

BIN = Path(sys.executable).parent


def launch(folder, line, output, **settings):
    """Start a program as a user would: with no setting of this process, and no Prefect profile of this machine."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    environment = {name: value for name, value in environment.items() if name not in _DEFAULTS}
    environment |= {"PREFECT_HOME": str(folder / "home")} | settings
    line = ["env", "--default-signal=INT", *line]  # Tests run in the background would pass on an ignored Ctrl-C.
    with (folder / output).open("w") as file:
        return psutil.Popen(line, cwd=folder, env=environment, stdout=file, stderr=file, start_new_session=True)


def command(lab, *arguments, output="output", **settings):
    return launch(lab, [BIN / "knuckleflow", *arguments], output, **settings)


def family(process):
    with suppress(psutil.NoSuchProcess):
        return [process, *process.children(recursive=True)]
    return []


def end(process):
    for each in (members := family(process)):
        with suppress(psutil.NoSuchProcess):
            each.kill()
    survivors(members)
    process.wait()


@contextmanager
def ending(process):
    try:
        yield process
    finally:
        end(process)


def survivors(processes, seconds=20):
    def alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    deadline = time.monotonic() + seconds
    while (left := [process for process in processes if alive(process)]) and time.monotonic() < deadline:
        time.sleep(0.1)
    return left


def sockets(processes):
    """The addresses at both ends of every internet socket of some processes and their children."""
    found = set()
    for process in (member for each in processes for member in family(each)):
        with suppress(psutil.Error):
            found |= {end.ip for each in process.net_connections() for end in (each.laddr, each.raddr) if end}
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def until(condition, process=None, seconds=240):
    """Wait for a true value, and give it. It fails at once if `process` ends."""
    deadline = time.monotonic() + seconds
    while True:
        with suppress(psutil.NoSuchProcess):
            if found := condition():
                return found
        assert process is None or process.poll() is None, f"it ended with status {process.returncode}"
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.2)
