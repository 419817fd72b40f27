"""Splitting CSV and TSV text into rows, whichever delimiter and quoting it was saved with."""

import csv
import io
import itertools
import re
from collections import Counter
from pathlib import Path
from typing import Any

from sweeper.errors import Refusal
from sweeper.fewshot.data import files, headers
from sweeper.fewshot.data.headers import SAMPLE_ROWS, Rows
from sweeper.fewshot.data.names import TEXT_NAMES, canonical

_DELIMITERS = ("\t", ";", ",", "|")
_NO_DELIMITER = "\x1f"
"""A character that no text holds. It stands in as the delimiter of a file with a single column."""
_EXCEL_DECLARATION = re.compile(r'"?sep=(.)"?\r?\n')


def parse(text: str, path: Path, usual_delimiter: str, named_columns: set[str]) -> Rows:
    """Return all rows of the text, with any title and header among them."""
    csv.field_size_limit(files.MAX_BYTES - 1)
    if declaration := _EXCEL_DECLARATION.match(text):
        delimiter = declaration[1]
        text = text[declaration.end() :]
    else:
        delimiter = _find_delimiter(text, usual_delimiter, named_columns)
    if delimiter == "\t":
        return _parse_tabs(text)
    return _parse_quoted(text, delimiter, path)


def _reader(text: str, delimiter: str, **options: Any) -> Any:
    """Return a `csv.reader` of the text."""
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, **options)


def _find_delimiter(text: str, usual: str, named_columns: set[str]) -> str:
    """Return the delimiter that reveals a header, or else gives the most rows of one width. `usual` wins a tie."""
    first_line = text.lstrip().partition("\n")[0]
    if canonical(first_line) in TEXT_NAMES | named_columns:
        return _NO_DELIMITER

    def fit(delimiter: str) -> tuple[bool, int]:
        rows = list(itertools.islice(_reader(text, delimiter), SAMPLE_ROWS))
        header = headers.find_named(rows, named_columns)
        reveals_header = header is not None and len(rows[header]) > 1
        rows_by_width = Counter(len(row) for row in rows if len(row) > 1)
        return reveals_header, max(rows_by_width.values(), default=0)

    return max([usual, *_DELIMITERS], key=fit)


def _parse_tabs(text: str) -> Rows:
    """Return the rows of tab-separated text, in which a quote is often an ordinary character."""
    try:
        rows: Rows = list(_reader(text, "\t", strict=True))
    except csv.Error:
        return list(_reader(text, "\t", quoting=csv.QUOTE_NONE))
    quotes_span_rows = any("\t" in cell and "\n" in cell for row in rows for cell in row)
    if quotes_span_rows:
        unquoted: Rows = list(_reader(text, "\t", quoting=csv.QUOTE_NONE))
        every_line_is_a_row = len({len(row) for row in unquoted if row}) == 1
        if every_line_is_a_row:
            return unquoted
    return rows


def _parse_quoted(text: str, delimiter: str, path: Path) -> Rows:
    """Return the rows of text whose quotes follow the rules of CSV, except that spaces may follow a closing quote."""
    reader = _reader(text, delimiter, strict=True)
    rows = []
    last_good_line = 0
    try:
        for row in reader:
            rows.append(row)
            last_good_line = reader.line_num
        return rows
    except csv.Error:
        without_spaces = re.sub(rf'"[ \t]+(?={re.escape(delimiter)}|\r|\n|$)', '"', text)
    try:
        return list(_reader(without_spaces, delimiter, strict=True))
    except csv.Error:
        raise Refusal(
            f'{path}, line {last_good_line + 1}: a quote is not closed, or not doubled ("") inside a text.'
        ) from None
