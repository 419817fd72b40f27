"""Reading whatever `data=` names: the embedded docstrings, a public data set, or the user's own files."""

from pathlib import Path

from sweeper.errors import Refusal, nearest
from sweeper.fewshot.config import DataConfig
from sweeper.fewshot.data import docstrings, files, missing_words, named, user_data
from sweeper.fewshot.data.corpus import Labelled, Row
from sweeper.fewshot.defaults import entries, tasks_of
from sweeper.storage import expanded


def paths(config: DataConfig) -> list[Path]:
    """Return the files or the folder that the data is read from. Public files are downloaded if they are missing."""
    if not named.is_named(config):
        return [_own_path(config.name)]
    if config.task not in tasks_of(config.name):
        raise Refusal(f"data={config.name} offers only data.task={tasks_of(config.name)[0]}.")
    if config.name == "docstrings":
        return [docstrings.cached()]
    return named.fetch(config)


def _own_path(name: str) -> Path:
    """Return the user's file or folder, or refuse one that is missing or too large."""
    path = expanded(name).resolve()
    if not path.exists():
        if path.suffix or "/" in name:
            raise Refusal(f"data={name}: there is no file or folder {path}.")
        raise Refusal(f"data={name}: neither a known name nor a file. {nearest(name, entries('data'))}")
    files.check_size(path)
    return path


def test_path(config: DataConfig) -> Path:
    """Return the file or folder that `data.test` names, or refuse one that is missing or too large."""
    path = expanded(str(config.test)).resolve()
    if not path.exists():
        raise Refusal(f"data.test={config.test}: there is no file or folder {path}.")
    files.check_size(path)
    return path


def read(config: DataConfig) -> Labelled:
    """Return the texts of each class."""
    found = paths(config)
    if config.task == "missing_word":
        return _read_missing_words(config, found)
    if config.name == "docstrings":
        return docstrings.read(found[0])
    if named.is_named(config):
        return named.read(config, found)
    return user_data.read(found[0], config)


def read_rows(config: DataConfig) -> user_data.Reading:
    """Return labelled data row by row. Only the rows of a user's own data say which split they are in."""
    if not named.is_named(config):
        return user_data.read_rows(paths(config)[0], config)
    data = read(config)
    rows = [Row(text, [name], None) for name, texts in data.members.items() for text in texts]
    return user_data.Reading(rows, data.columns, data.understood, data.notes)


def _read_missing_words(config: DataConfig, found: list[Path]) -> Labelled:
    """Return classes of missing words, made from the data's texts."""
    lines = _lines_of(config, found)
    data = missing_words.build(lines, config.split_seed)
    if not named.is_named(config):
        filled = [line.strip() for line in lines if line.strip()]
        examples = "; ".join(f'"{line[:70]}"' for line in filled[:2])
        data.understood = [
            f"Read {found[0].name} as {len(lines):,} lines of plain text, for missing words: {examples}."
        ]
    return data


def _lines_of(config: DataConfig, found: list[Path]) -> list[str]:
    """Return the lines of plain text, or the text column of a table."""
    if config.name == "docstrings":
        return [text for texts in docstrings.read(found[0]).members.values() for text in texts]
    if named.is_named(config):
        return [line for path in found for line in files.read_text(path).splitlines()]
    if tasks_of(config.name, config.encoding)[0] == "missing_word":
        return files.read_text(found[0], config.encoding).splitlines()
    return user_data.read_texts(found[0], config)
