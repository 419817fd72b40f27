"""The one table of a sweep, as text that the terminal, Markdown, LaTeX and HTML all show."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from sweeper.records import show
from sweeper.report.summary import CellSummary, Summary
from sweeper.stats.comparisons import Difference
from sweeper.stats.intervals import Interval

PREVIEW = "Preview: the quick preset trains little or not at all. Use preset=full or preset=paper for results."
TIED = "†"
ABSENT = "–"
ROWS_A_PAGE = 45


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    marks: list[str]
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


def build(summary: Summary, most_metrics: int = 8) -> Table:
    manifest, cells = summary.manifest, summary.cells
    tabled = [name for name in summary.metric_names if name in summary.compared or manifest.score(name).tabled]
    names = tabled[: max(most_metrics, len(summary.compared))]
    chosen = list(dict.fromkeys(name for cell in cells for name in cell.chosen))
    published = [name for name in names if any(name in cell.info.published for cell in cells)][:1]
    formats = {name: formatter(summary, name) for name in names}

    against_baseline = [c for c in summary.comparisons if c.b.info.baseline]
    deltas = {c.a.index: delta(c.difference, formats[summary.metric]) for c in against_baseline}

    def estimate(name: str, found: Interval | None, finals: int) -> str:
        if found is None:
            return ABSENT
        fewer = f" (n={found.n})" if name != summary.metric and found.n < finals else ""
        shown = name == summary.metric or name not in summary.seedless
        return formats[name](found.mean) + f" {spread(found, formats[name])}".rstrip() * shown + fewer

    def seeds(cell: CellSummary) -> str:
        count = cell.metrics[summary.metric].n if summary.metric in cell.metrics else len(cell.finals)
        failed = f" ({cell.failed} failed)" if cell.failed else ""
        return str(count) if count >= cell.due else f"{count} of {cell.due}{failed}"

    rows = [
        [show(cell.info.axes[axis]) if axis in cell.info.axes else ABSENT for axis in manifest.axes]
        + [setting(cell.chosen[name]) if name in cell.chosen else ABSENT for name in chosen]
        + [estimate(name, cell.metrics.get(name), len(cell.finals)) for name in names[:1]]
        + [deltas.get(cell.index, ABSENT)] * bool(deltas)
        + [estimate(name, cell.metrics.get(name), len(cell.finals)) for name in names[1:]]
        + [formats[name](cell.info.published[name]) if name in cell.info.published else ABSENT for name in published]
        + [seeds(cell)]
        for cell in cells
    ]
    header = [
        *manifest.axes,
        *chosen,
        *map(summary.titled, names[:1]),
        *["Δ"] * bool(deltas),
        *map(summary.titled, names[1:]),
        *(f"published {name}" for name in published),
        "seeds",
    ]
    caption = [*[PREVIEW] * manifest.preview, *_cut(summary), *manifest.caption, *_design(summary)]
    caption.append("Mean ± half the 95% t-interval over seeds, which covers reruns on these data.")
    if any(cell.metrics[name].clipped for cell in cells for name in names if name in cell.metrics):
        caption.append("An interval in brackets is cut at the end of the score's range.")
    if deltas:
        caption.append("Δ: minus the baseline, paired by seed, ± half a 95% interval that holds for all rows at once.")
    caption += [f"{name}: {way.words}." for name, way in manifest.compared.items()]
    if any(cell.mark for cell in cells):
        within = " of each condition" * (len(summary.groups) > 1)
        caption.append(f"Bold: the best mean{within}. {TIED}: not separable from it at 5% over all comparisons.")
    return Table(header, rows, [cell.mark for cell in cells], len(manifest.axes) + len(chosen), " ".join(caption))


def marked(table: Table, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    """The escaped rows; `bold` is a template for the best."""
    rows = [[escape(text) for text in row] for row in table.rows]
    for row, mark in zip(rows, table.marks):
        row[table.lead] = {"best": bold % row[table.lead], "tied": f"{row[table.lead]} {escape(TIED)}"}.get(
            mark, row[table.lead]
        )
    return rows


def _markdown_text(text: str) -> str:
    text = re.sub(r"([\\`*_\[\]|~$])", r"\\\1", " ".join(text.split()))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def markdown(table: Table) -> str:
    rule = ["---"] * table.lead + ["---:"] * (len(table.header) - table.lead)
    rows = [list(map(_markdown_text, table.header)), rule, *marked(table, _markdown_text, "**%s**")]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) + f"\n{_markdown_text(table.caption)}\n"


_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[]*`"},
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "×": r"$\times$",
    "Δ": r"$\Delta$", TIED: r"$\dagger$", ABSENT: "--",
}  # fmt: skip


def _latex_text(text: str) -> str:
    def character(char: str) -> str:
        if char in _LATEX:
            return _LATEX[char]
        if char.isascii():
            return char if char.isprintable() else "?"
        if char in "ßæÆøØ" or (ord(char) < 256 and unicodedata.normalize("NFD", char)[0].isascii()):
            return char
        # pdfLaTeX has no glyph for it and would stop; XeLaTeX and LuaLaTeX get the character itself.
        return rf"\ifdefined\Umathchar {char}\else{{[U+{ord(char):04X}]}}\fi{{}}"

    return "".join(map(character, " ".join(text.split())))


def latex(table: Table) -> str:
    """Needs booktabs. A long table is cut into pages."""
    columns = "l" * table.lead + "r" * (len(table.header) - table.lead)
    rows = [" & ".join(row) + r" \\" for row in marked(table, _latex_text, r"\textbf{%s}")]
    pages = [
        [
            r"\begin{table}",
            r"\centering\small",
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            " & ".join(map(_latex_text, table.header)) + r" \\",
            r"\midrule",
            *rows[start : start + ROWS_A_PAGE],
            r"\bottomrule",
            r"\end{tabular}",
            rf"\caption{{{_latex_text(table.caption) if start == 0 else 'Continued.'}}}",
            r"\end{table}",
        ]
        for start in range(0, len(rows), ROWS_A_PAGE)
    ]
    return "% Needs \\usepackage{booktabs}.\n" + "\n\\clearpage\n".join("\n".join(page) for page in pages) + "\n"
