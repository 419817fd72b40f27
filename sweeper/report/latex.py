"""Render the paper's table as LaTeX that needs only booktabs and fits a two-column article.

Widths are in points. A column is a "side" column if it names the rows, and an "entry" column if it holds scores.
"""

import math
import re
import unicodedata
from typing import NamedTuple

from sweeper.report.layout import Layout, Row
from sweeper.report.tables import ABSENT

LINES_PER_PAGE = 34
# These two are the narrowest among the usual conference styles.
TEXT_COLUMN_WIDTH = 218.0
PAGE_WIDTH = 452.0
COLUMN_GAP = 8.0
MAX_NAME_WIDTH = 110.0
MAX_HEADING_WIDTH = 70.0
FONT_SIZE = 9
BOLD_WIDENING = 1.08

_ESCAPES = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[]*`"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "Δ": r"$\Delta$",
    "‡": r"$\ddagger$",
    ABSENT: "--",
}
_MARK_TEMPLATES = {"best": r"\textbf{%s}", "tied": r"\underline{%s}", "": "%s"}


class _Widths(NamedTuple):
    """The width of each side column and of each entry column."""

    side: list[float]
    entries: list[float]


def table(layout: Layout, name: str) -> str:
    """Return the table as LaTeX floats, labelled `tab:<name>`.

    A table that is too wide for one column of text spans both. One that is too wide or too long for a page is
    continued in further floats.
    """
    widths = _measure(layout)
    all_widths = widths.side + widths.entries
    total_width = sum(all_widths) + COLUMN_GAP * (len(all_widths) - 1)
    environment = "table" if total_width <= TEXT_COLUMN_WIDTH else "table*"
    rows_per_page = _rows_per_page(layout, widths)

    floats: list[str] = []
    for columns in _split_columns(widths):
        for start in range(0, len(layout.rows), rows_per_page):
            lines = [rf"\begin{{{environment}}}", r"\centering\small\setlength{\tabcolsep}{4pt}"]
            lines += _tabular(layout, layout.rows[start : start + rows_per_page], columns, widths)
            if floats:
                lines.append(r"\caption{Continued.}")
            else:
                label = re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-") or "sweep"
                lines.append(rf"\caption{{\sloppy {escaped(layout.caption, breakable=True)}}}")
                lines.append(rf"\label{{tab:{label}}}")
            lines.append(rf"\end{{{environment}}}")
            floats.append("\n".join(lines))
    return "% Needs \\usepackage{booktabs}.\n" + "\n\\clearpage\n".join(floats) + "\n"


def _measure(layout: Layout) -> _Widths:
    """Estimate how wide each column must be. Long names and headings are wrapped, and scores are not."""
    max_side_width = min(MAX_NAME_WIDTH, 0.6 * PAGE_WIDTH / max(1, len(layout.side)) - COLUMN_GAP)
    side = []
    for column, heading in enumerate(layout.side):
        texts = [heading] + [row.names[column] for row in layout.rows]
        side.append(min(max_side_width, max(map(_text_width, texts))))
    entries = []
    for column in range(len(layout.rows[0].entries)):
        heading_width = min(MAX_HEADING_WIDTH, _text_width(_heading(layout, column)))
        widest_entry = max(_text_width(row.entries[column].text) for row in layout.rows)
        entries.append(max(heading_width, BOLD_WIDENING * widest_entry))
    return _Widths(side, entries)


def _split_columns(widths: _Widths) -> list[list[int]]:
    """Split the entry columns into runs that each fit a page, beside the side columns."""
    side_width = sum(width + COLUMN_GAP for width in widths.side)
    runs: list[list[int]] = [[]]
    for column in range(len(widths.entries)):
        width_with_it = side_width + sum(widths.entries[other] + COLUMN_GAP for other in [*runs[-1], column])
        if runs[-1] and width_with_it > PAGE_WIDTH:
            runs.append([])
        runs[-1].append(column)
    return runs


def _rows_per_page(layout: Layout, widths: _Widths) -> int:
    """Return how many rows fit a page if each is as tall as the one whose name wraps the most."""
    most_lines = 1
    for row in layout.rows:
        for name, width in zip(row.names, widths.side):
            if width:
                most_lines = max(most_lines, math.ceil(_text_width(name) / width))
    return max(1, LINES_PER_PAGE // most_lines)


def _heading(layout: Layout, column: int) -> str:
    """Return an entry column's heading: its group's value if the group has no other column, or else its score."""
    if layout.across and len(layout.headings) <= 1:
        return layout.groups[column]
    return layout.headings[column % len(layout.headings)]


def _tabular(layout: Layout, rows: list[Row], columns: list[int], widths: _Widths) -> list[str]:
    """Return the lines of one `tabular`, with these rows and entry columns."""
    alignments = "l" * len(layout.side) + ("r" * len(columns) or "l")
    lines = [rf"\begin{{tabular}}{{@{{}}{alignments}@{{}}}}", r"\toprule"]
    if layout.across:
        lines += _group_header(layout, columns, widths)
    headings = [_wrapped(heading, width) for heading, width in zip(layout.side, widths.side)]
    headings += [_wrapped(_heading(layout, column), widths.entries[column], "raggedleft") for column in columns]
    lines += [_line(headings), r"\midrule"]
    for row in rows:
        texts = [_wrapped(name, width) for name, width in zip(row.names, widths.side)]
        for column in columns:
            entry = row.entries[column]
            texts.append(_MARK_TEMPLATES[entry.mark] % escaped(entry.text))
        lines.append(_line(texts))
    return [*lines, r"\bottomrule", r"\end{tabular}"]


def _group_header(layout: Layout, columns: list[int], widths: _Widths) -> list[str]:
    """Return the line of titles that span the entry columns, and the line of rules under them."""
    texts = [""] * len(layout.side)
    rules = ""
    for title, spanned in _spanning_titles(layout, columns):
        width = sum(widths.entries[column] + COLUMN_GAP for column in spanned) - COLUMN_GAP
        texts.append(rf"\multicolumn{{{len(spanned)}}}{{c}}{{{_wrapped(title, width, 'centering')}}}")
        first = len(layout.side) + spanned[0] - columns[0] + 1  # LaTeX counts columns from 1.
        rules += rf"\cmidrule(l){{{first}-{first + len(spanned) - 1}}}"
    return [_line(texts), rules]


def _spanning_titles(layout: Layout, columns: list[int]) -> list[tuple[str, list[int]]]:
    """Return each title with the columns under it: one title for each group, or one in all if groups are single."""
    if len(layout.headings) <= 1:
        score = "".join(layout.headings)
        return [(f"{score} by {layout.across}", columns)]
    by_group: dict[int, list[int]] = {}
    for column in columns:
        by_group.setdefault(column // len(layout.headings), []).append(column)
    return [(f"{layout.across}: {layout.groups[group]}", spanned) for group, spanned in by_group.items()]


def _line(texts: list[str]) -> str:
    """Join the texts of one row of a `tabular`."""
    return " & ".join(texts) + r" \\"


def _wrapped(text: str, width: float, align: str = "raggedright") -> str:
    """Return `text` escaped, inside a box that wraps it if it is wider than `width`."""
    if _text_width(text) <= width:
        return escaped(text)
    return rf"\parbox[t]{{{width:.0f}pt}}{{\{align} {escaped(text, breakable=True)}\strut}}"


def _text_width(text: str) -> float:
    """Estimate the width of `text`, on the generous side."""
    return FONT_SIZE * sum(map(_character_ems, text))


def _character_ems(char: str) -> float:
    """Estimate the width of one character, as a multiple of the font size."""
    if ord(char) > 255 and char not in _ESCAPES:
        return 5.2  # pdfLaTeX prints it as a code such as "[U+4E2D]".
    if char in " .,:;()il":
        return 0.35
    if char.isdigit() or (char.islower() and char not in "mw"):
        return 0.56
    return 0.88


def escaped(text: str, breakable: bool = False) -> str:
    """Return `text` escaped for LaTeX.

    If `breakable`, a long word may be broken after its punctuation, and at least every 12 characters.
    """
    words = []
    for word in unicodedata.normalize("NFC", text).split():
        pieces = [word]
        if breakable and len(word) > 12:
            pieces = re.findall(r"[^=._/,]{1,11}[=._/,]?|.", word)
        escaped_pieces = ["".join(map(_escaped_character, piece)) for piece in pieces]
        words.append(r"\hspace{0pt}".join(escaped_pieces))
    return " ".join(words)


def _escaped_character(char: str) -> str:
    """Return LaTeX that prints one character, and that no engine stops at."""
    if char in _ESCAPES:
        return _ESCAPES[char]
    if char.isascii():
        return char if char.isprintable() else "?"
    is_accented_latin = ord(char) < 256 and unicodedata.normalize("NFD", char)[0].isascii()
    if is_accented_latin or char in "ßæÆøØ":
        return char
    # pdfLaTeX has no glyph for it and would stop; XeLaTeX and LuaLaTeX get the character itself.
    return rf"\ifdefined\Umathchar {char}\else{{[U+{ord(char):04X}]}}\fi{{}}"
