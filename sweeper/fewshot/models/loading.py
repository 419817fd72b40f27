"""A model's class is found from its settings: in this package, or in a user's file."""

import importlib

from sweeper.errors import Refusal
from sweeper.fewshot import user_code
from sweeper.fewshot.config import ModelConfig
from sweeper.fewshot.models.base import Adaptable, Model
from sweeper.fewshot.models.baseline import Baseline
from sweeper.fewshot.models.matching import MatchingNetwork

_BASE_CLASSES = (Adaptable, MatchingNetwork, Baseline)


def model_class(config: ModelConfig) -> type[Model]:
    """Return the class that `model` names."""
    if config.source:
        found: type[Model] = user_code.load(config.source, config.code, _BASE_CLASSES, "sweeper.WordModel")
        return found
    return imported_class(config.code)


def imported_class(code: str) -> type[Model]:
    """Import a model's class, given as `module:Class`."""
    module, _, name = code.partition(":")
    found = getattr(importlib.import_module(module), name, None)
    if not (isinstance(found, type) and issubclass(found, _BASE_CLASSES)):
        raise Refusal(f"{code} is not a class that derives from sweeper.WordModel.")
    return found
