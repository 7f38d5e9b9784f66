"""The report as one HTML file that opens offline."""

from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from knuckleflow.report.changes import summarise_changes
from knuckleflow.report.charts import Chart
from knuckleflow.report.overlays import Overlay
from knuckleflow.report.results import Results, Rows
from knuckleflow.report.tables import sections


def render(template: str, **values: Any) -> str:
    """Fill one of this folder's templates. Text is escaped."""
    environment = Environment(
        loader=PackageLoader("knuckleflow.report", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    return environment.get_template(template).render(**values)


def render_page(
    title: str,
    detail: str,
    results: Results,
    notes: Sequence[str],
    verdicts: Rows,
    overlays: Mapping[Any, list[Overlay]],
    charts: Mapping[Any, list[Chart]],
) -> str:
    """Render a run. `overlays` and `charts` are keyed like the sections that they belong to."""
    return render(
        "page.html",
        title=title,
        detail=detail,
        results=results,
        notes=notes,
        verdicts=verdicts,
        sections=list(sections(results)),
        overlays=overlays,
        charts=charts,
        changes=summarise_changes(results),
    )
