"""Writes imported runs into a workspace as a sweep, with its report."""

import re
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sweeper import storage
from sweeper.direction import Direction
from sweeper.errors import Refusal
from sweeper.importing.options import ImportOptions
from sweeper.importing.sources import MLFLOW_PREFIX, read_runs
from sweeper.importing.table import RunTable, tabulate
from sweeper.records import CellInfo, Manifest, Slot, TrialRow, label, show
from sweeper.report import page
from sweeper.report.summary import Summary
from sweeper.store.folder import Recorded
from sweeper.store.formats import MANIFEST, ROWS, STATUS, write_versioned
from sweeper.store.workspace import Workspace


def import_runs(options: ImportOptions) -> Summary:
    """Import the runs, write their report, and return their summary. The same runs give the same folder."""
    if storage.is_address(options.out):
        raise Refusal("import writes to a folder on this machine. Give one with out=.")
    table = tabulate(read_runs(options.source, options.encoding), options)
    manifest = _manifest(table, options)
    name = re.sub(r"[^\w.-]+", "-", manifest.name).strip("-.")[:60] or "runs"
    folder = storage.expanded(options.out).resolve() / f"{name}-{manifest.id[:8]}"
    rows = _rows(table)
    with Workspace(folder.parent).held(folder):
        storage.write(folder / ROWS, "".join(row.line() for row in rows))
        write_versioned(folder / STATUS, {"state": "finished", "began": time.time(), "planned": len(rows)})
        write_versioned(folder / MANIFEST, asdict(manifest))
        summary = Summary(Recorded.read(folder))
        page.write(summary, own_figures=None)
    return summary


def _manifest(table: RunTable, options: ImportOptions) -> Manifest:
    """Describe the imported runs as a sweep in which nothing was tuned."""
    warnings = list(table.warnings)
    directions = {}
    for name in options.scores:
        direction = Direction.by_name(name)
        if name == options.scores[0] and options.mode:
            direction = options.mode
        if direction is None:
            warnings.append(
                f"The name {name} leaves its direction open; higher is better here. If not: metric.mode=min."
            )
        directions[name] = direction or Direction.MAX
    leading = options.scores[0]
    mode = directions.pop(leading)

    cells = []
    for axes, is_baseline in zip(table.cells, _baselines(table.cells, options)):
        condition = {name: axes[name] for name in options.conditions}
        cells.append(CellInfo(axes, condition, params=axes, fingerprint="", published={}, baseline=is_baseline))
    source = options.source.removeprefix(MLFLOW_PREFIX)
    is_experiment = source != options.source
    content = [[asdict(cell) for cell in cells], [list(scores.items()) for scores in table.scores]]
    return Manifest(
        id=storage.digest([content, options.scores, mode, options.margin]),
        name=options.name or (source if is_experiment else Path(source).stem),
        description="",
        objective=None,
        preset=None,
        preview=False,
        axes={axis: list({repr(cell[axis]): cell[axis] for cell in table.cells}.values()) for axis in options.axes},
        cells=cells,
        seeds=sorted({seed for scores in table.scores for seed in scores}),
        search_trials=0,
        metric=leading,
        mode=mode,
        compare=leading,
        compare_mode=mode,
        scores={},
        notes=[],
        has_figures=False,
        also_compare=directions,
        warnings=warnings,
        margin=options.margin,
        imported_from=f"the MLflow experiment {source}" if is_experiment else Path(source).name,
    )


def _baselines(cells: list[dict[str, Any]], options: ImportOptions) -> list[bool]:
    """Return for each cell whether it has the value that `baseline` names. Each condition may have one such cell."""
    if options.baseline is None:
        return [False] * len(cells)
    marks = [options.baseline in map(show, cell.values()) for cell in cells]
    conditions = [label({name: cell[name] for name in options.conditions}) for cell, mark in zip(cells, marks) if mark]
    if not conditions or len(set(conditions)) < len(conditions):
        raise Refusal(f"baseline={options.baseline} must be a value of one cell in a condition. See conditions=[…].")
    return marks


def _rows(table: RunTable) -> list[TrialRow]:
    """Return a final trial for each cell and seed."""
    rows = []
    for cell, by_seed in enumerate(table.scores):
        for seed, metrics in by_seed.items():
            row = TrialRow(
                slot=Slot(cell, "final", seed),
                key=storage.digest([table.cells[cell], seed, metrics]),
                seed=seed,
                values={},
                state="complete",
                reused=True,
                metrics=metrics,
                error="",
                started=0.0,
                seconds=0.0,
                steps=0,
                attachments=None,
            )
            rows.append(row)
    return rows
