"""The functions behind `knuckleflow run` and `knuckleflow demo`."""

from pathlib import Path

from rich.console import Console

from knuckleflow.flows.preflight import prepare
from knuckleflow.flows.terminal import show_left_out, show_results
from knuckleflow.report.results import Results


def run(
    study: str | Path, store: str | Path = "knuckleflow-store", *, recipe: str | None = None, workers: int | None = None
) -> Results:
    """Run a study, computing only what the store lacks, and show its progress and tables.

    Bad input raises `InputError` before any work. A stage that fails doesn't raise: it is in `Results.missing`.
    Workers are spawned, so a script must call this under `if __name__ == "__main__":`.
    """
    console = Console(markup=False, highlight=False, emoji=False)
    with console.status("Looking at the files"):
        graph = prepare(Path(study), Path(store), recipe)
    show_left_out(console, graph.left_out(), graph.notes())

    # Imported late: Prefect takes seconds to load, and bad input shouldn't wait for it.
    from knuckleflow.flows.study import run_graph
    from knuckleflow.infra.server import prefect_server, ui_address

    with prefect_server(graph.store.prefect_home):
        console.print(f"Prefect UI: {ui_address()}")
        folder = run_graph(graph, workers, console)
    results = Results.read(folder)
    show_results(console, results, folder.with_name("latest"))
    return results


def demo(folder: str | Path = "knuckleflow-demo", *, recipe: str | None = None, workers: int | None = None) -> Results:
    """Draw two sets of hands and a study into a folder, unless they are there, and run it with a store inside."""
    from knuckleflow.demo.study import write_demo

    return run(write_demo(Path(folder)), Path(folder) / "store", recipe=recipe, workers=workers)
