"""Print sentences, paths and tables for people."""

import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sweeper.errors import printable

MOST_ROWS = 60
Outcome = tuple[int, Any]
"""A command returns its exit status, and what `--json` prints."""


def console() -> Console:
    """Return a console that prints text as it is, and that wraps lines only on a terminal."""
    width = None if sys.stdout.isatty() else 10_000
    return Console(markup=False, highlight=False, emoji=False, width=width)


def say(text: str = "", prose: bool = False) -> None:
    """Print a line. Prose is wrapped between words; other lines stay whole, so that commands can be copied."""
    console().print(printable(text), soft_wrap=not prose)


def near(path: Path) -> str:
    """Return a path as one would type it in a shell here: quoted, and relative if it is below the working folder."""
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    return shlex.quote(str(path))


def abridged(names: Sequence[str], most: int = 10) -> str:
    """Return the first `most` names, separated by commas, with an ellipsis if there are more."""
    if len(names) <= most:
        return ", ".join(names)
    return ", ".join([*names[:most], "…"])


def table(
    header: Sequence[str], rows: Iterable[Sequence[str]], numbers_from: int | None = None, bold: Sequence[int] = ()
) -> None:
    """Print a table. Columns from `numbers_from` on are aligned right, and the rows numbered in `bold` are bold."""
    shown = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for column, title in enumerate(header):
        holds_numbers = numbers_from is not None and column >= numbers_from
        shown.add_column(Text(printable(title)), justify="right" if holds_numbers else "left", overflow="fold")
    for index, row in enumerate(rows):
        texts = [Text(printable(text)) for text in row]
        shown.add_row(*texts, style="bold" if index in bold else None)
    console().print(shown)
