"""The report as one HTML file that opens offline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from knuckleflow.report.changes import summarise_changes
from knuckleflow.report.charts import Chart
from knuckleflow.report.overlays import Gallery
from knuckleflow.report.results import Results, Rows
from knuckleflow.report.summary import headlines
from knuckleflow.report.tables import sections

TRAINING = ("training",)  # the key of the training curves
_GALLERY_BYTES = 6_000_000


@dataclass(frozen=True)
class Extras:
    """What a page shows besides a run's tables. Galleries and charts are keyed like their sections."""

    title: str
    detail: str = ""
    notes: Sequence[str] = ()
    verdicts: Rows = field(default_factory=list)
    galleries: Mapping[Any, Gallery] = field(default_factory=dict)
    charts: Mapping[Any, list[Chart]] = field(default_factory=dict)
    provenance: Mapping[str, str] = field(default_factory=dict)
    study: str = ""


def render(template: str, **values: Any) -> str:
    """Fill one of this folder's templates. Text is escaped."""
    environment = Environment(
        loader=PackageLoader("knuckleflow.report", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    return environment.get_template(template).render(**values)


def _fitting(galleries: Mapping[Any, Gallery]) -> dict[Any, Gallery]:
    """In a study with very many tests, each shows fewer images."""
    fitting = {}
    for key, gallery in galleries.items():
        room, kept = _GALLERY_BYTES / len(galleries), []
        for overlay in (*gallery.worst, *gallery.compared):
            if (room := room - len(overlay.jpeg) - 4000 * len(overlay.panels)) >= 0:
                kept.append(overlay)
        fitting[key] = Gallery(gallery.judge, kept[: len(gallery.worst)], kept[len(gallery.worst) :])
    return fitting


def render_page(results: Results, extras: Extras) -> str:
    """Render a run."""
    listed = list(sections(results))
    return render(
        "page.html",
        **vars(extras) | {"galleries": _fitting(extras.galleries)},
        results=results,
        sections=listed,
        anchors={section.key: f"part-{number}" for number, section in enumerate(listed, start=1)},
        headlines=headlines(results),
        changes=summarise_changes(results),
        training=extras.charts.get(TRAINING, []),
    )
