"""The function behind `knuckleflow export`."""

import shutil
from pathlib import Path

from knuckleflow.detectors.saved import FILES
from knuckleflow.errors import InputError, unknown
from knuckleflow.flows.choice import matches
from knuckleflow.flows.request import DEFAULT_STORE
from knuckleflow.nights.history import History
from knuckleflow.store.atomic import temporary_beside
from knuckleflow.store.damage import damage
from knuckleflow.store.root import Store


def export(stage: str, folder: str | Path, store: str | Path = DEFAULT_STORE, *, study: str | None = None) -> str:
    """Copy a trained model into a new folder that another machine can load, and give the name of its stage.

    `stage` is a glob on the training stages of each study's last runs, or a detector's name.
    """
    opened, target = Store.existing(Path(store)), Path(folder).expanduser().absolute()
    if study and study not in opened.studies():
        raise InputError(unknown("study", study, opened.studies()))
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
        raise InputError(
            unknown("model", stage, {name for _, name in trained}) if trained else f"{opened.root} has no model"
        )
    if len(set(chosen.values())) > 1:
        listed = ", ".join(f"{name} of {owner}" for owner, name in chosen)
        raise InputError(f"'{stage}' could be {listed}; give the stage's whole name, and --study if you must")
    (_, name), source = chosen.popitem()
    if fault := damage(opened, source):
        raise InputError(f"{fault}; run the study again")
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{target} is in the way; name a new or empty folder")
    (draft := temporary_beside(target)).mkdir(parents=True)
    try:
        for file in FILES:
            shutil.copyfile(source / file, draft / file)
        draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return name
