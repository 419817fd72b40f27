"""The embedded data: sentences from the standard library's docstrings, labelled by top-level module."""

import ast
import json
import re
import sys
import sysconfig
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from sweeper import storage
from sweeper.fewshot.data.corpus import Labelled

LEAST_SENTENCES = 40
_SKIPPED = {"site-packages", "dist-packages", "test", "tests", "idle_test", "lib2to3", "encodings", "pydoc_data"}
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s+(?=[A-Z])")


def cached() -> Path:
    """Return the file of this Python's sentences, and collect them first if the cache lacks it."""
    root = Path(sysconfig.get_path("stdlib"))
    path = storage.cache_dir() / "data" / f"docstrings-1-{storage.digest([sys.version, str(root)])}.json"
    if not path.exists():
        storage.write(path, json.dumps(_collect(root), sort_keys=True))
    return path


def read(path: Path) -> Labelled:
    """Return the sentences of each module, from the file that `cached` gave."""
    return Labelled({module: set(sentences) for module, sentences in json.loads(path.read_text()).items()})


def _collect(root: Path) -> dict[str, list[str]]:
    """Return the sentences that occur in one module alone, for each module that has enough of them."""
    modules_of: dict[str, set[str]] = defaultdict(set)
    for module, file in _source_files(root):
        for docstring in _docstrings(file):
            for sentence in _sentences(docstring):
                modules_of[sentence].add(module)
    sentences_of = defaultdict(list)
    for sentence, modules in sorted(modules_of.items()):
        if len(modules) == 1:
            sentences_of[min(modules)].append(sentence)
    return {module: sentences for module, sentences in sentences_of.items() if len(sentences) >= LEAST_SENTENCES}


def _source_files(root: Path) -> Iterator[tuple[str, Path]]:
    """Yield each source file of the standard library, after the name of its top-level module."""
    for entry in root.iterdir():
        if entry.suffix == ".py":
            yield entry.stem, entry
        elif entry.name not in _SKIPPED:
            for file in entry.rglob("*.py"):
                if _SKIPPED.isdisjoint(file.relative_to(root).parts):
                    yield entry.stem, file


def _docstrings(file: Path) -> Iterator[str]:
    """Yield the docstrings of a file, without importing it. A file that does not parse has none."""
    try:
        with warnings.catch_warnings(action="ignore"):
            pending: list[ast.AST] = [ast.parse(file.read_bytes())]
    except (SyntaxError, ValueError, OSError):
        return
    while pending:
        node = pending.pop()
        pending += [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.stmt)]
        if isinstance(node, _DOCUMENTED):
            yield ast.get_docstring(node) or ""


def _sentences(docstring: str) -> Iterator[str]:
    """Yield a docstring's sentences of 5 to 25 words, leaving out examples and whatever looks like code."""
    for paragraph in docstring.split("\n\n"):
        if ">>>" in paragraph:
            continue
        for sentence in _SENTENCE_BREAK.split(" ".join(paragraph.split())):
            letters_and_spaces = sum(character.isalpha() or character == " " for character in sentence)
            if letters_and_spaces >= 0.85 * len(sentence) and 5 <= len(sentence.split()) <= 25:
                yield sentence
