"""The list of a sweep's cells, for the terminal, Markdown and HTML; and the parts that the paper's table shares."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from sweeper.records import show
from sweeper.report.summary import CellSummary, Summary
from sweeper.stats.comparisons import Difference
from sweeper.stats.intervals import Interval

PREVIEW = "Preview: the quick preset trains little or not at all. Use preset=full or preset=paper for results."
TIED = "†"
ABSENT = "–"


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    marks: Sequence[str]
    """For each row: `best`, `tied` or nothing."""
    lead: int
    """The column of the compared metric. Those before it are settings."""
    caption: str


def formatter(summary: Summary, name: str) -> Callable[[float], str]:
    """One number of decimals for a whole column: enough for three digits of its largest value."""
    if summary.manifest.score(name).percent:
        return lambda value: f"{100 * value:.2f}"
    found = [cell.metrics[name] for cell in summary.cells if name in cell.metrics]
    if not found:
        return "{:.4g}".format
    if all(i.mean.is_integer() and not i.sd and abs(i.mean) < 1e15 for i in found):
        return lambda value: f"{value:,.0f}" if float(value).is_integer() else f"{value:,.2f}"
    if any(
        i.mean.is_integer() and not i.sd and 1000 <= abs(i.mean) < 1e15 for i in found
    ):  # counts, of which some vary
        return "{:,.0f}".format
    largest = max(abs(i.mean) for i in found) or 1.0
    if not 0.01 <= largest < 1e7:
        return lambda value: f"{value:.2e}"
    decimals = max(0, 3 - math.floor(math.log10(largest)))
    return lambda value: f"{value:.{decimals}f}"


def spread(found: Interval, number: Callable[[float], str]) -> str:
    """An interval that ends with its score's range is not symmetric, and is written out."""
    if found.low is None or found.high is None:
        return ""
    return f"({number(found.low)} to {number(found.high)})" if found.clipped else f"± {number(found.high - found.mean)}"


def delta(found: Difference, number: Callable[[float], str]) -> str:
    signed = "+" * (found.diff > 0) + number(found.diff)
    if found.low is None or found.high is None:
        return signed
    even = math.isclose(found.high - found.diff, found.diff - found.low)
    return (
        f"{signed} ± {number(found.high - found.diff)}"
        if even
        else f"{signed} ({number(found.low)} to {number(found.high)})"
    )


def setting(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else show(value)


def _span(values: Iterable[float]) -> str:
    return " to ".join(dict.fromkeys(f"{end(found):.3g}" for found in [list(values)] for end in (min, max)))


def _cut(summary: Summary) -> list[str]:
    manifest, limit = summary.manifest, summary.recorded.status.get("cut")
    if not limit:
        return []
    tuned = [cell for cell in summary.cells if cell.info.tuned_on == cell.index]
    parts = [f"each cell has {_span(len(cell.finals) for cell in summary.cells)} of {max(summary.verdicts.due)} seeds"]
    if any(not cell.finals for cell in tuned):
        spent = _span(cell.spent if manifest.budget else len(cell.searched) for cell in tuned)
        whole = f"{manifest.budget} full trainings" if manifest.budget else f"{manifest.search_trials} trials"
        parts.insert(0, f"each search has had {spent} of its {whole}")
    if checks := sum(slot.role == "check" for slot, _ in summary.verdicts.wanted()):
        parts.append(f"{checks} trials of the check for tuning luck have not run")
    return [f"Cut short by time={limit}: {', and '.join(parts)}. Launching again goes on."]


def _design(summary: Summary) -> list[str]:
    manifest, number = summary.manifest, formatter(summary, summary.metric)
    said = [f"Each search has a budget of {manifest.budget} full trainings."] * bool(manifest.budget)
    if margins := sorted({group.margin for group in summary.groups if group.margin is not None}):
        unit = " points" * manifest.score(summary.metric).percent
        margin = " to ".join(dict.fromkeys(map(number, (margins[0], margins[-1])))) + unit
        said.append(f"Differences under {margin} count as none (seeds.margin).")
    if manifest.looks:
        said.append(f"Seeds were added, up to {len(manifest.seeds)}, until each cell was settled.")
    return said


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def scores(summary: Summary, most: int) -> list[str]:
    tabled = [name for name in summary.metric_names if name in summary.compared or summary.manifest.score(name).tabled]
    return tabled[: max(most, len(summary.compared))]


def estimate(summary: Summary, cell: CellSummary, name: str, number: Callable[[float], str]) -> str:
    if (found := cell.metrics.get(name)) is None:
        return ABSENT
    fewer = f" (n={found.n})" if name != summary.metric and found.n < len(cell.finals) else ""
    shown = name == summary.metric or name not in summary.seedless
    return number(found.mean) + f" {spread(found, number)}".rstrip() * shown + fewer


def seeds(summary: Summary, cell: CellSummary) -> str:
    count = cell.metrics[summary.metric].n if summary.metric in cell.metrics else len(cell.finals)
    failed = f" ({cell.failed} failed)" if cell.failed else ""
    return str(count) if count >= cell.due else f"{count} of {cell.due}{failed}"


def seed_count(summary: Summary) -> str:
    count = _span([len(cell.finals) for cell in summary.cells if cell.finals] or [0])
    return f"{count} seed{'s' * (count != '1')}"


def caption(summary: Summary, names: list[str], tied: str, deltas: bool, for_paper: bool = False) -> str:
    """`tied` says how the cells are marked that are not shown to be worse."""
    manifest, cells = summary.manifest, summary.cells
    said = (
        [f"{manifest.description.rstrip('.')}{'.' * (manifest.description[-1] != '?')}"]
        if for_paper and manifest.description
        else []
    )
    said += [*[PREVIEW] * manifest.preview, *_cut(summary), *manifest.caption, *_design(summary)]
    if len(manifest.seeds) == 1:
        said.append("One seed, so there is no interval and no test.")
    else:
        said.append(f"Mean ± half the 95% t-interval over {seed_count(summary)}, which covers reruns on these data.")
    if any(cell.metrics[name].clipped for cell in cells for name in names if name in cell.metrics):
        said.append("An interval in brackets is cut at the end of the score's range.")
    if deltas:
        said.append("Δ: minus the baseline, paired by seed, ± half a 95% interval that holds for all rows at once.")
    readable = summary.names.key if for_paper else str
    said += [f"{readable(name)}: {way.words}." for name, way in manifest.compared.items() if name in names]
    if any(cell.mark for cell in cells) and summary.metric in names:
        within = " of each condition" * (len(summary.groups) > 1)
        test = ", in a test paired by seed at 5% over all comparisons" * (len(manifest.seeds) > 1)
        said.append(f"Bold: the best mean{within}. {tied}: not shown to be worse{test}.")
    if for_paper and not manifest.budget:
        tuned = f"Each search has {manifest.search_trials} trials." if manifest.search_trials else "No cell was tuned."
        said.append(tuned)
    return " ".join(said)


def build(summary: Summary, most_metrics: int = 8) -> Table:
    """Every cell on a row of its own, under the keys as they are typed."""
    manifest, cells, names = summary.manifest, summary.cells, scores(summary, most_metrics)
    chosen = list(dict.fromkeys(name for cell in cells for name in cell.chosen))
    published = [name for name in names if any(name in cell.info.published for cell in cells)][:1]
    formats = {name: formatter(summary, name) for name in names}
    against_baseline = [c for c in summary.comparisons if c.b.info.baseline]
    deltas = {c.a.index: delta(c.difference, formats[summary.metric]) for c in against_baseline}
    rows = [
        [show(cell.info.axes[axis]) if axis in cell.info.axes else ABSENT for axis in manifest.axes]
        + [setting(cell.chosen[name]) if name in cell.chosen else ABSENT for name in chosen]
        + [estimate(summary, cell, name, formats[name]) for name in names[:1]]
        + [deltas.get(cell.index, ABSENT)] * bool(deltas)
        + [estimate(summary, cell, name, formats[name]) for name in names[1:]]
        + [formats[name](cell.info.published[name]) if name in cell.info.published else ABSENT for name in published]
        + [seeds(summary, cell)]
        for cell in cells
    ]
    titles = [summary.titled(name, readable=False) for name in names]
    header = [*manifest.axes, *chosen, *titles[:1], *["Δ"] * bool(deltas), *titles[1:]]
    header += [*(f"published {name}" for name in published), "seeds"]
    marks, lead = [cell.mark for cell in cells], len(manifest.axes) + len(chosen)
    return Table(header, rows, marks, lead, caption(summary, names, TIED, bool(deltas)))


def marked(table: Table, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    """The escaped rows; `bold` is a template for the best."""
    rows = [[escape(text) for text in row] for row in table.rows]
    for row, mark in zip(rows, table.marks):
        row[table.lead] = {"best": bold % row[table.lead], "tied": f"{row[table.lead]} {escape(TIED)}"}.get(
            mark, row[table.lead]
        )
    return rows


def markdown_text(text: str) -> str:
    text = re.sub(r"([\\`*_\[\]|~$])", r"\\\1", " ".join(text.split()))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def markdown(table: Table) -> str:
    rule = ["---"] * table.lead + ["---:"] * (len(table.header) - table.lead)
    rows = [list(map(markdown_text, table.header)), rule, *marked(table, markdown_text, "**%s**")]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) + f"\n{markdown_text(table.caption)}\n"
