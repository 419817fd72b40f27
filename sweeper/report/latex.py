"""A table's layout as LaTeX that needs only booktabs, and fits a two-column article."""

import re
import unicodedata

from sweeper.report.layout import Entry, Layout
from sweeper.report.tables import ABSENT

LINES_A_PAGE = 34
COLUMN, PAGE = 218.0, 452.0  # points; the narrowest of the usual conference styles
GAP, WIDEST_NAME, WIDEST_HEADING = 8.0, 110.0, 70.0

_SPECIAL = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[]*`"},
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "×": r"$\times$", "Δ": r"$\Delta$", ABSENT: "--",
}  # fmt: skip
_MARKS = {"best": r"\textbf{%s}", "tied": r"\underline{%s}", "": "%s"}


def _character(char: str) -> str:
    if char in _SPECIAL:
        return _SPECIAL[char]
    if char.isascii():
        return char if char.isprintable() else "?"
    if char in "ßæÆøØ" or (ord(char) < 256 and unicodedata.normalize("NFD", char)[0].isascii()):
        return char
    # pdfLaTeX has no glyph for it and would stop; XeLaTeX and LuaLaTeX get the character itself.
    return rf"\ifdefined\Umathchar {char}\else{{[U+{ord(char):04X}]}}\fi{{}}"


def escaped(text: str, breakable: bool = False) -> str:
    """If `breakable`, a long word may be broken after its punctuation, and at least every 12 characters."""
    words = []
    for word in unicodedata.normalize("NFC", text).split():
        pieces = re.findall(r"[^=._/,]{1,11}[=._/,]?|.", word) if breakable and len(word) > 12 else [word]
        words.append(r"\hspace{0pt}".join("".join(map(_character, piece)) for piece in pieces))
    return " ".join(words)


def _width(text: str) -> float:
    """In points at `\\small`, on the generous side."""

    def ems(char: str) -> float:
        if ord(char) > 255 and char not in _SPECIAL:
            return 5.2
        return (
            0.35 if char in " .,:;()il" else 0.56 if char.isdigit() or (char.islower() and char not in "mw") else 0.88
        )

    return 9 * sum(map(ems, text))


def _boxed(text: str, width: float, align: str = "raggedright") -> str:
    if _width(text) <= width:
        return escaped(text)
    return rf"\parbox[t]{{{width:.0f}pt}}{{\{align} {escaped(text, breakable=True)}\strut}}"


def _tabular(layout: Layout, rows: list[tuple[list[str], list[Entry]]], shown: range, widths: list[float]) -> list[str]:
    """`shown` are the places, among a row's entries, of the columns in this part."""
    side, each = len(layout.side), max(1, len(layout.headings))
    heads = [_boxed(name, width) for name, width in zip(layout.side, widths)]
    titles = [layout.headings[n % each] if each > 1 or not layout.across else layout.groups[n] for n in shown]
    lines = [rf"\begin{{tabular}}{{@{{}}{'l' * side}{'r' * len(shown) or 'l'}@{{}}}}", r"\toprule"]
    if layout.across:
        spans = [(f"{layout.headings[0] if layout.headings else ''} by {layout.across}", list(shown))]
        if each > 1:
            groups = dict.fromkeys(n // each for n in shown)
            spans = [(f"{layout.across}: {layout.groups[g]}", [n for n in shown if n // each == g]) for g in groups]
        cells, rules = [], []
        for title, places in spans:
            room, first = sum(widths[side + n] + GAP for n in places) - GAP, side + places[0] - shown[0] + 1
            cells.append(rf"\multicolumn{{{len(places)}}}{{c}}{{{_boxed(title, room, 'centering')}}}")
            rules.append(rf"\cmidrule(l){{{first}-{first + len(places) - 1}}}")
        lines += [" & ".join([*[""] * side, *cells]) + r" \\", "".join(rules)]
    heads += [_boxed(title, widths[side + n], "raggedleft") for title, n in zip(titles, shown)]
    lines += [" & ".join(heads) + r" \\", r"\midrule"]
    for names, entries in rows:
        cells = [_boxed(name, width) for name, width in zip(names, widths)]
        lines.append(" & ".join(cells + [_MARKS[entries[n].mark] % escaped(entries[n].text) for n in shown]) + r" \\")
    return [*lines, r"\bottomrule", r"\end{tabular}"]


def table(layout: Layout, name: str) -> str:
    """Too wide for a column it spans both; too wide or too long for that, it goes on in further tables."""
    side, each, count = len(layout.side), max(1, len(layout.headings)), len(layout.rows[0][1])
    most = min(WIDEST_NAME, 0.6 * PAGE / max(1, side) - GAP)
    widths = [
        min(most, max(map(_width, (title, *(row[n] for row, _ in layout.rows))))) for n, title in enumerate(layout.side)
    ]
    for n in range(count):
        title = layout.headings[n % each] if each > 1 or not layout.across else layout.groups[n]
        widths.append(max(min(WIDEST_HEADING, _width(title)), *(1.08 * _width(row[n].text) for _, row in layout.rows)))
    fixed, parts = sum(width + GAP for width in widths[:side]), [range(0)]
    for n in range(count):
        if parts[-1] and fixed + sum(widths[side + k] + GAP for k in (*parts[-1], n)) > PAGE:
            parts.append(range(n, n))
        parts[-1] = range(parts[-1].start, n + 1)
    kind = "table" if sum(widths) + GAP * (len(widths) - 1) <= COLUMN else "table*"
    lines = [-(_width(name) // -width) for names, _ in layout.rows for name, width in zip(names, widths) if width]
    rows_a_page = max(1, int(LINES_A_PAGE / max([1, *lines])))
    floats: list[str] = []
    for shown in parts:
        for start in range(0, len(layout.rows), rows_a_page):
            tabular = _tabular(layout, layout.rows[start : start + rows_a_page], shown, widths)
            caption = rf"\caption{{\sloppy {escaped(layout.caption, breakable=True)}}}"
            label = rf"\label{{tab:{re.sub(r'[^A-Za-z0-9]+', '-', name).strip('-') or 'sweep'}}}"
            opening = [rf"\begin{{{kind}}}", r"\centering\small\setlength{\tabcolsep}{4pt}"]
            closing = [r"\caption{Continued.}"] if floats else [caption, label]
            floats.append("\n".join([*opening, *tabular, *closing, rf"\end{{{kind}}}"]))
    return "% Needs \\usepackage{booktabs}.\n" + "\n\\clearpage\n".join(floats) + "\n"
