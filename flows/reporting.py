"""A run's last stages: the report, and the study's limits. They run whatever has failed."""

from collections.abc import Sequence
from dataclasses import replace

from knuckleflow.errors import StageError
from knuckleflow.flows.artifacts import publish_tables
from knuckleflow.flows.execution import Execution
from knuckleflow.flows.graph import LIMITS, REPORT
from knuckleflow.nights.limits import breaches
from knuckleflow.report.page import render_page
from knuckleflow.report.results import Results
from knuckleflow.store.atomic import replacing
from knuckleflow.store.runs import Run
from knuckleflow.tasks.changes import compare_runs
from knuckleflow.tasks.lineups import blank_images, draw_charts, finished, write_answers
from knuckleflow.tasks.matchups import matching_charts, matching_tables, records, write_records
from knuckleflow.tasks.report import metric_rows, tuning_notes, write_predictions


class _Report:
    def __init__(self, execution: Execution, baselines: Sequence[Run]) -> None:
        self.execution, self.graph, self.baselines = execution, execution.graph, baselines
        self.trials, self.done = list(self.graph.trials.values()), execution.results
        self.tables = Results()

    def results(self) -> Results:
        """The tables, with the stages that are over."""
        rows = self.execution.journal.rows()
        return replace(self.tables, stages=[row for row in rows if row["state"] not in ("waiting", "running")])

    def judge(self) -> None:
        if broken := breaches(self.graph.study.limits, self.results()):
            raise StageError("\n".join(broken))

    def write(self) -> None:
        graph, folder = self.graph, self.execution.folder
        lineups = list(graph.lineups.values())
        left_out = sorted({*graph.left_out(), *blank_images(lineups, self.done)})
        self.tables.left_out.extend(dict(zip(("dataset", "image", "reason"), each, strict=True)) for each in left_out)
        identification = [row for _, row, _ in finished(lineups, self.done)]
        matchups = list(graph.matchups.values())
        rows = metric_rows(graph.study, self.trials, self.done) | matching_tables(matchups, self.done)
        self.tables = replace(self.tables, identification=identification, **rows)
        matched = list(records(graph.store, graph.machine.plugins, matchups, self.done))
        write_records(folder, (record for _, record, _ in matched))
        evidence = [(matchup, images) for matchup, _, images in matched]
        changes, uncompared = compare_runs(
            graph.store, folder, self.baselines, bool(graph.study.baseline), self.trials, evidence, lineups, self.done
        )
        self.tables = replace(self.tables, changes=changes)
        publish_tables(graph.study.name, self.results())
        if graph.study.limits:  # Inside the report, since the page opens with their verdict.
            self.execution.run_here(LIMITS, self.judge, [])
        shown = write_predictions(folder, self.trials, self.done)
        write_answers(folder / "answers.parquet", lineups, self.done)
        how = f"recipe {graph.study.recipe}, {graph.machine.precision}"
        how += f", fusion by {graph.study.fusion.method}, decoding by {graph.study.decoding}" * bool(self.trials)
        notes = [*uncompared, *graph.notes(), *tuning_notes(self.trials, self.done)]
        page = render_page(
            graph.study.name,
            f"Run {folder.name}, {how}.",
            self.results(),
            notes,
            shown.verdicts,
            shown.overlays,
            draw_charts(lineups, self.done) | matching_charts(matchups, self.done),
        )
        with replacing(folder / "report.html") as temporary:
            temporary.write_text(page, encoding="utf-8")


def report(execution: Execution, baselines: Sequence[Run]) -> Results:
    """Write a run's results. The tables are written even if the page can't be."""
    writer, stages = _Report(execution, baselines), execution.graph.stages
    execution.run_here(
        REPORT, writer.write, stages.keys() - {name for stage in stages.values() for name in stage.inputs}
    )
    if (limits := execution.outcomes.get(LIMITS)) and limits.state == "waiting":
        limits.state, limits.error = "blocked", f"needs {REPORT}"
    (results := writer.results()).write(execution.folder)
    return results
