"""Everything that happens before a server starts. Bad input ends here, before any work."""

from pathlib import Path

from knuckleflow.detectors.saved import load_model
from knuckleflow.flows.graph import Graph
from knuckleflow.store.root import Store
from knuckleflow.study.loading import load_study
from knuckleflow.study.schema import Study
from knuckleflow.tasks.index import index
from knuckleflow.tasks.machine import Machine


def prepare(study_file: Path, store_folder: Path, recipe: str | None = None) -> Graph:
    """Read a study and its datasets, and check that its stages can run."""
    study = load_study(study_file, recipe)
    store = Store.open(store_folder)
    used = {name for entry in study.localisation for name in (entry.train, *entry.test)}
    used |= {name for entry in study.matching for name in (entry.train, *entry.datasets)}
    indexes = {name: index(name, dataset, store) for name, dataset in study.datasets.items() if name in used}
    graph = Graph(study, store, indexes, _this_machine(study, study_file.resolve().parent))
    for stage in graph.stages.values():
        stage.check()
    for detector in study.detectors:
        if detector.model:
            load_model(detector.model, graph.machine.plugins)
    return graph


def _this_machine(study: Study, plugins: Path) -> Machine:
    import torch

    from knuckleflow.hardware import fastest_precision

    return Machine(
        fastest_precision() if study.precision == "auto" else study.precision, torch.cuda.device_count(), plugins
    )
