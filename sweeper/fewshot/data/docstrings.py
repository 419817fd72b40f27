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


def cached() -> Path:
    root = Path(sysconfig.get_path("stdlib"))
    path = storage.cache_dir() / "data" / f"docstrings-1-{storage.digest([sys.version, str(root)])}.json"
    if not path.exists():
        storage.write(path, json.dumps(_collect(root), sort_keys=True))
    return path


def read(path: Path) -> Labelled:
    return Labelled({name: set(texts) for name, texts in json.loads(path.read_text()).items()})


def _collect(root: Path) -> dict[str, list[str]]:
    modules_of: dict[str, set[str]] = defaultdict(set)
    for folder in (path for path in root.iterdir() if path.name not in _SKIPPED):
        for file in [folder] if folder.suffix == ".py" else folder.rglob("*.py"):
            if _SKIPPED.isdisjoint(file.relative_to(root).parts):
                for sentence in _sentences(file):
                    modules_of[sentence].add(folder.stem)
    classes = defaultdict(list)
    for sentence, modules in sorted(modules_of.items()):
        if len(modules) == 1:
            classes[min(modules)].append(sentence)
    return {name: sentences for name, sentences in classes.items() if len(sentences) >= LEAST_SENTENCES}


def _sentences(file: Path) -> Iterator[str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            pending: list[ast.AST] = [ast.parse(file.read_bytes())]
    except (SyntaxError, ValueError, OSError):
        return
    while pending:
        node = pending.pop()
        pending += [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.stmt)]
        for paragraph in ((isinstance(node, _DOCUMENTED) and ast.get_docstring(node)) or "").split("\n\n"):
            if ">>>" not in paragraph:
                for sentence in re.split(r"(?<=[.!?])\s+(?=[A-Z])", " ".join(paragraph.split())):
                    prose = sum(c.isalpha() or c == " " for c in sentence) >= 0.85 * len(sentence)
                    if prose and 5 <= len(sentence.split()) <= 25:
                        yield sentence
