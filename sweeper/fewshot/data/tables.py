"""Reading a file of any supported format into named columns, without changing a value.

To support another format, write a function that takes a `DataFile` and returns its `Columns`, and add it to `READERS`.
"""

import io
import re
import zipfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sweeper.errors import Refusal
from sweeper.fewshot.data import delimited, files, headers, json_records, layouts
from sweeper.fewshot.data.names import Columns, canonical

_UNSUPPORTED_ENDINGS = (".pkl", ".pickle", ".pt", ".npy", ".xls", ".ods")


@dataclass(frozen=True)
class DataFile:
    """A user's file, with what the user said about it."""

    path: Path
    content: bytes
    """The file's bytes, unpacked if it was gzipped."""
    encoding: str | None
    named_columns: set[str]
    """The canonical names of the columns that the user asked for, which help to find the header."""

    @cached_property
    def text(self) -> str:
        """The content as text. An empty file is refused."""
        text = files.decode(self.content, self.path, self.encoding)
        if not text.strip():
            raise Refusal(f"{self.path} is empty.")
        return text


def read_csv(file: DataFile) -> Columns:
    """Read values that are separated by commas, or by another delimiter that fits better."""
    rows = delimited.parse(file.text, file.path, ",", file.named_columns)
    return headers.to_columns(rows, file.path, file.named_columns)


def read_tsv(file: DataFile) -> Columns:
    """Read values that are separated by tabs, or by another delimiter that fits better."""
    rows = delimited.parse(file.text, file.path, "\t", file.named_columns)
    return headers.to_columns(rows, file.path, file.named_columns)


def read_json(file: DataFile) -> Columns:
    """Read JSON or JSON Lines."""
    return json_records.parse(file.text, file.path)


def read_txt(file: DataFile) -> Columns:
    """Read lines that carry their labels, as fastText's and TREC's do, or else tab-separated values."""
    return layouts.labelled_lines(file.text) or read_tsv(file)


def read_any_text(file: DataFile) -> Columns:
    """Read a text file whose ending does not tell its format."""
    if columns := layouts.labelled_lines(file.text):
        return columns
    if re.match(r"\s*[\[{]", file.text):
        return read_json(file)
    return read_tsv(file)


def read_parquet(file: DataFile) -> Columns:
    """Read a Parquet file."""
    from pyarrow import ArrowException, parquet

    try:
        table = parquet.ParquetFile(io.BytesIO(file.content))
        size = sum(table.metadata.row_group(group).total_byte_size for group in range(table.num_row_groups))
        files.refuse_if_too_large(size, f"{file.path} unpacks to more than")
        return {canonical(name): values for name, values in table.read().to_pydict().items()}
    except (ArrowException, OSError, ValueError, KeyError) as error:
        raise Refusal(f"{file.path} is not a readable Parquet file: {error}") from None


def read_xlsx(file: DataFile) -> Columns:
    """Read the one sheet of a workbook that has a header, or else its only sheet with values."""
    sheets = _filled_sheets(file)
    candidates = [name for name, rows in sheets.items() if headers.find_named(rows, file.named_columns) is not None]
    if not candidates:
        candidates = list(sheets)
    if len(candidates) != 1:
        raise Refusal(
            f"{file.path} should have one sheet with data, but has {len(candidates)}: {', '.join(candidates)}."
        )
    return headers.to_columns(sheets[candidates[0]], file.path, file.named_columns)


def _filled_sheets(file: DataFile) -> dict[str, headers.Rows]:
    """Return the rows of each sheet that is not empty, with every cell as text."""
    import pandas as pd

    try:
        size = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(file.content)).infolist())
        files.refuse_if_too_large(size, f"{file.path} unpacks to more than")
        sheets = pd.read_excel(io.BytesIO(file.content), sheet_name=None, header=None, dtype=object, na_filter=False)
    except (OSError, ValueError, KeyError, zipfile.BadZipFile, pd.errors.OptionError) as error:
        raise Refusal(f"{file.path} is not a readable xlsx file: {error}") from None
    filled = {}
    for name, sheet in sheets.items():
        if sheet.size:
            filled[name] = [[str(cell) for cell in row] for row in sheet.to_numpy()]
    return filled


Reader = Callable[[DataFile], Columns]

READERS: dict[str, Reader] = {
    ".csv": read_csv,
    ".tsv": read_tsv,
    ".tab": read_tsv,
    ".txt": read_txt,
    ".label": read_any_text,
    ".json": read_json,
    ".jsonl": read_json,
    ".ndjson": read_json,
    ".parquet": read_parquet,
    ".xlsx": read_xlsx,
}
"""The reader for each file ending. In a folder of splits, only files with these endings count."""


def read_table(path: Path, column_names: Iterable[str | None] = (), encoding: str | None = None) -> Columns:
    """Return the columns of a file. `column_names` are those that the user gave, if any."""
    ending = files.ending_of(path)
    if ending in _UNSUPPORTED_ENDINGS and ending not in READERS:
        raise Refusal(f"{path}: {ending} files are not read. Save it as CSV, JSON Lines, Parquet or xlsx.")
    file = DataFile(path, files.read_bytes(path), encoding, {canonical(name) for name in column_names if name})
    return _reader_for(file)(file)


def is_delimited(path: Path) -> bool:
    """Return whether a file's ending stands for rows of text, in which a stray quote can join rows."""
    return READERS.get(files.ending_of(path), read_any_text) in (read_csv, read_tsv, read_txt, read_any_text)


def has_header_row(path: Path) -> bool:
    """Return whether a file's format names its columns in a row like any other, which could be data instead."""
    return is_delimited(path) or READERS[files.ending_of(path)] is read_xlsx


def _reader_for(file: DataFile) -> Reader:
    """Return the reader for the file's ending. Parquet files and workbooks are recognised under any name."""
    if file.content.startswith(b"PAR1"):
        return read_parquet
    if file.content.startswith(b"PK\x03\x04") and b"xl/workbook" in file.content:
        return read_xlsx
    return READERS.get(files.ending_of(file.path), read_any_text)
