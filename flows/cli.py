"""The command line. Each command imports its function when it runs, so that `--help` is quick."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from knuckleflow.errors import InputError

app = typer.Typer(
    help="Knuckle localisation and matching studies. Exit status: 0 done, 1 a stage failed, 2 bad input.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

_STORE = Path("knuckleflow-store")
Store = Annotated[Path, typer.Option(help="The folder that keeps every result.")]
Recipe = Annotated[str | None, typer.Option(help="full, light or smoke, in place of the study's own.")]
Workers = Annotated[
    int | None, typer.Option(min=1, help="Worker processes. Default: one per core, up to 8; with GPUs, one for each.")
]


@contextmanager
def _bad_input_exits() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(2) from None


@app.command()
def demo(
    folder: Annotated[Path, typer.Argument(help="Where the images, the study and its store go.")] = Path(
        "knuckleflow-demo"
    ),
    recipe: Recipe = None,
    workers: Workers = None,
) -> None:
    """Draw two sets of hands, write a study for them, and run it."""
    from knuckleflow.flows.run import demo

    with _bad_input_exits():
        raise typer.Exit(1 if demo(folder, recipe=recipe, workers=workers).missing else 0)


@app.command()
def run(
    study: Annotated[Path, typer.Argument(help="The study's YAML file.")],
    store: Store = _STORE,
    recipe: Recipe = None,
    workers: Workers = None,
) -> None:
    """Run a study, computing only what the store lacks."""
    from knuckleflow.flows.run import run

    with _bad_input_exits():
        raise typer.Exit(1 if run(study, store, recipe=recipe, workers=workers).missing else 0)


@app.command()
def ui(store: Store = _STORE, browser: Annotated[bool, typer.Option(help="Open it in a browser.")] = True) -> None:
    """Show the history of a store's runs in the Prefect UI."""
    from knuckleflow.flows.ui import ui

    with _bad_input_exits():
        ui(store, browser=browser)


@app.command()
def fuse(
    files: Annotated[list[Path], typer.Argument(help="Each detector's boxes, as Parquet or COCO results.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The Parquet file to write.")],
    method: Annotated[str, typer.Option(help="wbf, nms, soft-nms or nmw.")] = "wbf",
    iou: Annotated[float, typer.Option(help="Boxes that overlap by more than this are fused.")] = 0.55,
    skip: Annotated[float, typer.Option(help="Boxes that score less are ignored.")] = 0.0,
    confidence: Annotated[str, typer.Option(help="avg, max, box_and_model_avg or absent_model_aware_avg.")] = "avg",
    weight: Annotated[list[float] | None, typer.Option(help="Give it once for each file, in their order.")] = None,
    labels: Annotated[Path | None, typer.Option(help="The COCO labels that bare result lists refer to.")] = None,
    best: Annotated[bool, typer.Option("--best", help="Keep only the best box of each knuckle.")] = False,
) -> None:
    """Fuse the boxes in two or more files."""
    from knuckleflow.fusion.files import fuse_files

    settings = {"method": method, "iou": iou, "skip": skip, "confidence": confidence}
    with _bad_input_exits():
        count = fuse_files(files, output, weights=weight or (), labels=labels, best=best, **settings)
    typer.echo(f"Wrote {count} boxes to {output}")
