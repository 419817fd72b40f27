"""The user's own labelled text: which columns are meant, and which rows are usable."""

import ast
import re
import unicodedata
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from sweeper import storage
from sweeper.errors import Refusal, nearest
from sweeper.fewshot.config import DataConfig
from sweeper.fewshot.data import tables
from sweeper.fewshot.data.corpus import Labelled
from sweeper.fewshot.data.tables import Columns

_SPLIT_NAMES = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val", "dev": "val",
                "test": "test", "testing": "test"}  # fmt: skip
_SAMPLE = 5000


class Row(NamedTuple):
    text: str
    labels: list[str]
    split: str | None


def check_size(path: Path) -> None:
    files = storage.members(path) if path.is_dir() else [path]
    if not all(file.is_file() for file in files):
        raise Refusal(f"{path} is not a regular file. Save the data to one.")
    if sum(file.stat().st_size for file in files) > tables.MAX_BYTES:
        raise Refusal(f"{path} is larger than {tables.MAX_BYTES // 1024**3} GiB, the limit. Use a sample of it.")


def clean(value: Any) -> str:
    """One line of text; a list of tokens is joined."""
    if isinstance(value, list):
        value = " ".join(map(str, value))
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = " ".join(str(value).replace("\ufeff", "").replace("\u200b", "").replace("\0", "").split())
    return text if text.isascii() else unicodedata.normalize("NFC", text.encode(errors="replace").decode())


def choose(columns: Columns, role: str, given: str | None, path: Path, besides: str | None = None) -> str:
    """The text or the label column: as given, by its usual name, or by what it holds."""
    listing = f"Its columns are: {', '.join(columns)}."
    if given is not None:
        if (name := tables.canonical(given)) in columns:
            return name
        raise Refusal(f"data.{role}={given}: {path} has no such column. {nearest(name, columns)} {listing}")
    usual = tables.TEXT_NAMES if role == "text" else tables.LABEL_NAMES
    others = [name for name in columns if name not in (besides, "split")]
    found = [role] if role in others else [name for name in others if name in usual]
    if not found:
        for name in others:
            values = [text for value in columns[name] if (text := clean(value))]
            sample = values[:: 1 + len(values) // _SAMPLE]
            repeats = len(set(values)) <= len(values) / 2
            wordy = sum(" " in text or not text.isascii() for text in sample) > len(sample) / 2
            if values and (wordy and not repeats if role == "text" else repeats and len(set(values)) > 1):
                found.append(name)
        found = found or (others if len(others) == 1 else [])
    if len(found) != 1:
        doubt = f"could be {' or '.join(found)}" if found else "was not found"
        raise Refusal(f"{path}: the {role} column {doubt}. {listing} Name it with data.{role}=COLUMN.")
    return found[0]


def texts_of(columns: Columns, name: str, path: Path) -> list[str]:
    texts = [clean(value) for value in columns[name]]
    for row, text in enumerate(texts, 1):
        if len(text) > tables.MAX_TEXT:
            raise Refusal(f"{path}: text {row} has {len(text):,} characters; the limit is {tables.MAX_TEXT:,}.")
    return texts


def read_columns(path: Path, text: str | None) -> Columns:
    """Of a file of texts. A .txt file has a text a line."""
    if path.suffix.lower() == ".txt" and text is None:
        return {"text": list(tables.read_text(path).splitlines())}
    return tables.read_table(path, [text])


def read_texts(path: Path, column: str | None) -> list[str]:
    """The text column alone, row for row."""
    columns = read_columns(path, column)
    return texts_of(columns, choose(columns, "text", column, path), path)


def labels_of(values: list[Any], separator: str | None, notes: list[str]) -> list[list[str]]:
    alone = {clean(value) for value in values if not isinstance(value, list)}
    if separator is None:
        for mark in "|;,":
            joined = [value.split(mark) for value in alone if mark in value]
            if joined and all(clean(part) in alone for parts in joined for part in parts):
                separator = mark
                notes.append(f'Labels joined by "{mark}" are read as several; data.separator="" keeps them whole.')
                break
    known: dict[str, list[str]] = {}

    def labels(value: Any) -> list[str]:
        if isinstance(value, list):
            return [label for part in value if (label := clean(part))]
        if (text := clean(value)) not in known:
            parts: Any = text.split(separator) if separator else [text]
            if re.fullmatch(
                r"""\[\s*(('[^'\\]*'|"[^"\\]*")\s*(,\s*|(?=\])))*\]""", text
            ):  # a list, as pandas writes it
                parts = ast.literal_eval(text)
            known[text] = labels(parts)
        return known[text]

    return [labels(value) for value in values]


def _files(path: Path) -> dict[Path, str | None]:
    """A folder's tables, each with the split that its name gives."""
    if not path.is_dir():
        return {path: None}
    files = {}
    for file in sorted(path.iterdir()):
        if (
            file.is_file()
            and file.name.lower().removesuffix(".gz").endswith(tables.ENDINGS)
            and file.name[0] not in ".~"
        ):
            named = [_SPLIT_NAMES[word] for word in re.findall("[a-z]+", file.name.lower()) if word in _SPLIT_NAMES]
            if named:
                files[file] = named[-1]
    if not files:
        raise Refusal(f"{path} holds no files named train, val or test (such as train.csv). Name one file instead.")
    return dict(files)


def read_rows(path: Path, config: DataConfig) -> tuple[list[Row], Labelled]:
    """The rows that have a text and a label, and what there is to say of them: their columns, and notes."""
    rows, about = [], Labelled({})
    dropped: Counter[str] = Counter()
    for file, file_split in _files(path).items():
        columns = tables.read_table(file, [config.text, config.label])
        text = choose(columns, "text", config.text, file, tables.canonical(config.label))
        label = choose(columns, "label", config.label, file, besides=text)
        if text == label:
            raise Refusal(f'{file}: data.text and data.label both name the column "{text}".')
        about.columns = {"text": text, "label": label}
        texts = texts_of(columns, text, file)
        splits: list[str | None] = [file_split] * len(texts)
        if file_split is None and "split" in columns:
            splits = [_SPLIT_NAMES.get(clean(value).lower()) for value in columns["split"]]
        for row in map(Row, texts, labels_of(columns[label], config.separator, about.notes), splits):
            if row.text and row.labels:
                rows.append(row)
            else:
                dropped["without a text or a label" if row.text or row.labels else "empty"] += 1
    if not rows:
        raise Refusal(f"{path} has no row with both a text and a label.")
    about.notes += [_dropped(count, why) for why, count in sorted(dropped.items())]
    return rows, about


def _dropped(count: int, why: str) -> str:
    return f"Dropped {count:,} {'row' if count == 1 else 'rows'}: {why}."


def read(path: Path, config: DataConfig) -> Labelled:
    rows, data = read_rows(path, config)
    splits_of: dict[str, set[str | None]] = defaultdict(set)
    repeated = 0
    for row in rows:
        repeated += all(row.text in data.members.get(name, ()) for name in row.labels)
        for name in row.labels:
            data.members.setdefault(name, set()).add(row.text)
            splits_of[name].add(row.split)
    data.notes += [_dropped(repeated, "repeated")] * bool(repeated)
    data.notes.sort(key=lambda note: note.partition(": ")[2] if note.startswith("Dropped") else "")
    shared = sum(count > 1 for count in Counter(text for texts in data.members.values() for text in texts).values())
    if shared:
        data.notes.append(f"{shared:,} texts carry several labels; none is drawn as a negative for a label it carries.")
    spellings = Counter(name.casefold() for name in data.members)
    if alike := sorted(name for name in data.members if spellings[name.casefold()] > 1):
        data.notes.append(f"Labels that differ only in letter case stay different classes: {', '.join(alike[:10])}.")
    if any(len(splits) > 1 for splits in splits_of.values()):
        data.notes.append("The given splits share classes, so they are pooled and split by class.")
    elif all(None not in splits for splits in splits_of.values()):
        for name, (split,) in splits_of.items():
            data.splits.setdefault(str(split), []).append(name)
    return data
