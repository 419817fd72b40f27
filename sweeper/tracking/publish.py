"""A finished sweep's means, intervals and report, for its cells' runs and its own."""

from collections.abc import Iterator
from functools import partial

from sweeper.report import findings, frames, page, tables
from sweeper.report.summary import Summary
from sweeper.tracking.runs import Runs
from sweeper.tracking.tracker import Work

FIGURES = "The report, the tables and the figures are under Artifacts."


def conclusions(summary: Summary) -> Iterator[Work]:
    differences = {comparison.a.index: comparison.difference for comparison in summary.comparisons}
    for cell in summary.cells:
        metrics = frames.score_columns(summary, cell)  # MLflow's plots open on the first, which is the compared one
        if difference := differences.get(cell.index):
            metrics = metrics | {"diff": difference.diff, "p_adjusted": difference.p_adjusted} | metrics
        known = {name: value for name, value in metrics.items() if value is not None}
        params = cell.info.axes | cell.chosen
        yield partial(Runs.summarise, index=cell.index, params=params, metrics=known, complete=cell.complete)
    said = [f"**{tables.markdown_text(findings.answer(summary))}**", ""]
    note = "\n".join([*said, *(f"- {tables.markdown_text(one)}" for one in findings.findings(summary)), "", FIGURES])
    files = [path for path in page.files(summary.recorded.folder) if path.exists()]
    yield partial(Runs.conclude, files=files, stamp=page.stamp(summary), note=note, complete=summary.complete)
