"""Choosing a finished study's matcher, for `knuckleflow compare`, `search` and `scores`."""

from pathlib import Path

from knuckleflow.detectors.saved import read_card
from knuckleflow.errors import InputError, unknown
from knuckleflow.flows.request import DEFAULT_STORE
from knuckleflow.flows.status import study_named
from knuckleflow.matching.casework import Examiner
from knuckleflow.matching.records import FILE, Finished, FinishedList, checked, stored_table
from knuckleflow.nights.history import evidence_name
from knuckleflow.store.outputs import Ref
from knuckleflow.store.root import Store
from knuckleflow.study.schema import COMBINED


def _merit(store: Path, each: Finished) -> tuple[object, ...]:
    """No result plays a part, so that nothing is chosen on its test data."""
    any_hand = each.model is not None and read_card(store / each.model.path).settings.any_hand
    kinds = [matcher.kind for matcher in each.matchers]
    return any_hand, each.model is not None, each.handedness, each.subjects, each.matcher == COMBINED, "crease" in kinds


def examiner(store: str | Path = DEFAULT_STORE, *, study: str | Path | None = None, **wanted: str | None) -> Examiner:
    """From the last run that matched hands.

    `dataset`, `detector`, `matcher`, `train`, `handedness` and `protocol` narrow the choice. Of several, it takes a
    detector that needs no side, then M2, the most subjects, `combined` and `crease`.
    """
    opened = Store.existing(Path(store))
    name = None if study is None else study_named(opened, study)
    runs = [run for run in opened.all_runs() if FILE in run.record.files and name in (None, run.folder.parent.name)]
    if not runs:
        whose = f" of {name}" * bool(name)
        raise InputError(f"no run{whose} in {opened.root} has matched hands; run a study with a `matching` entry first")
    files, folder = runs[0].record.files, runs[0].folder
    choices = FinishedList.validate_json(checked(folder, Ref(Path(FILE), files[FILE])).read_bytes())
    for key, value in wanted.items():
        known = {getattr(each, key) or "-" for each in choices}
        if value is not None and value not in known:
            raise InputError(f"in the study {folder.parent.name}: {unknown(key, value, known)}")
        choices = [each for each in choices if value in (None, getattr(each, key) or "-")]
    chosen = max(choices, key=lambda each: _merit(opened.root, each))
    evidence = evidence_name(chosen.stage)
    images = stored_table(folder, Ref(Path(evidence), files[evidence]))
    return Examiner(opened.root, chosen, images, f"study {folder.parent.name}, run {folder.name}")
