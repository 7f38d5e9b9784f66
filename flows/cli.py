"""The command line. Each command imports its function when it runs, so that `--help` is quick."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from knuckleflow.errors import InputError
from knuckleflow.flows.request import DEFAULT_STORE

app = typer.Typer(
    help="Knuckle localisation and matching studies. Exit status: 0 done, 1 a stage failed, 2 bad input.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Study = Annotated[Path, typer.Argument(help="The study's YAML file.")]
Store = Annotated[Path, typer.Option(help="The folder that keeps every result.")]
Recipe = Annotated[str | None, typer.Option(help="full, light or smoke, in place of the study's own.")]
Workers = Annotated[
    int | None, typer.Option(min=1, help="Worker processes. Default: one per core, up to 8; with GPUs, one for each.")
]
Cluster = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="A running Dask scheduler, such as tls://head:8786.")
]
Only = Annotated[
    list[str] | None,
    typer.Option(metavar="GLOB", help="Only these stages, and whatever they lack upstream. Repeatable."),
]
Force = Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Compute these stages again. Repeatable.")]
Failed = Annotated[bool, typer.Option("--failed", help="Only what failed or was blocked last time.")]
Port = Annotated[
    int, typer.Option(min=0, max=65535, help="For the store's own server. Default: a free one.", show_default=False)
]
Side = Annotated[str | None, typer.Option(help="left or right. Only a model that saw one side needs it.")]
Finished = Annotated[str | None, typer.Option(help="A study's file or name. Default: the last that matched hands.")]
Population = Annotated[str | None, typer.Option(help="One that the study matched. Default: that with most subjects.")]
Which = Annotated[str | None, typer.Option(help="Which of the study's, if it has several.")]


@contextmanager
def _errors_exit() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(2) from None
    except OSError as error:  # such as a full disk
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None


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

    with _errors_exit():
        raise typer.Exit(1 if demo(folder, recipe=recipe, workers=workers).missing else 0)


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(help="The folder that holds the images, and any labels and metadata.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The study to write.")] = Path("study.yaml"),
    model: Annotated[Path | None, typer.Option(help="A trained model's folder, to use in place of training.")] = None,
    side: Annotated[str | None, typer.Option(help="left or right, if every hand is.")] = None,
    store: Store = DEFAULT_STORE,
) -> None:
    """Look at a folder of data, and write a study for it."""
    from knuckleflow.flows.init import init

    with _errors_exit():
        made = init(folder, output, store, model=model, side=side)
    typer.echo("\n".join(made.lines()))
    raise typer.Exit(2 if made.checked.errors else 0)


@app.command()
def check(study: Study, store: Store = DEFAULT_STORE, recipe: Recipe = None) -> None:
    """Report every problem in a study and its data, and draw its labels. Exits with 2 if it can't run."""
    from knuckleflow.flows.check import check

    with _errors_exit():
        checked = check(study, store, recipe=recipe)
    typer.echo("\n".join(checked.lines()))
    raise typer.Exit(2 if checked.errors else 0)


@app.command()
def schema() -> None:
    """Print the JSON Schema of study files, for editors."""
    from knuckleflow.study.editors import schema_text

    typer.echo(schema_text(), nl=False)


@app.command()
def plan(
    study: Study,
    store: Store = DEFAULT_STORE,
    recipe: Recipe = None,
    only: Only = None,
    force: Force = None,
    failed: Failed = False,
) -> None:
    """Say which stages would run, and why."""
    from knuckleflow.flows.plan import plan

    with _errors_exit():
        steps = plan(study, store, recipe=recipe, only=only or (), force=force or (), failed=failed)
    for step in steps:
        typer.echo(f"{step.action:9}{step.stage}" + f": {step.why}" * bool(step.why))
    counts = Counter(step.action for step in steps)
    typer.echo(
        ", ".join(f"{count} {action}" for action, count in counts.items()) + ". The index and the report always run."
    )


@app.command()
def run(
    study: Study,
    store: Store = DEFAULT_STORE,
    recipe: Recipe = None,
    cluster: Cluster = None,
    workers: Workers = None,
    only: Only = None,
    force: Force = None,
    failed: Failed = False,
) -> None:
    """Run a study, computing only what the store lacks."""
    from knuckleflow.flows.run import run

    with _errors_exit():
        results = run(
            study,
            store,
            recipe=recipe,
            cluster=cluster,
            workers=workers,
            only=only or (),
            force=force or (),
            failed=failed,
        )
    raise typer.Exit(1 if results.missing else 0)


@app.command()
def status(
    study: Annotated[str | None, typer.Argument(help="A study's file or name. Default: every study.")] = None,
    store: Store = DEFAULT_STORE,
) -> None:
    """Show the last run, and for each failure its cause, its log and the command that reruns it."""
    from knuckleflow.flows.status import status

    with _errors_exit():
        typer.echo("\n\n".join("\n".join(each.lines()) for each in status(study, store)) or "Nothing has run yet.")


@app.command()
def ui(
    store: Store = DEFAULT_STORE,
    browser: Annotated[bool, typer.Option(help="Open it in a browser.")] = True,
    port: Port = 0,
) -> None:
    """Show a store's runs in the Prefect UI, and start those that are retried or asked for there."""
    from knuckleflow.flows.deploy import ui

    with _errors_exit():
        ui(store, browser=browser, port=port)


@app.command()
def deploy(
    study: Study,
    cron: Annotated[str, typer.Option(help="When to run, such as '0 2 * * *' for 02:00 every night.")],
    timezone: Annotated[str, typer.Option(help="The schedule's time zone, such as Europe/London or UTC.")],
    store: Store = DEFAULT_STORE,
    name: Annotated[str | None, typer.Option(help="The deployment's name. Default: the study's.")] = None,
    recipe: Recipe = None,
    cluster: Cluster = None,
    workers: Workers = None,
    port: Port = 0,
) -> None:
    """Stay up and run a study on a schedule."""
    from knuckleflow.flows.deploy import deploy

    with _errors_exit():
        deploy(
            study,
            store,
            cron=cron,
            timezone=timezone,
            name=name,
            recipe=recipe,
            cluster=cluster,
            workers=workers,
            port=port,
        )


@app.command()
def verify(store: Store = DEFAULT_STORE) -> None:
    """Check everything in the store against its digests. Exits with 1 if something is damaged."""
    from knuckleflow.flows.upkeep import verify

    with _errors_exit():
        found = verify(store)
    typer.echo(
        "\n".join([*found.faults, f"Checked {found.checked} outputs, parts and runs. Faults: {len(found.faults)}."])
    )
    if found.faults:
        typer.echo("A run computes damaged stages and parts again if it needs them, and `gc` removes them.")
        raise typer.Exit(1)


@app.command()
def gc(
    store: Store = DEFAULT_STORE,
    keep: Annotated[
        int | None, typer.Option(min=1, help="Keep only each study's last so many complete runs. Default: every run.")
    ] = None,
    spare: Annotated[float, typer.Option(min=0, help="Spare what was written or used in the last so many hours.")] = 1,
    yes: Annotated[bool, typer.Option("--yes", help="Delete it. Without this it is only listed.")] = False,
) -> None:
    """Free what no kept run needs."""
    from rich.filesize import decimal

    from knuckleflow.flows.upkeep import gc

    with _errors_exit():
        sizes = gc(store, keep=keep, delete=yes, spare=3600 * spare)
    for path, size in sizes.items():
        if size:  # Lock files are many, and empty.
            typer.echo(f"{decimal(size):>10}  {path}")
    total = f"{decimal(sum(sizes.values()))} in {len(sizes)} files and folders"
    typer.echo(f"Freed {total}." if yes else f"Would free {total}. Nothing was deleted; --yes deletes.")


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(help="A trained model's folder, as `export` writes it.")],
    images: Annotated[list[Path], typer.Argument(help="Images, or folders of them.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A folder, or a .parquet file for the boxes.")],
    side: Side = None,
    overlays: Annotated[bool, typer.Option("--overlays", help="Also write the images with their boxes.")] = False,
    crops: Annotated[bool, typer.Option("--crops", help="Also write each knuckle.")] = False,
    decoding: Annotated[str, typer.Option(help="anatomy or plain.")] = "anatomy",
    plugins: Annotated[Path | None, typer.Option(help="The folder of a lab's own detector.")] = None,
) -> None:
    """Find the knuckles in images, and give each image a verdict. It needs no study, server or cluster."""
    from knuckleflow.locator import Locator

    with _errors_exit():
        found = Locator(model, plugins=plugins, decoding=decoding)(*images, side=side)  # type: ignore[arg-type]
        written = found.write(output, overlays=overlays, crops=crops)
    for (verdict, reason), count in Counter(
        (row["verdict"], row["reason"]) for row in found.verdicts.to_pylist()
    ).most_common():
        typer.echo(f"{count:7} {verdict}" + f": {reason}" * bool(reason))
    typer.echo(f"Wrote {len(found.boxes)} boxes and {len(found.verdicts)} verdicts to {', '.join(map(str, written))}")


@app.command()
def compare(
    first: Annotated[Path, typer.Argument(help="A photograph of the back of a hand.")],
    second: Annotated[Path, typer.Argument(help="Another.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The page. Default: a new file here.")] = None,
    store: Store = DEFAULT_STORE,
    study: Finished = None,
    dataset: Population = None,
    detector: Which = None,
    matcher: Which = None,
    train: Which = None,
    handedness: Which = None,
    protocol: Which = None,
    side: Side = None,
) -> None:
    """Say how strongly two photographs support one hand. A research tool, not validated for casework."""
    from knuckleflow.flows.casework import examiner
    from knuckleflow.report.comparison import CAUTION, write_page

    which = {"detector": detector, "matcher": matcher, "train": train, "handedness": handedness, "protocol": protocol}
    with _errors_exit():
        found = examiner(store, study=study, dataset=dataset, **which).compare(first, second, side)  # type: ignore[arg-type]
        typer.echo("\n".join([*found.lines(), CAUTION]))
        typer.echo(f"Page: {write_page(found, output)}")


@app.command()
def search(
    probe: Annotated[Path, typer.Argument(help="A photograph of the back of a hand.")],
    top: Annotated[int, typer.Option(min=1, help="How many hands to list.")] = 10,
    store: Store = DEFAULT_STORE,
    study: Finished = None,
    dataset: Population = None,
    detector: Which = None,
    matcher: Which = None,
    train: Which = None,
    handedness: Which = None,
    protocol: Which = None,
    side: Side = None,
) -> None:
    """Rank a dataset's hands by their likeness to a photograph. A research tool, not validated for casework."""
    from knuckleflow.flows.casework import examiner
    from knuckleflow.report.comparison import CAUTION

    which = {"detector": detector, "matcher": matcher, "train": train, "handedness": handedness, "protocol": protocol}
    with _errors_exit():
        chosen = examiner(store, study=study, dataset=dataset, **which)
        rows = chosen.search(probe, side)  # type: ignore[arg-type]
    typer.echo(f"Ranked {len(rows)} hands of the probe's side, among {chosen.population}.")
    typer.echo("Rank   Score  Knuckles  Subject, side and best image")
    for row in rows[:top]:
        typer.echo("{rank:4} {score:7.2f} {knuckles:9}  {subject} {side}  {image}".format_map(row))
    typer.echo(f"Some hand always ranks first, even if the probe's is not there. {CAUTION}")


@app.command()
def scores(
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for genuine.txt and impostor.txt.")],
    of: Annotated[str, typer.Option(help="fused, ratio, or a knuckle such as index-pip.")] = "fused",
    store: Store = DEFAULT_STORE,
    study: Finished = None,
    dataset: Population = None,
    detector: Which = None,
    matcher: Which = None,
    train: Which = None,
    handedness: Which = None,
    protocol: Which = None,
) -> None:
    """Write a finished study's genuine and impostor scores as text, one a line."""
    from knuckleflow.flows.casework import examiner
    from knuckleflow.matching.scores import write_scores

    which = {"detector": detector, "matcher": matcher, "train": train, "handedness": handedness, "protocol": protocol}
    with _errors_exit():
        chosen = examiner(store, study=study, dataset=dataset, **which)
        counts = write_scores(chosen, output, of)
    typer.echo(f"From {chosen.population}:")
    for path, count in counts.items():
        typer.echo(f"Wrote {count} scores to {path}")


@app.command()
def export(
    what: Annotated[
        str,
        typer.Argument(
            help="tables, figures, predictions, crops, or a model: a detector's name or its training stage."
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The new folder.")],
    formats: Annotated[
        list[str] | None,
        typer.Option("--format", help="csv, markdown or latex; pdf or svg; coco or yolo. Repeatable. Default: all."),
    ] = None,
    store: Store = DEFAULT_STORE,
    study: Annotated[str | None, typer.Option(help="A study's file or name. Default: the last that ran.")] = None,
    dataset: Which = None,
    detector: Which = None,
    train: Which = None,
    handedness: Which = None,
) -> None:
    """Write a run's tables, figures, predictions or crops, or a trained model, into a new folder."""
    from knuckleflow.flows.export import export

    which = {"dataset": dataset, "train": train, "handedness": handedness, "detector": detector}
    with _errors_exit():
        typer.echo(f"Wrote {export(what, output, store, study=study, formats=formats or (), **which)} to {output}")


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
    with _errors_exit():
        count = fuse_files(files, output, weights=weight or (), labels=labels, best=best, **settings)
    typer.echo(f"Wrote {count} boxes to {output}")
