"""A run's last stages: the report, and the study's limits. They run whatever has failed."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from knuckleflow.errors import StageError
from knuckleflow.flows.artifacts import publish_tables
from knuckleflow.flows.execution import Execution
from knuckleflow.flows.graph import LIMITS, REPORT
from knuckleflow.nights.limits import breaches
from knuckleflow.report.charts import FILE as CHARTS
from knuckleflow.report.charts import Chart
from knuckleflow.report.page import TRAINING, Extras, render_page
from knuckleflow.report.results import Results
from knuckleflow.report.tables import sections
from knuckleflow.store.atomic import replacing
from knuckleflow.store.runs import Run
from knuckleflow.tasks.changes import compare_runs, findings
from knuckleflow.tasks.contrasts import contrasts
from knuckleflow.tasks.lineups import blank_images, draw_charts, finished, write_answers
from knuckleflow.tasks.localisation import localisation_tables, training_charts
from knuckleflow.tasks.matchups import matching_charts, matching_tables, records, write_records
from knuckleflow.tasks.report import Answers, tuning_notes, write_predictions

_SMOKE = "The smoke recipe trains for a few steps, to try every stage. Its figures say nothing about the detectors."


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
        rows = localisation_tables(graph.study, self.trials, self.done) | matching_tables(matchups, self.done)
        self.tables = replace(self.tables, identification=identification, **rows)
        matched = list(records(graph.store, graph.machine.plugins, matchups, self.done))
        write_records(folder, (record for _, record, _ in matched))
        found = findings(graph.store, self.trials, [(each, images) for each, _, images in matched], lineups, self.done)
        changes, uncompared = compare_runs(graph.store, folder, self.baselines, bool(graph.study.baseline), found)
        members = {tuple(trial.source.values()): trial.boxes for trial in self.trials}
        self.tables = replace(self.tables, changes=changes, contrasts=contrasts(found, members))
        publish_tables(graph.study.name, self.results())
        if graph.study.limits:  # Inside the report, since the page opens with their verdict.
            self.execution.run_here(LIMITS, self.judge, [])
        shown = write_predictions(folder, self.trials, self.done, graph.study.photographs)
        write_answers(folder / "answers.parquet", lineups, self.done)
        notes = [*uncompared, *graph.notes(), *tuning_notes(self.trials, self.done)]
        notes += [_SMOKE] * (graph.study.recipe == "smoke" and any(trial.train for trial in self.trials))
        charts = draw_charts(lineups, self.done) | matching_charts(matchups, self.done)
        self._write_page(notes, shown, charts | {TRAINING: training_charts(self.trials, self.done)})

    def _write_page(self, notes: list[str], shown: Answers, charts: dict[Any, list[Chart]]) -> None:
        study, run, results = self.graph.study, Run.read(self.execution.folder), self.results()
        titles = {section.key: section.title for section in sections(results)}
        kept = [
            {"section": titles.get(key, ""), "chart": vars(chart)}
            for key, own in charts.items()
            for chart in own
            if not chart.photograph
        ]
        with replacing(run.folder / CHARTS) as temporary:
            temporary.write_text(json.dumps(kept))
        how = f"recipe {study.recipe}, {self.graph.machine.precision}"
        how += f", fusion by {study.fusion.method}, decoding by {study.decoding}" * bool(self.trials)
        extras = Extras(
            study.name,
            f"{run.record.started:%d %B %Y, %H:%M} UTC; {how}.",
            notes,
            shown.verdicts,
            shown.galleries,
            {key: [each for each in own if study.photographs or not each.photograph] for key, own in charts.items()},
            {"Run": run.name, "Code": run.record.code or "", **run.record.libraries}
            | {f"SHA-256 of {name}": digest for name, digest in run.record.inputs.items()},
            json.dumps(run.record.study, indent=1, ensure_ascii=False),
        )
        with replacing(run.folder / "report.html") as temporary:
            temporary.write_text(render_page(results, extras), encoding="utf-8")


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
