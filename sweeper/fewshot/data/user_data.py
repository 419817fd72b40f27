"""Reading a user's own file or folder into labelled rows, with notes on what was understood and dropped."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

from sweeper.errors import Refusal
from sweeper.fewshot.config import DataConfig
from sweeper.fewshot.data import alike, files, folders, layouts, plausible, tables
from sweeper.fewshot.data.columns import clean, label_column, labels_of, text_column, texts_of
from sweeper.fewshot.data.corpus import Labelled, Row
from sweeper.fewshot.data.folders import Table
from sweeper.fewshot.data.names import LABEL_NAMES, TEXT_NAMES, Columns, canonical, split_mentioned


@dataclass
class Reading:
    """The usable rows of a user's data, and what to tell the user about them."""

    rows: list[Row] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)
    """The names of the columns that gave the "text" and the "label"."""
    understood: list[str] = field(default_factory=list)
    """Sentences that say how the data was read, with example rows."""
    remarks: list[str] = field(default_factory=list)
    """Sentences on the choices that were made in reading."""
    dropped: Counter[str] = field(default_factory=Counter)
    """The number of rows that were dropped, by reason."""

    @property
    def notes(self) -> list[str]:
        """The remarks, then a sentence for each reason why rows were dropped."""
        notes = list(self.remarks)
        for reason, count in sorted(self.dropped.items()):
            notes.append(f"Dropped {count:,} {'row' if count == 1 else 'rows'}: {reason}.")
        return notes


def read(path: Path, config: DataConfig) -> Labelled:
    """Return the texts of each class. The data's own splits are kept if they share no class."""
    reading = read_rows(path, config)
    members: dict[str, set[str]] = {}
    splits_of: dict[str, set[str | None]] = defaultdict(set)
    for row in reading.rows:
        if all(row.text in members.get(label, ()) for label in row.labels):
            reading.dropped["repeated"] += 1
        for label in row.labels:
            members.setdefault(label, set()).add(row.text)
            splits_of[label].add(row.split)

    data = Labelled(members, notes=reading.notes, columns=reading.columns, understood=reading.understood)
    labels_per_text = Counter(text for texts in members.values() for text in texts)
    if shared := sum(count > 1 for count in labels_per_text.values()):
        data.notes.append(f"{shared:,} texts carry several labels; none is drawn as a negative for a label it carries.")
    if spellings := [label for group in alike.groups(members) for label in group]:
        listed = ", ".join(spellings[:10])
        data.notes.append(f"Without data.alike_labels=merge, labels spelt alike stay different classes: {listed}.")
    if any(len(splits) > 1 for splits in splits_of.values()):
        data.notes.append("The given splits share classes, so they are pooled and split by class.")
    elif all(None not in splits for splits in splits_of.values()):
        for label, (split,) in splits_of.items():
            data.splits.setdefault(str(split), []).append(label)
    return data


def read_rows(path: Path, config: DataConfig) -> Reading:
    """Return the rows of a file or folder that have both a text and a label."""
    reading = Reading()
    found = _read_tables(path, config)
    train = next((table for table in found if table.split == "train"), None)
    labelled = []
    for table in found:
        if train is not None and _is_unlabelled_test(table, train, config):
            reading.remarks.append(f"{table.path.name} has no labels, and is left out.")
        else:
            labelled.append(table)
    for table in labelled:
        _add_table(reading, table, config)
    if not reading.rows:
        raise Refusal(f"{path} has no row with both a text and a label.")
    if config.alike_labels == "merge":
        reading.rows = alike.merged(reading.rows)
    reading.remarks = list(dict.fromkeys(reading.remarks))
    if not (config.text and config.label):
        plausible.check_columns(reading.rows, reading.columns, path)
    reading.understood = [plausible.summary(reading.rows, reading.columns, path)]
    return reading


def _read_tables(path: Path, config: DataConfig) -> list[Table]:
    """Return the table of a file, or those of a folder."""
    if path.is_dir():
        return folders.read(path, config)
    return [Table(path, tables.read_table(path, [config.text, config.label], config.encoding))]


def _text_and_label_columns(table: Table, config: DataConfig) -> tuple[str, str]:
    """Return the names of the table's text column and label column."""
    text = text_column(table.columns, config.text, table.path, besides=canonical(config.label))
    return text, label_column(table.columns, config.label, table.path, besides=text)


def _is_unlabelled_test(table: Table, train: Table, config: DataConfig) -> bool:
    """Return whether this is a test file as GLUE and Kaggle publish them: without labels, or with all of them -1."""
    if table.split != "test":
        return False
    text, label = _text_and_label_columns(train, config)
    if text not in table.columns:
        return False
    usually_named = [name for name in table.columns if name in LABEL_NAMES]
    candidates = [label] if label in table.columns else usually_named
    return all({clean(value) for value in table.columns[name]} == {"-1"} for name in candidates)


def _add_table(reading: Reading, table: Table, config: DataConfig) -> None:
    """Add the table's usable rows to the reading, and count the others."""
    text, label = _text_and_label_columns(table, config)
    if text == label:
        raise Refusal(f'{table.path}: data.text and data.label both name the column "{text}".')
    if header_is_doubtful(table.path, [text, label], config):
        reading.remarks.append(
            f'The first row ("{text}", "{label}") is taken for the header. If it is data, give the columns by '
            "number, as in data.text=1 data.label=2."
        )
    reading.columns = {"text": str(text), "label": str(label)}
    if _lists_phrases_by_class(table.columns[text], table.columns[label]):
        table = replace(table, columns=_explode(table.columns, text))

    texts = texts_of(table.columns[text], table.path)
    labels, label_notes = labels_of(table.columns[label], config.separator, table.path)
    reading.remarks += label_notes
    if table.path.is_file() and tables.is_delimited(table.path):
        plausible.check_quotes(table.columns[text], {name for names in labels for name in names}, table.path)
    for row in map(Row, texts, labels, _splits_of(table, len(texts))):
        if row.text and row.labels:
            reading.rows.append(row)
        elif row.text or row.labels:
            reading.dropped["without a text or a label"] += 1
        else:
            reading.dropped["empty"] += 1


def header_is_doubtful(path: Path, names: list[str], config: DataConfig) -> bool:
    """Return whether the first row gave these names of columns, though neither the user nor its words said so."""
    if config.text or config.label or not (TEXT_NAMES | LABEL_NAMES).isdisjoint(names):
        return False
    return not names[0].isdigit() and tables.has_header_row(path)


def _splits_of(table: Table, rows: int) -> list[str | None]:
    """Return each row's split, from the file's name or else from a column `split`."""
    if table.split is not None or "split" not in table.columns:
        return [table.split] * rows
    names = [clean(value) for value in table.columns["split"]]
    split_of = {name: split_mentioned(name) for name in set(names)}
    unknown = sorted(name for name, split in split_of.items() if name and split is None)
    if unknown and any(split_of.values()):  # Held-out rows must not pass for training rows.
        raise Refusal(f'{table.path}: the column split has "{unknown[0]}". Call each split train, val or test.')
    return [split_of[name] for name in names]


def _lists_phrases_by_class(texts: list[object], labels: list[object]) -> bool:
    """Return whether each class has one row that lists its texts. A list of single words is one text's tokens."""
    lists = [value for value in texts if isinstance(value, list)]
    if len(lists) < len(texts) or len({clean(label) for label in labels}) < len(lists):
        return False
    return any(" " in str(phrase) for phrases in lists for phrase in phrases)


def _explode(columns: Columns, listing: str) -> Columns:
    """Return the table with a row for each item of the lists in the column `listing`."""
    exploded: Columns = {name: [] for name in columns}
    for row, items in enumerate(columns[listing]):
        for item in items:
            for name, values in columns.items():
                exploded[name].append(item if name == listing else values[row])
    return exploded


def read_columns(path: Path, config: DataConfig) -> Columns:
    """Return the columns of a file of texts that need no labels. A .txt file that is no table has a text a line."""
    if path.suffix.lower() == ".txt" and config.text is None and not layouts.holds_labels(path, config.encoding):
        return {"text": list(files.read_text(path, config.encoding).splitlines())}
    return tables.read_table(path, [config.text], config.encoding)


def read_texts(path: Path, config: DataConfig) -> list[str]:
    """Return a file's texts, one for each of its rows."""
    columns = read_columns(path, config)
    return texts_of(columns[text_column(columns, config.text, path)], path)
