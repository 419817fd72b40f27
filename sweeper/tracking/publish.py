"""A finished sweep's means, intervals and report, for its cells' runs and its own."""

from collections.abc import Iterator
from functools import partial

from sweeper.report import frames, page
from sweeper.report.summary import Summary
from sweeper.tracking.runs import Runs
from sweeper.tracking.tracker import Work


def conclusions(summary: Summary) -> Iterator[Work]:
    differences = {comparison.a.index: comparison.difference for comparison in summary.comparisons}
    for cell in summary.cells:
        metrics = frames.score_columns(summary, cell)  # MLflow's plots open on the first, which is the compared one
        if difference := differences.get(cell.index):
            metrics = metrics | {"diff": difference.diff, "p_adjusted": difference.p_adjusted} | metrics
        known = {name: value for name, value in metrics.items() if value is not None}
        params = cell.info.axes | cell.chosen
        yield partial(Runs.summarise, index=cell.index, params=params, metrics=known, complete=cell.complete)
    files = [path for path in page.files(summary.recorded.folder) if path.exists()]
    yield partial(Runs.conclude, files=files, stamp=page.stamp(summary), complete=summary.complete)
