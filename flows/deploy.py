"""The functions behind `knuckleflow deploy` and `knuckleflow ui`. Both stay up to start what Prefect asks for."""

import asyncio
import socket
import webbrowser
from datetime import datetime
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from prefect import get_client, serve
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.client.schemas.schedules import CronSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.server.schemas.schedules import CronSchedule as ServerSchedule
from prefect.types.entrypoint import EntrypointType

from knuckleflow.errors import InputError
from knuckleflow.flows import study as study_module
from knuckleflow.flows.preflight import prepare
from knuckleflow.flows.request import DEFAULT_STORE, Request
from knuckleflow.flows.states import FLOW, close_stale_runs
from knuckleflow.infra.server import prefect_server, ui_address
from knuckleflow.store.digests import digest
from knuckleflow.store.root import Store


def _deployment(name: str, **options: Any) -> RunnerDeployment:
    made = RunnerDeployment.from_flow(study_module.flow, name, entrypoint_type=EntrypointType.MODULE_PATH, **options)
    made.entrypoint = f"{study_module.__name__}.flow"
    return made


def on_demand(store: Store) -> RunnerDeployment:
    """The deployment of a store's unscheduled runs. The UI offers Retry and its form only for runs that have one."""
    where = f"{socket.gethostname()}:{store.root}"
    about = f"Runs on `{where}`. They start while `knuckleflow ui` or `knuckleflow deploy` is up for that store."
    last = {"study": runs[0].record.request["study"]} if (runs := store.all_runs()) else {}
    return _deployment(
        f"on-demand-{digest(where)[:8]}", parameters=last | {"store": str(store.root)}, description=about
    )


def _serve(store: Store, *scheduled: RunnerDeployment, browser: bool = False) -> None:
    close_stale_runs(store)
    print(f"Prefect UI: {ui_address()} (Ctrl-C ends this)", flush=True)
    if browser:
        webbrowser.open(ui_address())
    # With no limit here, all missed nights are proposed at once, and the deployment's own limit cancels all but one.
    serve(*scheduled, on_demand(store), pause_on_shutdown=bool(scheduled), print_starting_message=False, limit=None)


def ui(store: str | Path = DEFAULT_STORE, *, browser: bool = True, port: int = 0) -> None:
    """Open the Prefect UI on the configured server, or else on a store's own history, until interrupted."""
    opened = Store.existing(Path(store))
    with prefect_server(opened.prefect_home, port):
        _serve(opened, browser=browser)


def _first_night(cron: str, timezone: str) -> datetime:
    if timezone not in available_timezones():
        nearest = get_close_matches(timezone, available_timezones(), n=1, cutoff=0.5) or ["Europe/London"]
        raise InputError(f"--timezone: '{timezone}' is no IANA time zone; give a name such as {nearest[0]}, or UTC")
    try:
        dates = asyncio.run(ServerSchedule(cron=cron, timezone=timezone).get_dates(n=1))
        return dates[0].astimezone(ZoneInfo(timezone))
    except Exception as error:
        raise InputError(
            f"--cron: '{cron}' is not a cron expression that ever fires; '0 2 * * *' is 02:00 every night"
        ) from error


def _check_name(name: str, request: Request) -> None:
    with get_client(sync_client=True) as client:
        try:
            taken = client.read_deployment_by_name(f"{FLOW}/{name}")
        except ObjectNotFound:
            return
    theirs = taken.parameters.get("study"), taken.parameters.get("store")
    if not taken.paused and theirs != (request.study, request.store):
        raise InputError(f"the deployment {name} already runs {theirs[0]} on {theirs[1]}; pause it, or give --name")


def deploy(
    study: str | Path,
    store: str | Path = DEFAULT_STORE,
    *,
    cron: str,
    timezone: str,
    name: str | None = None,
    recipe: str | None = None,
    cluster: str | None = None,
    workers: int | None = None,
    port: int = 0,
) -> None:
    """Run a study on a schedule until interrupted, which pauses it. A night that would overlap is cancelled."""
    first, schedule = _first_night(cron, timezone), CronSchedule(cron=cron, timezone=timezone)
    request = Request.of(study, store, recipe=recipe, cluster=cluster, workers=workers)
    graph = prepare(request).graph  # Bad input shows now, and not in the night.
    name = name or graph.study.name
    if set(name) & set("/%&><"):
        raise InputError(f"--name: '{name}' has one of / % & > <, which Prefect refuses")
    one_at_a_time = ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW)
    with prefect_server(graph.store.prefect_home, port):
        _check_name(name, request)
        print(f"{FLOW}/{name} runs at '{cron}', {timezone} time: next on {first:%a %Y-%m-%d at %H:%M}.", flush=True)
        nightly = _deployment(
            name, schedules=[schedule], parameters=request.parameters(), concurrency_limit=one_at_a_time
        )
        _serve(graph.store, nightly)
