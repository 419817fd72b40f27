"""Files as people save them, read into named columns without changing a value."""

import codecs
import csv
import gzip
import io
import itertools
import json
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sweeper.errors import Refusal

MAX_BYTES = 2 * 1024**3
MAX_TEXT = 100_000
SAMPLE_ROWS = 200
TEXT_NAMES = ("text", "raw", "sentence", "utterance", "content", "body", "message", "review", "headline", "question",
              "query", "comment", "tweet", "document", "tokens")  # fmt: skip
LABEL_NAMES = ("label", "labels", "class", "classes", "category", "categories", "intent", "target", "topic", "tag",
               "tags", "aspect", "aspects")  # fmt: skip
ENDINGS = (".csv", ".tsv", ".tab", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")
SPLITS = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val", "dev": "val",
          "test": "test", "testing": "test"}  # fmt: skip

Columns = dict[str, list[Any]]


def canonical(name: Any) -> str:
    """Headers match whatever their letter case and stray spaces."""
    return " ".join(str(name).replace("\ufeff", "").replace("\u200b", "").split()).casefold()


def split_named(name: str, whole: bool = False) -> str | None:
    """`dev`, `oos_train`, `test-00000.parquet`; with `whole`, only the first of these."""
    named = [
        SPLITS[word] for word in ([name.lower()] if whole else re.findall("[a-z]+", name.lower())) if word in SPLITS
    ]
    return named[-1] if named else None


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            zipped = file.read(2) == b"\x1f\x8b"
        content = io.BytesIO()
        with gzip.open(path) if zipped else path.open("rb") as stream:
            while chunk := stream.read(1 << 24):
                content.write(chunk)
                if content.tell() > MAX_BYTES:
                    raise Refusal(f"{path} holds more than {MAX_BYTES // 1024**3} GiB, the limit. Use a sample of it.")
    except (OSError, EOFError, zlib.error) as error:
        raise Refusal(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    return content.getvalue()


def _as_windows(error: Any) -> tuple[str, int]:
    """Bytes that are not UTF-8 are Windows-1252, whether a whole file is or one pasted line."""
    return error.object[error.start : error.start + 1].decode("cp1252"), error.start + 1


codecs.register_error("windows", _as_windows)


def decode(content: bytes, path: Path) -> str:
    head = content[:4000]
    if content.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encodings = ["utf-32"]
    elif content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif head.count(0) > len(head) / 4:
        encodings = ["utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"]
    else:
        encodings = ["utf-8-sig"]
    for encoding in encodings:
        try:
            text = content.decode(encoding, "windows" if encoding == "utf-8-sig" else "strict").rstrip("\0\x1a")
        except UnicodeDecodeError:
            continue
        if not re.search("[\x01-\x08]", text[:4000]) or "\0" not in text[:4000]:
            return text.lstrip("\ufeff").replace("\0", "")
    raise Refusal(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV in UTF-8.")


def read_text(path: Path) -> str:
    return decode(read_bytes(path), path)


def read_table(path: Path, expected: Sequence[str | None] = ()) -> Columns:
    """`expected` holds column names that the user gave, which help to find the header."""
    hints = {canonical(name) for name in expected if name}
    ending = Path(path.name.lower().removesuffix(".gz")).suffix
    if ending in (".pkl", ".pickle", ".pt", ".npy", ".xls", ".ods"):
        raise Refusal(f"{path}: {ending} files are not read. Save it as CSV, JSON Lines, Parquet or xlsx.")
    content = read_bytes(path)
    if content.startswith((b"PAR1", b"PK\x03\x04")):
        return _binary(content, path, hints)
    text = decode(content, path)
    del content
    if not text.strip():
        raise Refusal(f"{path} is empty.")
    if "json" in ending or (ending not in (".csv", ".tsv", ".txt") and re.match(r"\s*[\[{]", text)):
        return _json(text, path)
    return _delimited(text, path, "," if ending == ".csv" else "\t", hints)


def _binary(content: bytes, path: Path, hints: set[str]) -> Columns:
    import pandas as pd
    from pyarrow import ArrowException, parquet

    try:
        if content.startswith(b"PAR1"):
            file = parquet.ParquetFile(io.BytesIO(content))
            size = sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups))
        else:
            size = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist())
        if size > MAX_BYTES:
            raise Refusal(f"{path} unpacks to more than {MAX_BYTES // 1024**3} GiB, the limit. Use a sample of it.")
        if content.startswith(b"PAR1"):
            return {canonical(name): values for name, values in file.read().to_pydict().items()}
        sheets = pd.read_excel(io.BytesIO(content), sheet_name=None, header=None, dtype=object, na_filter=False)
    except (ArrowException, OSError, ValueError, KeyError, zipfile.BadZipFile, pd.errors.OptionError) as error:
        raise Refusal(f"{path} is not a readable Parquet or xlsx file: {error}") from None
    grids = {name: [[str(v) for v in row] for row in sheet.to_numpy()] for name, sheet in sheets.items() if sheet.size}
    headed = [name for name, rows in grids.items() if _named_header(rows, hints) is not None] or list(grids)
    if len(headed) != 1:
        raise Refusal(f"{path} should have one sheet with data, but has {len(headed)}: {', '.join(headed)}.")
    return _grid(grids[headed[0]], path, hints)


def _json(text: str, path: Path) -> Columns:
    # Numbers stay as written, so that a label 1.10 is not 1.1.
    decoder, values, position = json.JSONDecoder(parse_float=str, parse_constant=lambda _: None, strict=False), [], 0
    try:
        while start := _NEXT_VALUE.search(text, position):
            value, position = decoder.raw_decode(text, start.start())
            values.append(value)
    except json.JSONDecodeError as error:
        raise Refusal(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
    except (RecursionError, ValueError):
        raise Refusal(f"{path} is nested too deeply, or holds too long a number, to be a table.") from None
    rows = values[0] if len(values) == 1 else values
    if isinstance(rows, dict):
        rows = _records(rows)
    elif _pairs(rows):
        rows = [dict(enumerate(row, 1)) for row in rows]
    if not isinstance(rows, list) or not rows or not all(isinstance(row, dict | None) for row in rows):
        raise Refusal(f'{path} should hold records such as {{"text": "…", "label": "…"}}.')
    columns: Columns = {}
    for index, row in enumerate(rows):
        for name, value in (row or {}).items():
            if (key := canonical(name)) not in columns:
                columns[key] = [None] * len(rows)
            columns[key][index] = value
    return columns


_NEXT_VALUE = re.compile(r"[^\s\ufeff]")


def _pairs(rows: Any) -> bool:
    """Of a text and a label, in either order."""
    pairs = isinstance(rows, list) and rows and all(isinstance(row, list) and len(row) == 2 for row in rows)
    return bool(pairs) and not any(isinstance(row[1], list | dict) for row in rows)


def _records(content: dict[str, Any]) -> list[Any]:
    """The rows of a JSON object: pandas' layouts, a wrapped list, or examples by class as FewAsp has them."""
    if all(split_named(key) and isinstance(value, dict) for key, value in content.items()):
        return [{"split": split_named(key), **row} for key, value in content.items() for row in _records(value)]
    if isinstance(content.get("columns"), list) and isinstance(content.get("data"), list):
        return [dict(zip(content["columns"], row)) for row in content["data"] if isinstance(row, list)]
    wrapped = {k: v for k, v in content.items() if isinstance(v, list) and v and isinstance(v[0], dict)}
    if len(wrapped) == 1:
        return list(*wrapped.values())
    if wrapped:  # by split; or by class, as FewRel has them
        fields = [(canonical(name), value) for rows in wrapped.values() for name, value in rows[0].items()]
        labelled = any(name in LABEL_NAMES and not (name == "tags" and isinstance(v, list)) for name, v in fields)
        column = "split" if labelled or all(map(split_named, wrapped)) else "label"
        return [{column: key, **row} for key, rows in wrapped.items() for row in rows if isinstance(row, dict)]
    by_split = {key: rows for key, rows in content.items() if split_named(key) and _pairs(rows)}
    if by_split and len(by_split) == sum(
        isinstance(rows, list) and bool(rows) for rows in content.values()
    ):  # CLINC150
        return [{"split": split_named(key), "1": a, "2": b} for key, rows in by_split.items() for a, b in rows]
    if all(isinstance(row, dict) and {*map(canonical, row)} & {*TEXT_NAMES} for row in content.values()):
        return list(content.values())
    if not all(isinstance(value, list | dict) for value in content.values()):
        return [content]
    if any(canonical(key) in TEXT_NAMES for key in content) and len({len(v) for v in content.values()}) == 1:
        cells = [value.values() if isinstance(value, dict) else value for value in content.values()]
        return [dict(zip(content, row)) for row in zip(*cells)]
    return [
        {"text": row[0], "label": [label, *row[1]]}
        if isinstance(row, list) and len(row) == 2 and isinstance(row[1], list)
        else {"text": row, "label": label}
        for label, rows in content.items()
        for row in rows
    ]


def _delimited(text: str, path: Path, usual: str, hints: set[str]) -> Columns:
    csv.field_size_limit(MAX_BYTES - 1)

    def reader(delimiter: str, **options: Any) -> Any:
        return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, **options)

    def fit(delimiter: str) -> tuple[bool, int]:
        rows = list(itertools.islice(reader(delimiter), SAMPLE_ROWS))
        header = _named_header(rows, hints)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        return header is not None and len(rows[header]) > 1, max(widths.values(), default=0)

    if declared := re.match(r'"?sep=(.)"?\r?\n', text):
        delimiter, text = declared[1], text[declared.end() :]
    else:
        delimiter = max([usual, "\t", ";", ",", "|"], key=fit)
        if canonical(text.lstrip().partition("\n")[0]) in {*TEXT_NAMES, *hints}:
            delimiter = "\x1f"  # a single column, whose texts may hold any separator
    strict = reader(delimiter, strict=True)
    rows: list[list[str]] = []
    line = 0
    try:
        for row in strict:
            rows.append(row)
            line = strict.line_num
    except csv.Error:
        if delimiter == "\t":  # tab-separated files often leave quotes unescaped
            rows = list(reader(delimiter, quoting=csv.QUOTE_NONE))
        else:
            text = re.sub(rf'"[ \t]+(?={re.escape(delimiter)}|\r|\n|$)', '"', text)
            try:
                rows = list(reader(delimiter, strict=True))
            except csv.Error:
                raise Refusal(
                    f'{path}, line {line + 1}: a quote is not closed, or not doubled ("") inside a text.'
                ) from None
    if delimiter == "\t" and any("\t" in cell and "\n" in cell for row in rows for cell in row):
        unquoted = list(reader(delimiter, quoting=csv.QUOTE_NONE))  # if every line is a whole row, no quote spans two
        rows = unquoted if len({len(row) for row in unquoted if row}) == 1 else rows
    return _grid(rows, path, hints)


def _header_strength(row: list[str], hints: set[str]) -> int:
    """2 if a row names a text and a label column, or the columns that the user named; 1 if it names either."""
    cells = set(map(canonical, row))
    return (
        2
        if hints and hints <= cells and not any(map(str.isdigit, hints))
        else bool(cells & {*TEXT_NAMES}) + bool(cells & {*LABEL_NAMES})
    )


def _named_header(rows: list[list[str]], hints: set[str]) -> int | None:
    strengths = [_header_strength(row, hints) for row in rows[:20]]
    return strengths.index(max(strengths)) if any(strengths) else None


def _grid(rows: list[list[str]], path: Path, hints: set[str]) -> Columns:
    """Find the header among titles and blank rows. Without one, columns are numbered from 1."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows[:SAMPLE_ROWS]]
    if not any(filled):
        raise Refusal(f"{path} has no values in its first {SAMPLE_ROWS} rows.")
    usual = Counter(count for count in filled if count).most_common(1)[0][0]
    full = [index for index, count in enumerate(filled) if count >= usual]

    def recurs(index: int) -> bool:
        """A value that comes again in its column is a label, not a column's name."""
        for column, cell in enumerate(rows[index]):
            under = (row[column] for row in rows[index + 1 :] if row[column:] and row != rows[index])
            own = {cell, *(re.split("[|;]", cell) if " " not in cell else ())} - {""}
            if cell.strip() and any(other in own for other in under):
                return True
        return False

    def like_the_rest(index: int) -> bool:
        """A column's name is a word or two. A sentence is none, nor is a number above numbers."""
        below = rows[index + 1 : index + SAMPLE_ROWS]
        for column, cell in enumerate(rows[index]):
            under = [row[column] for row in below if row[column : column + 1] and row[column].strip()]
            if under and re.fullmatch(r"[\d,.]+", cell) and all(re.fullmatch(r"[\d,.]+", other) for other in under):
                return [cell.strip() for cell in rows[index]] != [*map(str, range(len(rows[index])))]  # pandas' own
            if (
                len(re.findall(r"[\u3040-\u9fff]{1,2}|[^\s\u3040-\u9fff]+", cell)) > 3
                and not hints
                and not _header_strength(rows[index], hints)
            ):
                return True
        return False

    first, named = full[0], _named_header(rows, hints)
    numbered = any(hint.isdigit() and hint not in map(canonical, rows[first]) for hint in hints)
    if named is not None and (_header_strength(rows[named], hints) == 2 or (named in full[:2] and not recurs(named))):
        first, header = named, rows[named]
    elif usual == 1 or numbered or recurs(first) or like_the_rest(first):
        header = [""] * len(rows[first])
        first = next(index for index, count in enumerate(filled) if count >= min(usual, 2)) - 1
    else:
        header = rows[first]
    names = [canonical(cell) or str(column + 1) for column, cell in enumerate(header)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise Refusal(f'{path} has two columns named "{repeated[0]}". Rename one.')
    body = []
    for number, row in enumerate(rows[first + 1 :], first + 2):
        if len(row) > len(names) and any(cell.strip() for cell in row[len(names) :]):
            raise Refusal(
                f"{path}, row {number}: {len(row)} values under {len(names)} columns. Put quotes around texts that "
                "hold the separator."
            )
        if row != header or not any(header):
            body.append(row)
    return {name: [row[column] if column < len(row) else "" for row in body] for column, name in enumerate(names)}
