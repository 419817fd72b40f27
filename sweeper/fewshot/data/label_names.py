"""The texts that stand for classes under `model.label_names`: their names in words, or descriptions from a file."""

import json
import re
import unicodedata
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from sweeper.errors import Refusal, nearest
from sweeper.fewshot.data import files, tables
from sweeper.fewshot.data.columns import clean, texts_of
from sweeper.fewshot.data.corpus import NO_NAME, Corpus
from sweeper.fewshot.data.names import LABEL_NAMES, Columns
from sweeper.storage import expanded

_PLACEHOLDERS = frozenset({
    "label", "lbl", "class", "cls", "category", "cat", "intent", "topic", "cluster", "group", "type", "tag", "id",
    "code", "target", "other", "others", "misc", "none", "unknown", "true", "false", "yes", "no",
})  # fmt: skip
_HEXADECIMAL_ID = re.compile(r"(?i)(?=.*\d)[0-9a-f-]{6,}")
_ROMAN_NUMERAL = re.compile("x{0,3}(ix|iv|v?i{0,3})")
_DESCRIPTION_COLUMNS = ("description", "definition", "name", "label_name", "label_text", "text")
_EXAMPLE = 'Give a table with the columns label and description, or JSON such as {"billing": "charges and refunds"}.'


def in_words(label: str) -> str:
    """Return a label as people would write it: "card not working" for `card_notWorking`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|[_/.:|]+|(?<=\w)-(?=\w)", " ", label)
    words = spaced.lower().split()
    return " ".join(word for word, previous in zip(words, [None, *words]) if word != previous)


def _telling_words(label: str) -> list[str]:
    """Return the runs of letters in a label, without those that only say that it is a label."""
    if _HEXADECIMAL_ID.fullmatch(label):
        return []
    letters = "".join(c if unicodedata.category(c)[0] in "LM" else " " for c in in_words(label))
    words = letters.split()
    if words == ["cat"] and label.isalpha():  # the animal, unlike cat_3
        return words
    return [word for word in words if word not in _PLACEHOLDERS and (len(word) > 1 or not word.isascii())]


def _can_be_said(word: str) -> bool:
    """Return whether a run of letters may be a word, rather than a code such as `ab`, `xkq` or `iii`."""
    if not word.isascii():
        return len(word) > 1 or word.upper() == word  # a script without letter case may have words of one character
    is_pronounceable = re.search("[aeiouy]", word) and not re.search("[^aeiouy]{4}", re.sub("[cst]h|ck|ng", "c", word))
    return len(word) > 2 and bool(is_pronounceable) and not _ROMAN_NUMERAL.fullmatch(word)


def _telling_names(labels: Collection[str]) -> dict[str, str]:
    """Return the labels that say something about their class, each in words.

    The labels are judged together: `tv` counts beside `radio`, but not beside `ab`, and `queue_1` not beside `queue_2`.
    """
    words_of = {label: set(_telling_words(label)) for label in labels}
    worded = [words for words in words_of.values() if words]
    shared = set.intersection(*worded) if len(worded) > 1 else set()
    sayable = [label for label, words in words_of.items() if any(map(_can_be_said, words - shared))]
    if len(sayable) < len(labels) / 2:
        return {}
    return {label: in_words(label) for label, words in words_of.items() if words}


def texts_for(labels: Collection[str], descriptions: Mapping[str, str]) -> dict[str, str]:
    """Return the text of each class that has one: its description, or else its name if that says something."""
    names = _telling_names(labels)
    return {label: text for label in labels if (text := descriptions.get(label) or names.get(label))}


def file_of(setting: bool | str | None) -> Path | None:
    """Return the file of descriptions that `model.label_names` names, if it names one."""
    if not isinstance(setting, str):
        return None
    path = expanded(setting).resolve()
    if not path.is_file():
        raise Refusal(f"model.label_names={setting}: there is no file {path}. Give true, false or a file.")
    files.check_size(path)
    return path


def read_descriptions(path: Path, encoding: str | None, classes: Collection[str] = ()) -> dict[str, str]:
    """Return each label's description.

    Where the `classes` are numbers, a plain list of names describes 0, 1, 2 and so on. Otherwise it lists the labels.
    """
    descriptions: dict[str, str] = {}
    labels, texts = _labels_and_descriptions(path, encoding)
    if labels is None:
        are_numbers = bool(classes) and all(label.isdigit() for label in classes)
        labels = list(range(len(texts))) if are_numbers else texts
    for label, text in zip(map(clean, labels), texts_of(texts, path)):
        description = text if " " in text else in_words(text)
        if label and description and descriptions.setdefault(label, description) != description:
            raise Refusal(f'{path} describes "{label}" twice. Join the descriptions into one.')
    if not descriptions:
        raise Refusal(f"{path} describes no class. {_EXAMPLE}")
    return descriptions


def _labels_and_descriptions(path: Path, encoding: str | None) -> tuple[list[object] | None, list[object]]:
    """Return the two columns of a JSON object or a table. A JSON list, or a text file of lines, has only the second."""
    if files.ending_of(path) == ".json":
        with suppress(ValueError, RecursionError):  # the reader of tables says what is wrong with it
            content = json.loads(files.read_text(path, encoding))
            if isinstance(content, list) and all(isinstance(text, str) for text in content):
                return None, content
            if isinstance(content, dict) and all(isinstance(text, str) for text in content.values()):
                return list(content), list(content.values())
    if files.ending_of(path) == ".txt" and "\t" not in (text := files.read_text(path, encoding)):
        return None, [line for line in text.splitlines() if line.strip()]
    return _two_columns(tables.read_table(path, ["description"], encoding), path)


def _two_columns(columns: Columns, path: Path) -> tuple[list[object], list[object]]:
    """Return a table's labels and descriptions: the columns with usual names, or else the first and the second."""
    label = next((name for name in (*sorted(LABEL_NAMES), "id", "name") if name in columns), None)
    description = next((name for name in _DESCRIPTION_COLUMNS if name in columns and name != label), None)
    if label and description:
        return columns[label], columns[description]
    if len(columns) != 2:
        raise Refusal(f"{path} has the columns {', '.join(columns)}. {_EXAMPLE}")
    label = label or next(name for name in columns if name != description)
    return columns[label], next(values for name, values in columns.items() if name != label)


def check_described(labels: Collection[str], descriptions: Mapping[str, str], path: Path) -> None:
    """Refuse a file that leaves a class out and describes one that does not exist, since that is a misspelling."""
    undescribed = sorted(set(labels) - set(descriptions))
    unknown = sorted(set(descriptions) - set(labels))
    if undescribed and unknown:
        raise Refusal(
            f'{path} describes "{unknown[0]}", which is no class, but not the class "{undescribed[0]}". '
            f"{nearest(unknown[0], undescribed)}".strip()
        )


def add_to(corpus: Corpus, path: Path | None, encoding: str | None) -> tuple[Corpus, list[str]]:
    """Return the corpus with a text for each class that has one, and notes for the user."""
    labels = sorted(set(corpus.classes))
    descriptions = read_descriptions(path, encoding, labels) if path else {}
    if path:
        check_described(labels, descriptions, path)
    text_of = texts_for(labels, descriptions)
    if not text_of:
        return corpus, [
            f'Class names such as "{labels[0]}" say nothing, so none is used. model.label_names=FILE gives '
            "descriptions."
        ]
    notes = []
    if nameless := [label for label in labels if label not in text_of]:
        notes.append(f'{len(nameless)} of {len(labels)} class names say nothing and are not used, as "{nameless[0]}".')
    index_of = {label: len(corpus.texts) + place for place, label in enumerate(text_of)}
    named = replace(
        corpus,
        texts=[*corpus.texts, *text_of.values()],
        names=np.array([index_of.get(label, NO_NAME) for label in corpus.classes]),
    )
    return named, notes
