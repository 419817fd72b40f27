"""Writes a sweep's tables, figures and `report.html`."""

import base64
import functools
import importlib
import io
import itertools
import re
import shlex
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sweeper import storage
from sweeper.records import label
from sweeper.report import findings, frames, latex, layout, methods, overall, tables, tuning
from sweeper.report.summary import CellSummary, Summary
from sweeper.store import provenance
from sweeper.trial import CellResult, Plot

FILES = ("report.html", "table.md", "table.tex", "methods.txt", "results.csv", "trials.csv", "comparisons.csv")
MOST_LISTED, MOST_WEIGHED = 200, 30

OwnFigures = Callable[[Sequence[CellResult]], Iterable[Plot]]


def stamp(summary: Summary) -> str:
    """Changes whenever the report would."""
    trials = [replace(trial, reused=False).line() for trial in summary.recorded.trials]
    code = [storage.content_digest(Path(__file__).parents[1] / part) for part in ("report", "stats", "search")]
    status = [
        summary.recorded.status.get("cut"),
        summary.manifest.checks_luck,
        summary.manifest.labels,
        summary.manifest.description,
    ]
    return storage.digest([summary.manifest.id, str(summary.recorded.folder), code, trials, status])


def files(folder: Path) -> list[Path]:
    return [*(folder / name for name in ("spec.yaml", *FILES)), *sorted((folder / "figures").glob("[!.]*"))]


def is_current(summary: Summary) -> bool:
    folder = summary.recorded.folder
    marker = folder / ".report"
    return marker.exists() and marker.read_bytes() == _marker(summary) and all(path.exists() for path in files(folder))


def _marker(summary: Summary) -> bytes:
    return "\n".join([stamp(summary), *(path.name for path in files(summary.recorded.folder))]).encode()


def warm() -> None:
    """Import what writing a report takes, while there is time to spare."""
    for name in (
        "jinja2",
        "sweeper.report.figures",
        "matplotlib.backends.backend_pdf",
        "matplotlib.backends.backend_agg",
    ):
        importlib.import_module(name)


def write_tables(summary: Summary, paper: layout.Layout) -> None:
    folder, table = summary.recorded.folder, tables.build(summary)
    contents = {
        "table.md": tables.markdown(table),
        "table.tex": latex.table(paper, summary.manifest.name),
        "methods.txt": methods.paragraph(summary) + "\n",
        "results.csv": frames.csv_text(frames.cell_rows(summary)),
        "trials.csv": frames.csv_text(frames.trial_rows(summary)),
        "comparisons.csv": frames.csv_text(frames.comparison_rows(summary)),
    }
    if summary.classes:
        contents["classes.csv"] = frames.csv_text(frames.class_rows(summary))
    for name, content in contents.items():
        storage.write(folder / name, content.encode(errors="replace"), durable=False)


def write(
    summary: Summary, own_figures: OwnFigures | None, problems: Sequence[str] = (), wishes: layout.Wishes | None = None
) -> None:
    import jinja2

    folder, problems = summary.recorded.folder, list(problems)
    write_tables(summary, paper := layout.build(summary, wishes))
    from sweeper.report import details, training

    studied = [cell for cell in summary.cells if cell.searched]
    importance = {cell.index: training.importances(summary, cell) for cell in studied[:MOST_WEIGHED]}
    drawn = _figures(summary, own_figures, importance, problems)
    content = _content(summary) | {"studies": [(cell, importance.get(cell.index, {})) for cell in studied]}
    content |= {"paper": paper, "details": details.of_cells(summary), "common": details.common_settings(summary)}
    pages = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True)
    page = pages.get_template("page.html.j2").render(**content, figures=drawn, problems=problems)
    storage.write(folder / "report.html", page.encode(errors="replace"), durable=False)
    storage.write(folder / ".report", b"" if problems else _marker(summary), durable=False)


def _cell_results(summary: Summary) -> list[CellResult]:
    """Best on the selection metric first."""

    def attachments(cell: CellSummary, name: str) -> list[Any]:
        return [found for trial in cell.finals if (found := summary.recorded.attachment(trial, name)) is not None]

    return [
        CellResult(
            cell.info.label,
            cell.info.axes,
            cell.info.params | cell.chosen,
            {name: (found.mean, found.low, found.high) for name, found in cell.metrics.items()},
            functools.partial(attachments, cell),
        )
        for cell in summary.ranked(summary.cells, summary.manifest.metric or summary.metric, summary.manifest.mode)
    ]


def _figures(
    summary: Summary, own_figures: OwnFigures | None, importance: dict[int, dict[str, float]], problems: list[str]
) -> list[dict[str, str]]:
    import matplotlib

    from sweeper import plots
    from sweeper.report import figures, training

    folder = summary.recorded.folder / "figures"
    folder.mkdir(exist_ok=True)
    drawn: dict[str, dict[str, str]] = {}

    def save(plot: Plot) -> None:
        name = re.sub(r"[^\w-]+", "_", plot.name)[:80] or "figure"
        name = f"{name}_{len(drawn)}" if name in drawn else name
        if summary.manifest.preview:
            plot.figure.text(0.003, 0.003, "preview", color="#777777", fontsize=5, va="bottom")
        for kind, metadata in (("pdf", {"CreationDate": None}), ("png", {})):
            plot.figure.savefig(content := io.BytesIO(), format=kind, metadata=metadata)
            storage.write(folder / f"{name}.{kind}", content.getvalue(), durable=False)
        drawn[name] = {"name": name, "caption": plot.caption, "png": base64.b64encode(content.getvalue()).decode()}
        drawn[name]["width"] = f"{plot.figure.get_figwidth() * 150:.0f}"

    sources: dict[str, Callable[[], Iterable[Plot]]] = {
        "Some": lambda: itertools.chain(figures.draw(summary), training.draw(summary, importance))
    }
    if own_figures:
        sources["The objective's"] = lambda: own_figures(_cell_results(summary))
    with matplotlib.rc_context(plots.STYLE), warnings.catch_warnings(action="ignore"):
        for whose, source in sources.items():
            try:
                for plot in source():
                    save(plot)
            except OSError:
                raise
            except Exception as error:  # a figure must not cost the sweep its report
                problems.append(f"{whose} figures could not be drawn: {type(error).__name__}: {error}")
    for path in folder.glob("*.p[nd][gf]"):
        if path.stem not in drawn:
            path.unlink()
    return list(drawn.values())


def failures(summary: Summary) -> dict[str, list[str]]:
    """Each distinct error, with the trials that met it."""
    found = defaultdict(list)
    for trial in summary.recorded.trials:
        if trial.state == "failed":
            found[trial.error].append(f"{summary.cells[trial.slot.cell].info.label}, {trial.slot.name}")
    return dict(found)


def _content(summary: Summary) -> dict[str, Any]:
    manifest, trials, folder = summary.manifest, summary.recorded.trials, summary.recorded.folder
    spec = folder / "spec.yaml"
    return {
        "summary": summary,
        "manifest": manifest,
        "preview": tables.PREVIEW,
        "findings": findings.findings(summary),
        "caution": findings.CAUTION,
        "table": tables.build(summary),
        "format_of": functools.cache(functools.partial(tables.formatter, summary)),
        "setting": tables.setting,
        "most": MOST_LISTED,
        "answer": findings.answer(summary),
        "methods": methods.paragraph(summary),
        "folder": shlex.quote(str(folder)),
        "shared": [cell for cell in summary.cells if cell.info.tuned_on not in (None, cell.index)],
        "bounds": tuning.on_bounds(summary),
        "failures": failures(summary),
        "cost": {
            role: (len(found), sum(e.state == "pruned" for e in found), tables.duration(sum(e.seconds for e in found)))
            for role in ("search", "final", "check")
            if (found := [trial for trial in trials if trial.slot.role == role])
        },
        "command": "python -m sweeper.launch " + shlex.quote(f"ablation={spec}"),
        "overall": overall.overall(summary),
        "label": label,
        "launches": provenance.launches(folder),
        "spec": spec.read_text(encoding="utf-8") if spec.exists() else "",
    }
