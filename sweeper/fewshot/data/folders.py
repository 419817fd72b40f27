"""Reading a folder of labelled texts in one of a few layouts. Any other is refused, with a list of those."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from sweeper import storage
from sweeper.errors import Refusal
from sweeper.fewshot.config import DataConfig
from sweeper.fewshot.data import files, layouts, tables
from sweeper.fewshot.data.columns import clean
from sweeper.fewshot.data.names import LABEL_NAMES, SPLIT_NAMES, Columns, split_called, split_mentioned

LAYOUTS = """Name one file, or a folder in one of these layouts:
  a table for each split   train.csv, test.csv
  a file for each class    billing.csv, login.csv; or billing.txt, login.txt, with a text a line
  parallel files           seq.in and label; or train_text.txt and train_labels.txt, with a text or a label a line
  a folder for each class  billing/1.txt, billing/2.txt, login/1.txt, with a text a file
Each may also lie in a folder for each split: train/, val/ and test/."""

_TEXT_WORDS = ("text", "texts", "sentence", "sentences", "utterances", "queries", "seq", "in", "x")
_LABEL_WORDS = ("label", "labels", "intent", "intents", "y")
_ENDINGS_OF_LINES = ("", ".txt", *(f".{word}" for word in (*_TEXT_WORDS, *_LABEL_WORDS, *SPLIT_NAMES)))
_TABLE_ENDINGS = {*tables.READERS, ".arrow", ".yml", ".yaml"} - set(_ENDINGS_OF_LINES)
_NOT_DATA = re.compile(r"(?i)~.*|thumbs\.db|desktop\.ini|(readme|licen[cs]e|citation)(\..*)?")
_UNLABELLED = ("unsup", "unlabeled", "unlabelled")


@dataclass(frozen=True)
class Table:
    """The columns of one file, or of several that belong together."""

    path: Path
    columns: Columns
    split: str | None = None
    """The split that the name of the file or of its folder gives."""


def read(folder: Path, config: DataConfig) -> list[Table]:
    """Return the tables in a folder, each with its split if it has one."""
    found = _parallel_files(folder, config) or _table_for_each_split(folder, config)
    if found:
        return found
    subfolders = sorted({file.relative_to(folder).parts[0] for file in _below(folder) if file.parent != folder})
    splits = [name for name in subfolders if split_mentioned(name)]
    others = [name for name in subfolders if name not in splits and name.lower() not in _UNLABELLED]
    if splits and not others:
        for name in splits:
            found += [replace(table, split=split_mentioned(name)) for table in _one_split(folder / name, config)]
        return found
    if mixed := [name for name in splits if split_called(name) and _has_subfolders(folder / name)]:
        raise Refusal(
            f"{folder} holds splits ({mixed[0]}) and other folders ({others[0]}). Move or rename one of them."
        )
    return _one_split(folder, config)


def _one_split(folder: Path, config: DataConfig) -> list[Table]:
    """Return the tables of a folder that is not divided into splits."""
    if _has_subfolders(folder):
        return [_folder_for_each_class(folder, config)]
    return _parallel_files(folder, config) or _file_for_each_class(folder, config)


def _not_understood(folder: Path, finding: str) -> Refusal:
    """Return the refusal of a folder in another layout."""
    return Refusal(f"{folder} was not understood: {finding}. {LAYOUTS}")


def _below(folder: Path) -> list[Path]:
    """Return the files that may hold data, at any depth."""
    return [file for file in storage.members(folder) if not _NOT_DATA.fullmatch(file.name)]


def _inside(folder: Path) -> list[Path]:
    """Return the files that may hold data, in the folder itself."""
    return [file for file in _below(folder) if file.parent == folder]


def _has_subfolders(folder: Path) -> bool:
    """Return whether some file lies in a subfolder."""
    return any(file.parent != folder for file in _below(folder))


def _words(file: Path) -> list[str]:
    """Return the words and numbers in a file's name, without the endings `.txt` and `.gz`."""
    return re.findall(r"[^\W_]+", file.name.lower().removesuffix(".gz").removesuffix(".txt"))


def _stem(file: Path) -> str:
    """Return a file's name without its ending."""
    return Path(file.name.removesuffix(".gz")).stem


def _table_for_each_split(folder: Path, config: DataConfig) -> list[Table]:
    """Read the files that are named after splits. A class such as `book_train.csv` among many others is none."""
    readable = [file for file in _inside(folder) if files.ending_of(file) in tables.READERS]
    named = [file for file in readable if split_mentioned(file.name)]
    if len(named) < len(readable) / 2 and not any(split_called(_stem(file)) for file in named):
        splits = {split_mentioned(file.name) for file in named}
        if not {"train", "test"} <= splits:
            return []
    return [Table(file, _read_table(file, config), split_mentioned(file.name)) for file in named]


def _read_table(file: Path, config: DataConfig) -> Columns:
    """Return a file's columns."""
    return tables.read_table(file, [config.text, config.label], config.encoding)


def _parallel_files(folder: Path, config: DataConfig) -> list[Table]:
    """Read each pair of a file of texts and a file of labels, whose names differ only in saying which is which."""
    texts_by_name, labels_by_name = {}, {}
    for file in _inside(folder):
        if files.ending_of(file) in _ENDINGS_OF_LINES:
            words = _words(file)
            rest = tuple(word for word in words if word not in (*_TEXT_WORDS, *_LABEL_WORDS))
            if any(word in _LABEL_WORDS for word in words):
                labels_by_name[rest] = file
            elif len(rest) < len(words) or (split_mentioned(file.name) and rest not in texts_by_name):
                texts_by_name[rest] = file
    if not texts_by_name.keys() & labels_by_name.keys():
        return []

    found = []
    for name, text_file in sorted(texts_by_name.items()):
        split = split_mentioned(text_file.name)
        texts = layouts.all_lines(files.read_text(text_file, config.encoding))
        if name in labels_by_name:
            labels = layouts.all_lines(files.read_text(labels_by_name[name], config.encoding))
            if len(texts) != len(labels):
                raise Refusal(
                    f"{text_file} has {len(texts):,} lines, but {labels_by_name[name].name} has {len(labels):,}. "
                    "Parallel files need a label for each text, line by line."
                )
            found.append(Table(text_file, {"text": list(texts), "label": list(labels)}, split))
        elif split == "test":
            found.append(Table(text_file, {"text": list(texts)}, split))
        elif split:
            raise _not_understood(folder, f"{text_file.name} has no file of labels beside it")
    return found


def _file_for_each_class(folder: Path, config: DataConfig) -> list[Table]:
    """Read every file as a table, or as a text a line. A file's name is its label, unless its rows tell more."""
    found = []
    for file in _inside(folder):
        if files.ending_of(file) == ".txt" and not layouts.holds_labels(file, config.encoding):
            found.append(Table(file, {"text": list(layouts.all_lines(files.read_text(file, config.encoding)))}))
        elif files.ending_of(file) in tables.READERS:
            found.append(Table(file, _read_table(file, config)))
    if not found:
        raise _not_understood(folder, "it holds no table and no text file")
    if config.label or len(found) == 1 or _rows_tell_the_class(found):
        return found
    numbered = all(re.search(r"\d", _stem(table.path)) for table in found)
    if numbered and all(len(table.columns.get("text", ())) == 1 for table in found):
        raise _not_understood(folder, "each of its files holds one text, and nothing gives their labels")
    return [_labelled_by_name(table) for table in found]


def _rows_tell_the_class(found: list[Table]) -> bool:
    """Return whether the tables' own labels say more than their files' names.

    They do not where several files have the same one label, as `alarm_query.csv` and `email_query.csv` have "query".
    """
    label_sets = set()
    for table in found:
        names = [name for name in ("label", *table.columns) if name in LABEL_NAMES and name in table.columns]
        if not names:
            is_numbered = re.search(r"\d", _stem(table.path)) is not None
            return is_numbered and _has_repeating_column(table)
        labels = frozenset(map(clean, table.columns[names[0]])) - {""}
        if len(labels) > 1:
            return True
        label_sets.add(labels)
    return len(label_sets) == len(found)


def _has_repeating_column(table: Table) -> bool:
    """Return whether some column has the few, repeated values of labels, as in `part-1.csv` with a column `queue`."""
    return any(1 < len({clean(value) for value in values}) <= len(values) / 2 for values in table.columns.values())


def _labelled_by_name(table: Table) -> Table:
    """Return the table with its file's name as the label of every row that is not blank."""
    columns = {name: values for name, values in table.columns.items() if name != "label"}
    labels = [_stem(table.path) if any(map(clean, row)) else "" for row in zip(*columns.values())]
    return replace(table, columns=columns | {"label": labels})


def _folder_for_each_class(folder: Path, config: DataConfig) -> Table:
    """Return a row for each file in a subfolder, whose name is its label."""
    paths = [file.relative_to(folder) for file in _below(folder) if file.parent != folder]
    for path in paths:
        if files.ending_of(path) in _TABLE_ENDINGS or path.name == "seq.in":
            raise _not_understood(folder, f"{path} holds a table or many texts, not one text of a class")
    classes = [path.parts[0] for path in paths]
    columns: Columns = {
        "text": [files.read_text(folder / path, config.encoding) for path in paths],
        "label": ["" if name.lower() in _UNLABELLED else name for name in classes],
    }
    if len(set(classes)) > 1 and all(split_called(_stem(path)) for path in paths):
        raise _not_understood(folder, f"{paths[0]} is named after a split, and would be read as one text of a class")
    return Table(folder, columns)
