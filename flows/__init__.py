"""What starts work: a study's stage graph, the Prefect flow and the command line."""

import knuckleflow.infra  # noqa: F401  (Switches telemetry off before any module here imports Prefect.)
