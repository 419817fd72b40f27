"""Write a sweep's report into its folder: the tables, the figures and `report.html`.

Matplotlib and Jinja are imported only when a report is written, since a launch with nothing to do needs neither.
"""

import base64
import functools
import hashlib
import importlib
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from sweeper import storage
from sweeper.report import (
    answers,
    appendix,
    details,
    findings,
    frames,
    importance,
    item_findings,
    latex,
    layout,
    methods,
    overall,
    tables,
)
from sweeper.report.caption import PREVIEW
from sweeper.report.summary import Summary
from sweeper.store import provenance
from sweeper.trial import CellResult, Plot

if TYPE_CHECKING:
    from sweeper.report.figure_files import SavedFigure

FILES = ("report.html", "table.md", "table.tex", "methods.txt", "results.csv", "trials.csv", "comparisons.csv")
OPTIONAL_FILES = ("appendix.tex", "classes.csv", "items.csv")
MARKER_FILE = ".report"
MAX_LISTED_CELLS = 200
MAX_UNSORTED_ROWS = 12
MAX_STUDIES_WITH_IMPORTANCES = 30

OwnFigures = Callable[[Sequence[CellResult]], Iterable[Plot]]


class Cost(NamedTuple):
    """How many trials of one role there are, how many of them were pruned, and how long they took."""

    trials: int
    pruned: int
    duration: str


def write(
    summary: Summary,
    own_figures: OwnFigures | None,
    problems: Sequence[str] = (),
    table_options: layout.TableOptions | None = None,
) -> None:
    """Write the whole report.

    Args:
        summary: The sweep to report on.
        own_figures: The objective's function that draws figures of its own, if it has one.
        problems: Warnings for the top of the page. A report that has any does not count as current.
        table_options: How to shape the paper's table.
    """
    folder = summary.recorded.folder
    paper_table = layout.build(summary, table_options)
    search_table = appendix.build(summary)
    _write_tables(summary, paper_table, search_table)

    searched = [cell for cell in summary.cells if cell.search_trials]
    importances = {
        cell.index: importance.importances(summary, cell) for cell in searched[:MAX_STUDIES_WITH_IMPORTANCES]
    }
    all_problems = list(problems)
    figures = _figures(summary, own_figures, importances, all_problems)
    html = _render(
        **_template_values(summary),
        paper=_best_rows_first(summary, paper_table),
        latex=latex.table(paper_table, summary.manifest.name),
        appendix=search_table,
        figures=figures,
        problems=all_problems,
    )
    _write_text(folder / "report.html", html)
    storage.write(folder / MARKER_FILE, b"" if all_problems else _marker(summary), durable=False)


def files(folder: Path) -> list[Path]:
    """Return the paths of the report's files in a sweep's folder, with the spec that it came from."""
    figures = sorted((folder / "figures").glob("[!.]*"))
    optional = [folder / name for name in OPTIONAL_FILES if (folder / name).exists()]
    return [folder / name for name in ("spec.yaml", *FILES)] + optional + figures


def stamp(summary: Summary) -> str:
    """Return a digest of all that a report is made from, this code included. It changes whenever the report would."""
    manifest = summary.manifest
    trials = [replace(trial, reused=False).line() for trial in summary.recorded.trials]
    package = Path(__file__).parents[1]
    code = [storage.content_digest(package / part) for part in ("report", "stats", "search")]
    # These can change while the sweep's id stays the same.
    settings = [summary.recorded.status.get("cut"), manifest.repeats, manifest.labels, manifest.description]
    return storage.digest([manifest.id, str(summary.recorded.folder), code, trials, settings])


def is_current(summary: Summary) -> bool:
    """Return whether the report on disk is whole, and is what writing it again would give."""
    folder = summary.recorded.folder
    marker = folder / MARKER_FILE
    if not marker.exists() or marker.read_bytes() != _marker(summary):
        return False
    return all(path.exists() for path in files(folder))


def preload_libraries() -> None:
    """Import the libraries that writing a report takes, for a caller that has time to spare."""
    for name in (
        "jinja2",
        "sweeper.report.figures",
        "matplotlib.backends.backend_pdf",
        "matplotlib.backends.backend_agg",
    ):
        importlib.import_module(name)


def _marker(summary: Summary) -> bytes:
    """Return what the marker file of a current report holds: its stamp and the names of its files."""
    names = [path.name for path in files(summary.recorded.folder)]
    return "\n".join([stamp(summary), *names]).encode()


def _write_text(path: Path, text: str) -> None:
    """Write one file of the report. It can be made again, so it is not flushed to disk."""
    storage.write(path, text.encode(errors="replace"), durable=False)


def _write_tables(summary: Summary, paper_table: layout.Layout, search_table: layout.Layout | None) -> None:
    """Write the Markdown, LaTeX and CSV tables, and the methods paragraph."""
    contents = {
        "table.md": tables.markdown(tables.build(summary)),
        "table.tex": latex.table(paper_table, summary.manifest.name),
        "methods.txt": methods.paragraph(summary) + "\n",
        "results.csv": frames.csv_text(frames.cell_rows(summary)),
        "trials.csv": frames.csv_text(frames.trial_rows(summary)),
        "comparisons.csv": frames.csv_text(frames.comparison_rows(summary)),
    }
    if summary.classes:
        contents["classes.csv"] = frames.csv_text(frames.class_rows(summary))
    if summary.with_items:
        contents["items.csv"] = frames.csv_text(frames.item_rows(summary))
    if search_table:
        contents["appendix.tex"] = latex.table(search_table, f"{summary.manifest.name}-search")
    for name, text in contents.items():
        _write_text(summary.recorded.folder / name, text)


def _best_rows_first(summary: Summary, table: layout.Layout) -> layout.Layout:
    """Return a table that is too long for one screen with its rows in the order of their best score."""
    if len(table.rows) <= MAX_UNSORTED_ROWS:
        return table
    ranks = {cell.index: rank for rank, cell in enumerate(summary.ranked(summary.cells, summary.metric, summary.mode))}

    def best_rank(row: layout.Row) -> int:
        return min((ranks[entry.cell] for entry in row.entries if entry.cell in ranks), default=len(ranks))

    return replace(table, rows=sorted(table.rows, key=best_rank))


def _figures(
    summary: Summary, own_figures: OwnFigures | None, importances: dict[int, dict[str, float]], problems: list[str]
) -> "list[SavedFigure]":
    """Import Matplotlib, and draw and save the figures."""
    from sweeper.report import figure_files

    return figure_files.save_all(summary, own_figures, importances, problems)


def _render(**values: Any) -> str:
    """Fill in the page's template."""
    import jinja2

    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    script = Path(__file__).with_name("page.js").read_text(encoding="utf-8")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()  # No other script may run.
    return environment.get_template("page.html.j2").render(script=script, script_hash=script_hash, **values)


def _template_values(summary: Summary) -> dict[str, Any]:
    """Return the values and functions for the page's template that follow from the summary alone."""
    folder = summary.recorded.folder
    spec = folder / "spec.yaml"
    return {
        "summary": summary,
        "manifest": summary.manifest,
        "answer": answers.answer(summary),
        "findings": findings.findings(summary),
        "overall": overall.overall(summary),
        "table": tables.build(summary, every_score=True),
        "cells_with_shared_search": [cell for cell in summary.cells if cell.uses_shared_search],
        "item_gaps": item_findings.largest_gaps(summary),
        "verdict_word": functools.partial(findings.verdict_word, summary),
        "name": summary.names.cell,
        "common_settings": details.common_settings(summary),
        "details": details.of_cells(summary),
        "methods": methods.paragraph(summary),
        "failures": _failures(summary),
        "cost": _cost_by_role(summary),
        "folder": shlex.quote(str(folder)),
        "command": "python -m sweeper.launch " + shlex.quote(f"ablation={spec}"),
        "launches": provenance.launches(folder),
        "spec": spec.read_text(encoding="utf-8") if spec.exists() else "",
        "preview": PREVIEW,
        "caution": findings.CAUTION,
        "max_listed": MAX_LISTED_CELLS,
        "format_of": functools.cache(functools.partial(tables.formatter, summary)),
    }


def _failures(summary: Summary) -> dict[str, list[str]]:
    """Return each distinct error with the names of the trials that failed with it."""
    trials_by_error = defaultdict(list)
    for trial in summary.recorded.trials:
        if trial.state == "failed":
            cell = summary.cells[trial.slot.cell]
            trials_by_error[trial.error].append(f"{cell.info.label}, {trial.slot.name}")
    return dict(trials_by_error)


def _cost_by_role(summary: Summary) -> dict[str, Cost]:
    """Return the cost of the search, final and check trials, leaving out a role that has none."""
    costs = {}
    for role in ("search", "final", "check"):
        trials = [trial for trial in summary.recorded.trials if trial.slot.role == role]
        if trials:
            pruned = sum(trial.state == "pruned" for trial in trials)
            costs[role] = Cost(len(trials), pruned, tables.duration(sum(trial.seconds for trial in trials)))
    return costs
