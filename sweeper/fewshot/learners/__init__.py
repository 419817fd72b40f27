"""A learner trains and scores a model. Each is one class in one file, and importing one does not import torch."""

import functools
import importlib
import pkgutil

from sweeper.errors import Refusal, nearest
from sweeper.fewshot import user_code
from sweeper.fewshot.learners.base import Learner


@functools.cache
def built_in() -> dict[str, type[Learner]]:
    """Return the learners in this folder, each under its file's name. A class without a `summary` is not listed."""
    learners = {}
    for file in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{file.name}")
        for value in vars(module).values():
            if isinstance(value, type) and value.__module__ == module.__name__ and vars(value).get("summary"):
                learners[file.name] = value
    return learners


def find(name: str, source: str | None = None) -> type[Learner]:
    """Return a built-in learner, or the class of that name in the file `source`."""
    if source:
        found: type[Learner] = user_code.load(source, name, Learner, "sweeper.Learner")
        return found
    if name not in built_in():
        raise Refusal(f"learner={name}: unknown name. {nearest(name, built_in())} Your own goes as file.py:Class.")
    return built_in()[name]
