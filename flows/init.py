"""The function behind `knuckleflow init`."""

import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from ruamel.yaml import YAML

from knuckleflow.anatomy import Side
from knuckleflow.datasets.index import survey_dataset
from knuckleflow.datasets.record import Record
from knuckleflow.detectors.saved import read_card
from knuckleflow.errors import InputError, unknown
from knuckleflow.flows.check import Checked, examine
from knuckleflow.flows.request import DEFAULT_STORE
from knuckleflow.intake.discovery import discover
from knuckleflow.intake.drafting import SCHEMA_FILE, Draft, name_for
from knuckleflow.store.root import Store
from knuckleflow.study.editors import schema_text
from knuckleflow.study.schema import Dataset
from knuckleflow.tasks.index import memories_of

_WAYS_FORWARD = """To find knuckles, do one of these and run `init` again:
  1. Give a trained model: `knuckleflow init FOLDER --model PATH`. `knuckleflow export heatmap -o PATH` writes one from
     a study that has labels.
  2. Label about 100 hands in a tool such as CVAT, Label Studio or LabelMe, with rectangles named like index_pip, and
     put its export in the folder.
  3. Put the output of OpenPose or MediaPipe in the folder, as OpenPose's JSON files or COCO keypoints. Boxes are made
     from it, and count as model-labelled."""


@dataclass(frozen=True)
class Initialised:
    """A new study, and what `check` says of it."""

    path: Path
    text: str
    checked: Checked
    advice: list[str]

    def lines(self) -> list[str]:
        """As the command prints it."""
        return [f"Wrote {self.path}:\n", self.text, *self.checked.lines(), "", *self.advice]


def _keys(draft: Draft) -> dict[str, Any]:
    return dict(YAML(typ="safe", pure=True).load(draft.text()))


def _records(draft: Draft, store: Store) -> list[Record]:
    dataset = Dataset.model_validate(_keys(draft)["datasets"][draft.name], context={"folder": draft.output.parent})
    with suppress(InputError):  # The check names it.
        return survey_dataset(dataset, *memories_of(dataset, store)).records
    return []


def init(
    folder: str | Path,
    output: str | Path = "study.yaml",
    store: str | Path = DEFAULT_STORE,
    *,
    model: str | Path | None = None,
    side: str | None = None,
) -> Initialised:
    """Write a study that asks for whatever a folder's data allows. It never replaces a study."""
    path, source = Path(output).expanduser().resolve(), Path(folder).expanduser().resolve()
    if path.exists():
        raise InputError(f"{path} is in the way; name a new file with -o")
    if side not in (None, *get_args(Side)):
        raise InputError(unknown("side", str(side), get_args(Side)))
    if trained := Path(model).expanduser().resolve() if model else None:
        read_card(trained)
    found = discover(source)
    if not (found.boxes or found.keypoints or trained or found.layout in ("lfw", "folders")):
        held = f"{source} has {found.count:,} images, but no boxes for them."
        raise InputError("\n".join([held, *found.remarks, _WAYS_FORWARD]))
    opened, draft = Store.open(Path(store)), Draft(found, name_for(source.name, "hands"), path, trained, side)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft.choose_entries(_records(draft, opened))
    checked = examine(_keys(draft), path, opened)
    if len(draft.entries) > 1 and "matching" in checked.impossible:
        draft.dropped["matching"] = checked.impossible["matching"]
        checked = examine(_keys(draft), path, opened)
    checked.notes += found.remarks
    with path.open("x", encoding="utf-8") as file:
        file.write(draft.text())
    path.with_name(SCHEMA_FILE).write_text(schema_text())
    named = [str(output), *["--store", str(store)] * (Path(store) != DEFAULT_STORE)]
    run, advice = shlex.join(["knuckleflow", "run", *named]), []
    if "identification" in draft.entries and found.layout != "lfw":
        advice.append(f"There are no boxes, so the study identifies whole images. {_WAYS_FORWARD}")
    if checked.errors:
        advice.append(f"Put the errors right, then: {shlex.join(['knuckleflow', 'check', *named])}")
    elif "localisation" in draft.entries and not trained:
        advice.append(f"Try every stage in a minute or two: {run} --recipe smoke\nThen train in earnest: {run}")
    else:
        advice.append(f"Run it: {run}")
    return Initialised(path, draft.text(), checked, advice)
