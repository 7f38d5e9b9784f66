"""The Prefect server, the Dask cluster and child processes.

Importing this package sets the defaults below, which Prefect reads once, when it is imported.
"""

import atexit
import gc
import os

_DEFAULTS = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    # Otherwise each process that has no server's address starts a server of its own.
    "PREFECT_SERVER_EPHEMERAL_ENABLED": "false",
    # Otherwise no task can start while the server restarts. The version is checked once, when a run starts.
    "PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED": "false",
    # Logs go to the server. The terminal is for progress and results.
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    "PREFECT_LOGGING_TO_API_WHEN_MISSING_FLOW": "ignore",
}
for _name, _value in _DEFAULTS.items():
    os.environ.setdefault(_name, _value)

# At Python's default, a quarter of the time of imports and of indexing goes into looking for cycles among live objects.
gc.set_threshold(50_000)
atexit.register(gc.freeze)  # Looking for them once more would delay the end of each process by a second.
