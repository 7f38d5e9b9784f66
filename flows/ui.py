"""The function behind `knuckleflow ui`."""

import signal
import webbrowser
from pathlib import Path

from knuckleflow.errors import InputError
from knuckleflow.infra.server import prefect_server, ui_address
from knuckleflow.store.root import Store


def ui(store: str | Path = "knuckleflow-store", *, browser: bool = True) -> None:
    """Open the Prefect UI on the configured server, or else on a store's own history, until interrupted."""
    if not Path(store).expanduser().is_dir():
        raise InputError(f"there is no store at {store}; run a study first, or give --store")
    with prefect_server(Store.open(Path(store)).prefect_home):
        print(f"Prefect UI: {ui_address()} (Ctrl-C ends this)", flush=True)
        if browser:
            webbrowser.open(ui_address())
        signal.pause()
