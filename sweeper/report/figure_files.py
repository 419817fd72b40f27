"""Draw every figure of a sweep, the objective's own too, and save each as PDF and PNG."""

import base64
import functools
import io
import itertools
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib

from sweeper import plots, storage
from sweeper.report import figures, search_figures, training
from sweeper.report.summary import CellSummary, Summary
from sweeper.trial import CellResult, Plot

PIXELS_PER_INCH = 150


@dataclass(frozen=True)
class SavedFigure:
    """A saved figure as the HTML page embeds it, with `png` in base64 and `width` in pixels."""

    name: str
    caption: str
    png: str
    width: int


def save_all(
    summary: Summary,
    own_figures: Callable[[Sequence[CellResult]], Iterable[Plot]] | None,
    importances: dict[int, dict[str, float]],
    problems: list[str],
) -> list[SavedFigure]:
    """Replace the figures in the sweep's `figures/` folder. An error in drawing is appended to `problems`."""
    folder = summary.recorded.folder / "figures"
    folder.mkdir(exist_ok=True)
    saved: dict[str, SavedFigure] = {}

    def save_each(draw: Callable[[], Iterable[Plot]], description: str) -> None:
        try:
            for plot in draw():
                name = re.sub(r"[^\w-]+", "_", plot.name)[:80] or "figure"
                if name in saved:
                    name = f"{name}_{len(saved)}"
                saved[name] = _save(plot, folder, name, summary.manifest.preview)
        except OSError:
            raise
        except Exception as error:  # A faulty figure must not cost the sweep its report.
            problems.append(f"{description} could not be drawn: {type(error).__name__}: {error}")

    with matplotlib.rc_context(plots.STYLE), warnings.catch_warnings(action="ignore"):
        drawn = [figures.draw(summary), training.draw(summary), search_figures.draw(summary, importances)]
        save_each(lambda: itertools.chain(*drawn), "Some figures")
        if own_figures is not None:
            save_each(lambda: own_figures(_cell_results(summary)), "The objective's figures")

    for path in [*folder.glob("*.pdf"), *folder.glob("*.png")]:
        if path.stem not in saved:
            path.unlink()
    return list(saved.values())


def _save(plot: Plot, folder: Path, name: str, is_preview: bool) -> SavedFigure:
    """Write one figure to `folder` as `name.pdf` and `name.png`."""
    if is_preview:
        plot.figure.text(0.003, 0.003, "preview", color="#777777", fontsize=5, va="bottom")
    pdf = io.BytesIO()
    plot.figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})  # The same results give the same bytes.
    storage.write(folder / f"{name}.pdf", pdf.getvalue(), durable=False)
    png = io.BytesIO()
    plot.figure.savefig(png, format="png")
    storage.write(folder / f"{name}.png", png.getvalue(), durable=False)
    width = round(plot.figure.get_figwidth() * PIXELS_PER_INCH)
    return SavedFigure(name, plot.caption, base64.b64encode(png.getvalue()).decode(), width)


def _cell_results(summary: Summary) -> list[CellResult]:
    """Return the cells as an objective's `figures` receives them, the best on the selection metric first."""
    metric = summary.manifest.metric or summary.metric
    results = []
    for cell in summary.ranked(summary.cells, metric, summary.manifest.mode):
        estimates = {name: (interval.mean, interval.low, interval.high) for name, interval in cell.metrics.items()}
        attachments = functools.partial(_attachments, summary, cell)
        results.append(CellResult(cell.info.label, cell.info.axes, cell.final_params, estimates, attachments))
    return results


def _attachments(summary: Summary, cell: CellSummary, name: str) -> list[Any]:
    """Return what a cell's final trials attached under `name`, leaving out those that attached nothing."""
    attachments = [summary.recorded.attachment(trial, name) for trial in cell.finals]
    return [attachment for attachment in attachments if attachment is not None]
