"""The Prefect server that a run reports to: the lab's own, or one started for the run."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import uvicorn
from prefect import get_client
from prefect.settings import PREFECT_API_URL, PREFECT_UI_URL, get_current_settings, temporary_settings

from knuckleflow.errors import InputError
from knuckleflow.infra.child import child_process

_START_SECONDS = 300


def _serve(descriptor: int) -> None:
    config = uvicorn.Config("prefect.server.api.server:create_app", factory=True, log_level="warning")
    uvicorn.Server(config).run([socket.socket(fileno=descriptor)])


def _health_problem() -> Exception | None:
    with get_client(httpx_settings={"timeout": 10}, sync_client=True) as client:
        return client.api_healthcheck()


def ui_address() -> str:
    """Where a browser finds the UI of the server in use."""
    return get_current_settings().ui_url or ""


@contextmanager
def prefect_server(home: Path) -> Iterator[str]:
    """Give the address of the configured server. Without one, run one on loopback, with its history in `home`."""
    if url := get_current_settings().api.url:
        if problem := _health_problem():
            raise InputError(
                f"the Prefect server at {url} doesn't answer ({problem}); start it, or unset PREFECT_API_URL"
            )
        yield url
        return
    home.mkdir(exist_ok=True)
    # The socket is bound here and handed over, so no other process can take the port in between.
    with socket.create_server(("127.0.0.1", 0)) as listener, (home / "server.log").open("ab") as log:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
        settings = {
            "PREFECT_HOME": str(home),
            "PREFECT_API_URL": url,
            "PREFECT_UI_API_URL": url,
            # Prefect allows any origin by default, which would let a web page in the user's browser drive the server.
            "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": url.removesuffix("/api"),
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "WARNING",
        }
        options = {
            "env": os.environ | settings,
            "pass_fds": [listener.fileno()],
            "stdout": log,
            "stderr": subprocess.STDOUT,
        }
        with (
            child_process(partial(_serve, listener.fileno()), **options) as server,
            temporary_settings({PREFECT_API_URL: url, PREFECT_UI_URL: url.removesuffix("/api")}),
        ):
            listener.close()
            deadline = time.monotonic() + _START_SECONDS
            while _health_problem():
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"the Prefect server didn't start; see {log.name}")
                time.sleep(0.2)
            yield url
