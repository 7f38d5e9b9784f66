"""The Prefect server that a run reports to: the lab's own, or one started for the run."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn
from filelock import FileLock
from prefect import get_client
from prefect.settings import PREFECT_API_URL, PREFECT_UI_URL, get_current_settings, temporary_settings
from starlette.middleware.trustedhost import TrustedHostMiddleware

from knuckleflow.errors import InputError
from knuckleflow.infra.addresses import check_server
from knuckleflow.infra.child import child_process

_START_SECONDS = 300


def _serve(descriptor: int) -> None:
    from prefect.server.api.server import create_app

    # A web page could otherwise point its own host name at loopback, and drive the server from the user's browser.
    app = TrustedHostMiddleware(create_app(), allowed_hosts=["127.0.0.1", "localhost"])
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([socket.socket(fileno=descriptor)])


def health_problem() -> Exception | None:
    """Why the server in use doesn't answer, if it doesn't."""
    with get_client(httpx_settings={"timeout": 10}, sync_client=True) as client:
        return client.api_healthcheck()


def ui_address() -> str:
    """Where a browser finds the UI of the server in use."""
    return get_current_settings().ui_url or ""


def server_settings() -> dict[str, Any]:
    """The settings with which another process reaches the server in use."""
    settings = get_current_settings().to_environment_variables(exclude_unset=True, include_secrets=True)
    return {
        name: value for name, value in settings.items() if name.startswith(("PREFECT_API_", "PREFECT_CLIENT_CUSTOM"))
    }


def _check_configured(url: str) -> None:
    settings = get_current_settings()
    check_server(url, bool(settings.api.auth_string or settings.api.key or settings.client.custom_headers))
    if problem := health_problem():
        raise InputError(f"the Prefect server at {url} doesn't answer ({problem}); start it, or unset PREFECT_API_URL")
    try:
        with get_client(sync_client=True) as client:
            client.raise_for_api_version_mismatch()
    except Exception as error:
        raise InputError(f"can't use the Prefect server at {url}: {error} {error.__cause__ or ''}") from error


@contextmanager
def prefect_server(home: Path, port: int = 0) -> Iterator[str]:
    """Give the address of the configured server. Without one, run one on loopback, with its history in `home`."""
    if url := get_current_settings().api.url:
        _check_configured(url)
        yield url
        return
    home.mkdir(exist_ok=True)
    try:
        # The socket is bound here and handed over, so no other process can take the port in between.
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(f"can't listen on port {port}: {error.strerror}") from error
    with listener, (home / "server.log").open("ab") as log:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
        settings = {
            "PREFECT_HOME": str(home),
            "PREFECT_API_URL": url,
            "PREFECT_UI_API_URL": "/api",  # Relative, so that it holds through an SSH tunnel too.
            # Prefect allows any origin by default, which would let a web page in the user's browser drive the server.
            "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": url.removesuffix("/api"),
            # Leases kept in memory would be lost in a restart, and that crashes the scheduled run that holds one.
            "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.filesystem",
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
            FileLock(home / "start.lock") as starting,  # Two servers must not set up one database at once.
            child_process(partial(_serve, listener.fileno()), **options) as server,
            temporary_settings({PREFECT_API_URL: url, PREFECT_UI_URL: url.removesuffix("/api")}),
        ):
            listener.close()
            deadline = time.monotonic() + _START_SECONDS
            while health_problem():
                if server.poll() is not None or time.monotonic() > deadline:
                    raise OSError(f"the Prefect server didn't start; see {log.name}")
                time.sleep(0.2)
            starting.release()
            yield url
