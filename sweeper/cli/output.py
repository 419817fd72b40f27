"""What commands print for people."""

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
"""A command's exit status, and what `--json` prints."""


def console() -> Console:
    width = None if sys.stdout.isatty() else 10_000
    return Console(markup=False, highlight=False, emoji=False, width=width)


def say(text: str = "", prose: bool = False) -> None:
    """Prose is wrapped between words; paths and commands stay whole, to be copied."""
    console().print(printable(text), soft_wrap=not prose)


def near(path: Path) -> str:
    """As it would be typed from here."""
    return shlex.quote(str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path))


def table(
    header: Sequence[str], rows: Iterable[Sequence[str]], numbers_from: int | None = None, bold: Sequence[int] = ()
) -> None:
    shown = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for column, title in enumerate(header):
        number = numbers_from is not None and column >= numbers_from
        shown.add_column(Text(printable(title)), justify="right" if number else "left", overflow="fold")
    for index, row in enumerate(rows):
        shown.add_row(*(Text(printable(text)) for text in row), style="bold" if index in bold else None)
    console().print(shown)
