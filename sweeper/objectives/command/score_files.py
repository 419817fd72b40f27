"""The scores in files that a program wrote: CSV, JSON and TensorBoard's events, and each test item's score."""

import csv
import io
import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sweeper.objectives.command import lines
from sweeper.objectives.command.lines import BLANK, BLANK_WORDS, STEPS, Record
from sweeper.objectives.command.printed import PrintedScores, cell_value, qualified, records_in, with_split

TABLES = (".csv", ".tsv")
MAX_LINES_ABOVE_HEADER = 20
JSON = (".json", ".jsonl", ".ndjson")
_VERSION = re.compile(r"version_\d+|checkpoint-\d+|.*\d\d[-_:]\d\d[-_:]\d\d.*|\d{8}.*")
_SAY_WHICH = ("fold", "class", "label", "model", "dataset", "task", "subset", "language")
_TRUTH_VALUES = {"true": 1.0, "false": 0.0}


def is_events(path: Path) -> bool:
    """Return whether a file holds TensorBoard's events."""
    return "tfevents" in path.name


def can_hold_scores(path: Path) -> bool:
    """Return whether a file is a table or JSON."""
    return path.suffix.lower() in (*TABLES, *JSON)


def read_all(files: Mapping[Path, bytes]) -> list[Record]:
    """Return the records of files, the oldest first. Each comes with what it held before the trial appended to it.

    A name that several files have gets each one's place before it, as `validation/loss` does. Places that differ only
    in a version or a time are one log, which went on after a break.
    """
    paths = list(files)
    copies = [path for path in paths if path.parent.name.startswith("checkpoint-")]
    paths = [path for path in paths if path not in copies[:-1]]  # Each holds the whole history up to then.
    top = Path(os.path.commonpath([path.parent for path in paths])) if paths else Path()
    has_one_name = len({path.name for path in paths}) == 1
    by_place: dict[str, list[Record]] = {}
    for path in paths:
        parts = [part for part in path.parent.relative_to(top).parts if not _VERSION.fullmatch(part)]
        if not (is_events(path) or has_one_name):
            parts.append(path.stem)
        records = _read_events(path) if is_events(path) else _read_scores(path, files[path])
        for record in records:
            record.source = "/".join([*path.parent.relative_to(top).parts, path.name])
        by_place.setdefault("/".join(parts), []).extend(records)
    return _named_apart(by_place)


def _named_apart(by_place: Mapping[str, list[Record]]) -> list[Record]:
    """Return the records of several places, with the place before each name whose last values differ between them."""
    values: dict[str, set[str]] = {}
    for records in by_place.values():
        for name, value in {name: value for record in records for name, value in record.scores.items()}.items():
            values.setdefault(name, set()).add(repr(value))
    for place, records in by_place.items():
        renamed = {name for name in values if place and name not in STEPS}
        unsplit = {name for name in renamed if lines.names_a_split(place) and not lines.names_a_split(name)}
        renamed = unsplit | {name for name in renamed if len(values[name]) > 1}
        for record in records:
            record.scores = {f"{place}/{n}" if n in renamed else n: value for n, value in record.scores.items()}
    return [record for records in by_place.values() for record in records]


def _read_scores(path: Path, earlier: bytes) -> list[Record]:
    """Return the records of a table, of JSON or of any other text, without those that it held `earlier`."""
    content = path.read_bytes()
    added = content[len(earlier) :] if content.startswith(earlier) and len(content) > len(earlier) else content
    if path.suffix.lower() in TABLES:
        rows = _table_rows(content)
        old_rows = len(_table_rows(earlier)) if len(added) < len(content) else 0
        rows = rows[old_rows:]
        if not rows:
            return []
        columns = [name for name in rows[0] if name.lower() in _SAY_WHICH]
        qualifiers = [name for name in columns if len({row.get(name) for row in rows}) > 1]
        return [_row_as_record(row, qualifiers) for row in rows]
    text = _decoded(added)
    if path.suffix.lower() in JSON or text.lstrip().startswith(("{", "[{")):
        return [record for row in _json_rows(text, path) for record in records_in(row)]
    printed = PrintedScores()
    return [record for line in text.splitlines() for record in printed.read(line)] + printed.finish()


def _read_events(path: Path) -> list[Record]:
    """Return the scalars in a file of TensorBoard's."""
    import numpy as np
    from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
    from tensorboard.util.tensor_util import make_ndarray

    records = []
    for event in EventFileLoader(str(path)).Load():
        for value in event.summary.value:
            array = make_ndarray(value.tensor)
            is_own = value.tag not in (*STEPS, "hp_metric") and not value.tag.endswith("_vs_iterations")
            if is_own and array.size == 1 and np.issubdtype(array.dtype, np.number):
                number = float(str(array.flat[0]))  # 0.81 in 32 bits is read as 0.81, not as 0.8100000024.
                records.append(Record({"step": event.step, value.tag: number}))
    return records


def read_items(path: Path) -> tuple[dict[str, dict[str, float]], dict[str, str] | None]:
    """Return each score's value by item, and the items' groups if the file has any."""
    content = path.read_bytes()
    rows: Sequence[Mapping[str, Any]]
    rows = _json_rows(_decoded(content), path) if path.suffix.lower() in JSON else _table_rows(content)
    columns = list(dict.fromkeys(name for row in rows for name in row))
    if "id" not in columns:
        raise ValueError(f"command.items: {path.name} needs a column id. It has: {', '.join(columns) or 'no rows'}.")
    by_id: dict[str, Mapping[str, Any]] = {}
    for number, row in enumerate(rows, 1):
        if row.get("id") in (None, ""):
            raise ValueError(f"command.items: row {number} of {path.name} has no id.")
        if by_id.setdefault(str(row["id"]), row) is not row:
            raise ValueError(f"command.items: {path.name} has the id {row['id']} twice. Write each item once.")
    scores = {}
    for name in columns:
        values = {item: _item_score(row.get(name)) for item, row in by_id.items()}
        if name and name not in ("id", "group") and any(value is not None for value in values.values()):
            scores[name] = {item: math.nan if value is None else value for item, value in values.items()}
    if "group" not in columns:
        return scores, None
    if ungrouped := [item for item, row in by_id.items() if row.get("group") in (None, "")]:
        raise ValueError(f"command.items: the item {ungrouped[0]} of {path.name} has no group.")
    return scores, {item: str(row["group"]) for item, row in by_id.items()}


def _item_score(value: Any) -> float | None:
    """Return an item's score, where true counts as 1, or None if it is no number."""
    text = str(value).strip().lower()
    return _TRUTH_VALUES[text] if text in _TRUTH_VALUES else cell_value(text)


def _decoded(content: bytes) -> str:
    """Return a file's text, from UTF-8 or, if it says so, UTF-16."""
    return content.decode(json.detect_encoding(content), errors="replace")


def _table_rows(content: bytes) -> list[dict[str, str]]:
    """Return the rows of a CSV file whose columns are separated by commas, semicolons or tabs."""
    lines_of_file = io.StringIO(_decoded(content), newline="").readlines()
    above, delimiter = _header_among(lines_of_file[:MAX_LINES_ABOVE_HEADER])
    table = csv.reader(lines_of_file[above:], delimiter=delimiter, skipinitialspace=delimiter != "\t")
    header = [name.strip() for name in next(table, [])]
    header = [name.lower() if name.lower() in ("id", "group", *STEPS) else name for name in header]
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise ValueError(f"The table has two columns named {repeated[0]}. Give each a name of its own.")
    rows = []
    for cells in table:
        if any(cell.strip() for cell in cells[len(header) :]):
            raise ValueError(
                f"Line {above + table.line_num} of the table has more cells than its header: "
                f"{delimiter.join(cells)[:200]}. Write numbers with a decimal point."
            )
        if any(cell.strip() for cell in cells):
            rows.append({name: cell.strip() for name, cell in zip(header, cells)})
    return rows


def _header_among(first_lines: Sequence[str]) -> tuple[int, str]:
    """Return the number and the delimiter of a table's header, the first line with the most columns of words."""
    best = (0, 0, ",")
    for number, line in enumerate(first_lines):
        for delimiter in ",;\t":
            cells = [cell.strip(' "\r\n') for cell in line.split(delimiter)]
            if len(cells) > 1 and any(cell_value(cell) is not None for cell in cells) and best[0] > 1:
                return best[1:]  # The rows have begun.
            if (columns := sum(map(bool, cells))) > best[0] and all(cell_value(cell) is None for cell in cells):
                best = (columns, number, delimiter)
    return best[1:]


def _row_as_record(row: Mapping[str, str], qualifiers: Sequence[str]) -> Record:
    """Return a row's numbers. Its split, and its cells in the `qualifiers` columns, go before their names."""
    values = {
        name: cell_value(cell)
        for name, cell in row.items()
        if name and name not in qualifiers and cell.lower() not in BLANK_WORDS
    }
    scores = {name: value for name, value in values.items() if value is not None}
    unreadable = {name: f"{row[name][:40]}, which is no single number" for name in values if name not in scores}
    named = next((row[key] for key in ("metric", "name", "key", "tag") if key in unreadable), None)
    if named and "value" in scores:
        scores[named] = scores.pop("value")
    for cell in row.values():
        if cell.isalpha() and lines.names_a_split(cell):
            scores = {with_split(cell, name): value for name, value in scores.items()}
    for column in qualifiers:
        words = [column, row[column]] if row.get(column, "").isdigit() else lines.label_words(row.get(column, ""))
        scores = {qualified(words, name): value for name, value in scores.items()}
    blank = [name for name, cell in row.items() if name and cell.lower() in BLANK_WORDS]
    return Record(scores, unreadable | dict.fromkeys(blank, BLANK))


def _json_rows(text: str, path: Path) -> list[dict[str, Any]]:
    """Return the objects of a JSON file: one, a list, one a line, or the history of a Hugging Face `Trainer`."""
    try:
        rows = json.loads(text)
    except ValueError:
        try:
            rows = [json.loads(line) for line in text.split("\n") if line.strip()]
        except ValueError as error:
            raise ValueError(f"{path.name} is neither JSON nor JSON Lines: {error}.") from None
    if isinstance(rows, dict):
        rows = rows.get("log_history") or [rows]
    return [row for row in rows if isinstance(row, dict)] if isinstance(rows, list) else []
