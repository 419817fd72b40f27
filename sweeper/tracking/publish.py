"""What MLflow shows of a finished sweep: each cell's means and intervals, and the report."""

from collections.abc import Iterator
from functools import partial

from sweeper.report import answers, findings, frames, page, tables
from sweeper.report.summary import Summary
from sweeper.tracking.sweep_runs import SweepRuns
from sweeper.tracking.tracker import Work


def conclusions(summary: Summary) -> Iterator[Work]:
    """Yield the work that finishes each cell's run, and then the sweep's."""
    differences = {comparison.a.index: comparison.difference for comparison in summary.comparisons}
    # MLflow's Compare draws NaN for a parameter that one of the runs lacks.
    blank_params = {name: tables.ABSENT for cell in summary.cells for name in cell.final_params | cell.info.axes}
    for cell in summary.cells:
        metrics = dict(frames.score_columns(summary, cell))  # MLflow's plots open on the first, the compared score
        if differences and summary.metric in cell.metrics:  # Every cell gets both, or comparing runs would show gaps.
            difference = differences.get(cell.index)
            metrics.setdefault("diff", difference.diff if difference else 0.0)
            metrics.setdefault("p_adjusted", difference.p_adjusted if difference else 1.0)
        winners = [one.slot for one in cell.search_trials if one.state == "complete" and one.values == cell.chosen]
        yield partial(
            SweepRuns.finish_cell,
            index=cell.index,
            params=blank_params | cell.final_params | cell.info.axes,
            mark=cell.mark,
            winner=winners[0] if winners else None,
            metrics={name: value for name, value in metrics.items() if value is not None},
            complete=cell.complete,
        )
    yield partial(
        SweepRuns.finish_sweep,
        files=[path for path in page.files(summary.recorded.folder) if path.exists()],
        stamp=page.stamp(summary),
        note=_note(summary),
        complete=summary.complete,
    )


def _note(summary: Summary) -> str:
    """Return the sweep's answer and findings in Markdown."""
    lines = [f"**{tables.markdown_text(sentence)}**\n" for sentence in answers.answer(summary)]
    lines += [f"- {tables.markdown_text(finding)}" for finding in findings.findings(summary)]
    lines += ["", "The report, the tables and the figures are under Artifacts."]
    return "\n".join(lines)
