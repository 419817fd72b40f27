"""The user's own labelled text: which columns are meant, and which rows are usable."""

import ast
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from sweeper import storage
from sweeper.errors import Refusal, nearest
from sweeper.fewshot.config import DataConfig
from sweeper.fewshot.data import layouts, plausible, tables
from sweeper.fewshot.data.corpus import Labelled
from sweeper.fewshot.data.tables import Columns

_SAMPLE = 5000
_NUMBERING = ("id", "idx", "index")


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
        found = found or (others if len(others) == 1 and others[0] not in _NUMBERING else [])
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
    """Of a file of texts. A .txt file that is no table has a text a line."""
    if path.suffix.lower() == ".txt" and text is None and not layouts.holds_labels(path):
        return {"text": list(tables.read_text(path).splitlines())}
    return layouts.of_lines(path) or tables.read_table(path, [text])


def read_texts(path: Path, column: str | None) -> list[str]:
    """The text column alone, row for row."""
    columns = read_columns(path, column)
    return texts_of(columns, choose(columns, "text", column, path), path)


def labels_of(values: list[Any], separator: str | None, notes: list[str]) -> list[list[str]]:
    alone = {clean(value) for value in values if not isinstance(value, list)}
    if separator is None:
        for mark in "|;,":
            joined = [value.split(mark) for value in alone if mark in value]
            known_parts = [[clean(part) in alone or clean(part).isdigit() for part in parts] for parts in joined]
            if joined and 2 * sum(map(all, known_parts)) >= len(joined):  # a rare label may never occur alone
                separator = mark
                notes.append(f'Labels joined by "{mark}" are read as several; data.separator="" keeps them whole.')
                break
            if any(map(any, known_parts)):
                notes.append(
                    f'Labels that hold "{mark}" are kept whole; data.separator="{mark}" reads them as several.'
                )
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


def _tables(path: Path, config: DataConfig) -> Iterator[tuple[Path, Columns, str | None]]:
    """Each table, with the split that its file's name gives."""
    files: dict[Path, str | None] = {path: None}
    if path.is_dir():
        listed = [file for file in sorted(path.iterdir()) if file.is_file() and file.name[0] not in ".~"]
        known = [file for file in listed if file.name.lower().removesuffix(".gz").endswith((*tables.ENDINGS, ".label"))]
        files = {file: split for file in known if (split := tables.split_named(file.name))}
    if not files:
        if (columns := layouts.by_folder(path)) is None:
            raise Refusal(
                f"{path} holds no files named train, val or test (such as train.csv), and no folder for each class. "
                "Name one file instead."
            )
        yield path, columns, None
    for file, split in files.items():
        yield file, layouts.of_lines(file) or tables.read_table(file, [config.text, config.label]), split


def _labelled_tables(path: Path, config: DataConfig, notes: list[str]) -> list[tuple[Path, Columns, str | None]]:
    """GLUE and Kaggle publish their test files with the labels left out, or all -1."""
    found = list(_tables(path, config))
    train = next((table for table in found if table[2] == "train"), None)
    if train is None or len(found) == 1:
        return found
    text = choose(train[1], "text", config.text, train[0], tables.canonical(config.label))
    names = (choose(train[1], "label", config.label, train[0], besides=text), *tables.LABEL_NAMES)
    kept = []
    for file, columns, split in found:
        values = next((columns[name] for name in names if name in columns), None)
        if split == "test" and text in columns and (values is None or {*map(clean, values)} == {"-1"}):
            notes.append(f"{file.name} has no labels, and is left out.")
        else:
            kept.append((file, columns, split))
    return kept


def _a_row_a_text(columns: Columns, text: str, label: str) -> Columns:
    """Where each class has one row, a list of phrases in it holds that class's texts, and not the parts of one."""
    lists = [value for value in columns[text] if isinstance(value, list)]
    if len(lists) < len(columns[text]) or len({*map(clean, columns[label])}) < len(lists):
        return columns
    if not any(" " in str(part) for parts in lists for part in parts):
        return columns
    repeated = {name: [v for v, parts in zip(values, lists) for _ in parts] for name, values in columns.items()}
    return repeated | {text: [part for parts in lists for part in parts]}


def read_rows(path: Path, config: DataConfig) -> tuple[list[Row], Labelled]:
    """The rows that have a text and a label, and what there is to say of them: their columns, and notes."""
    rows, about = [], Labelled({})
    dropped: Counter[str] = Counter()
    for file, columns, file_split in _labelled_tables(path, config, about.notes):
        text = choose(columns, "text", config.text, file, tables.canonical(config.label))
        label = choose(columns, "label", config.label, file, besides=text)
        columns = _a_row_a_text(columns, text, label)
        named = config.text or config.label or text in tables.TEXT_NAMES or label in tables.LABEL_NAMES
        if not (named or text.isdigit()) and file.suffix.lower() not in (".json", ".jsonl", ".parquet"):
            about.notes.append(
                f'The first row ("{text}", "{label}") is taken for the header. If it is data, give the columns by '
                "number, as in data.text=1 data.label=2."
            )
        if text == label:
            raise Refusal(f'{file}: data.text and data.label both name the column "{text}".')
        about.columns = {"text": text, "label": label}
        texts, labels = texts_of(columns, text, file), labels_of(columns[label], config.separator, about.notes)
        splits: list[str | None] = [file_split] * len(texts)
        if file_split is None and "split" in columns:
            splits = [tables.split_named(clean(value), whole=True) for value in columns["split"]]
        if file.is_file():
            plausible.refuse_swallowed_rows(columns[text], {name for names in labels for name in names}, file)
        for row in map(Row, texts, labels, splits):
            if row.text and row.labels:
                rows.append(row)
            else:
                dropped["without a text or a label" if row.text or row.labels else "empty"] += 1
    if not rows:
        raise Refusal(f"{path} has no row with both a text and a label.")
    if not (config.text and config.label):
        plausible.refuse_unless_plausible([r.text for r in rows], [r.labels[0] for r in rows], about.columns, path)
    about.understood = [plausible.understood(rows, about.columns, path)]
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
    plain = {name: unicodedata.normalize("NFKC", name).casefold().rstrip(".,;:") for name in data.members}
    spellings = Counter(plain.values())
    if alike := ", ".join(sorted(name for name in plain if spellings[plain[name]] > 1)[:10]):
        data.notes.append(f"Labels that are spelt almost alike stay different classes: {alike}.")
    if any(len(splits) > 1 for splits in splits_of.values()):
        data.notes.append("The given splits share classes, so they are pooled and split by class.")
    elif all(None not in splits for splits in splits_of.values()):
        for name, (split,) in splits_of.items():
            data.splits.setdefault(str(split), []).append(name)
    return data
