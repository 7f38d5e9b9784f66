"""The function behind `knuckleflow export`."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from knuckleflow.detectors.saved import FILES
from knuckleflow.errors import InputError, unknown
from knuckleflow.flows.choice import matches
from knuckleflow.flows.request import DEFAULT_STORE
from knuckleflow.flows.status import study_named
from knuckleflow.nights.history import History
from knuckleflow.report import exports
from knuckleflow.store.atomic import temporary_beside
from knuckleflow.store.damage import damage
from knuckleflow.store.root import Store

# By what is exported: its formats, all of which are written unless some are asked for.
FORMATS = {
    "tables": ("csv", "markdown", "latex"),
    "figures": ("pdf", "svg"),
    "predictions": ("coco", "yolo"),
    "crops": ("png",),
}


@contextmanager
def _new_folder(target: Path) -> Iterator[Path]:
    """It appears whole, or not at all."""
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{target} is in the way; name a new or empty folder")
    (draft := temporary_beside(target)).mkdir(parents=True)
    try:
        yield draft
        draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def export(
    what: str,
    folder: str | Path,
    store: str | Path = DEFAULT_STORE,
    *,
    study: str | Path | None = None,
    formats: Sequence[str] = (),
    **wanted: str | None,
) -> str:
    """Write the last run's `tables`, `figures`, `predictions` or `crops` into a new folder, and say what was written.

    `dataset`, `train`, `handedness` and `detector` narrow the last two. Anything else names a trained model: a glob on
    the training stages of each study's last runs, or a detector's name.
    """
    opened, target = Store.existing(Path(store)), Path(folder).expanduser().absolute()
    name = None if study is None else study_named(opened, study)
    formats = list(dict.fromkeys([formats] if isinstance(formats, str) else formats))
    for each in formats:
        if each not in FORMATS.get(what, ()):
            raise InputError(unknown("format", each, FORMATS[what]) if what in FORMATS else "a model has one format")
    if what not in ("predictions", "crops") and any(wanted.values()):
        raise InputError(f"{next(key for key in wanted if wanted[key])} narrows only predictions and crops")
    if what not in FORMATS:
        return _model(opened, what, name, target)
    runs = (run for run in opened.all_runs() if "report.html" in run.record.files)
    if not (run := next((run for run in runs if name in (None, run.folder.parent.name)), None)):
        raise InputError(f"no run in {opened.root} has results; run a study first")
    with _new_folder(target) as draft:
        if what == "predictions":
            exports.write_predictions(opened.root, run, exports.sources(run, wanted), draft, formats or FORMATS[what])
        elif what == "crops":
            exports.write_knuckles(opened.root, run, exports.sources(run, wanted), draft)
        else:
            (exports.write_tables if what == "tables" else exports.write_figures)(run, draft, formats or FORMATS[what])
        if not (files := sum(path.is_file() for path in draft.rglob("*"))):
            raise InputError(f"the run {run.name} of {run.folder.parent.name} has no {what}")
    return f"the {what} of {run.folder.parent.name}, run {run.name}, as {files} files"


def _model(opened: Store, stage: str, study: str | None, target: Path) -> str:
    trained = {
        (name, str(row["stage"])): opened.root / row["output"]
        for name in ([study] if study else opened.studies())
        for row in History(opened.runs(name)).planned.values()
        if row["stage"].startswith("train/") and row["output"]
    }
    chosen = {
        key: path for key, path in trained.items() if matches(key[1], stage) or matches(key[1], f"train/*/{stage}")
    }
    if not chosen:
        raise InputError(unknown("export or model", stage, {*FORMATS, *(name for _, name in trained)}))
    if len(set(chosen.values())) > 1:
        listed = ", ".join(f"{name} of {owner}" for owner, name in chosen)
        raise InputError(f"'{stage}' could be {listed}; give the stage's whole name, and --study if you must")
    (_, name), source = chosen.popitem()
    if fault := damage(opened, source):
        raise InputError(f"{fault}; run the study again")
    with _new_folder(target) as draft:
        for file in FILES:
            shutil.copyfile(source / file, draft / file)
    return name
