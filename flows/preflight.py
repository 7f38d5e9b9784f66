"""Everything that happens before a stage runs. Bad input ends here."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from knuckleflow import registry
from knuckleflow.detectors.saved import load_model, model_digest, read_card
from knuckleflow.errors import InputError
from knuckleflow.flows.choice import Choice, choose, matches, matching_stages
from knuckleflow.flows.graph import Graph
from knuckleflow.flows.request import Request
from knuckleflow.infra.addresses import check_scheduler
from knuckleflow.infra.version import code_version
from knuckleflow.nights.history import History
from knuckleflow.store.root import Store
from knuckleflow.store.runs import read_runs
from knuckleflow.study.loading import load_study
from knuckleflow.study.schema import Study
from knuckleflow.tasks.index import index
from knuckleflow.tasks.machine import Machine


@dataclass(frozen=True)
class Prepared:
    """A request, read and checked against its data and its earlier runs."""

    request: Request
    graph: Graph
    choice: Choice
    history: History


def _read_study(request: Request) -> Study:
    study = load_study(Path(request.study), request.recipe)
    given: dict[str, Any] = {"address": request.cluster, "kind": None} if request.cluster else {}
    cluster = study.cluster.model_copy(
        update=given | ({"workers": request.workers, "adapt": None} if request.workers else {})
    )
    if cluster.address and request.workers:
        raise InputError(f"the scheduler at {cluster.address} has its own workers; leave out --workers")
    if cluster.address and not cluster.insecure:
        check_scheduler(cluster.address)
    return study.model_copy(update={"cluster": cluster})


def _this_machine() -> tuple[str, int]:
    import torch

    from knuckleflow.hardware import fastest_precision

    return fastest_precision(), torch.cuda.device_count()


def _last_precision(store: Store, name: str) -> str:
    """What the workers chose last time, for this study or else for another. Only they can say what they will choose."""
    runs = (run for study in (name, *store.studies()) for run in read_runs(store.runs(study)))
    return next(
        (run.record.precision for run in runs if run.record.precision and run.record.study["precision"] == "auto"),
        "float32",
    )


def machine_for(study: Study, request: Request, fastest: Any, gpus: int) -> Machine:
    """How a study's networks run on hardware with some fastest precision."""
    return Machine(
        fastest if study.precision == "auto" else study.precision, gpus, Path(request.study).resolve().parent
    )


def outline(request: Request, *, for_run: bool = False) -> Prepared:
    """Read a study and its datasets. Unless it is `for_run`, it imports no torch and forces no index."""
    study = _read_study(request)
    store = Store.open(Path(request.store))
    store.check_space()
    indexes = {
        name: index(
            name, dataset, store, afresh=for_run and any(matches(f"index/{name}", pattern) for pattern in request.force)
        )
        for name, dataset in study.used_datasets.items()
    }
    hardware = _this_machine() if for_run and study.cluster.local else (_last_precision(store, study.name), 0)
    graph = Graph(study, store, indexes, machine_for(study, request, *hardware))
    matching_stages(graph.stages, study.time_limits, "time_limits")
    history = History(store.runs(study.name))
    history.baselines(study.baseline, request.study, study.recipe, before="")
    last = history.runs[0].record.request["study"] if history.runs else request.study
    if Path(last).is_file() and not Path(last).samefile(request.study):
        graph.protocol.notes[
            f"This study shares its name, and so its runs, with {last}. A `name` of its own parts them."
        ] = None
    return Prepared(request, graph, choose(graph, request, history), history)


def prepare(request: Request) -> Prepared:
    """Read a study and its datasets, and check that the chosen stages can run."""
    prepared = outline(request, for_run=True)
    graph = prepared.graph
    if kind := graph.study.cluster.kind:
        from knuckleflow.infra.cluster import cluster_class

        cluster_class(kind)
    for name, stage in graph.stages.items():
        if name in prepared.choice.chosen:
            stage.check()
    # Loading a model takes seconds. One of ours that this code has run a whole study with is sound.
    completed = (run.record for run in prepared.history.runs if run.record.state == "completed")
    proven = next((record.inputs.values() for record in completed if record.code == code_version()), ())
    for folder in filter(None, (detector.model for detector in graph.study.detectors)):
        if model_digest(folder) not in proven or registry.is_plugin(read_card(folder).settings.architecture):
            load_model(folder, graph.machine.plugins)
    return prepared
