"""The built-in objective: episodic few-shot trainers. Importing it does not import torch."""

import importlib
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sweeper.fewshot.check import check
from sweeper.fewshot.config import KEYS
from sweeper.fewshot.defaults import entries
from sweeper.fewshot.labels import LABELS
from sweeper.trial import Objective, Score

# Raise with any change that alters a result; tests/fewshot/test_curves.py notices one.
VERSION = 1

_FLOOR = "The accuracy of answering with the support set's rarer label, without reading a word."
_COV_SCORE = "The mean absolute covariance of the features that enter the last layer"
_CORRELATION = "The mean absolute correlation between different features that enter the last layer"


def _lazy(module: str, name: str) -> Callable[..., Any]:
    """Return a function of one of this package's modules, which is imported, with torch, on the first call."""
    return lambda *args: getattr(importlib.import_module(f"{__name__}.{module}"), name)(*args)


def _may_name_file(key: str, value: str) -> bool:
    """Return whether a setting's value can be a path. A built-in name is never one, even beside a file of that name."""
    if key == "learner":
        return bool(re.search(r"\.py:\w+$", value))
    takes_paths = key in ("data", "data.test", "model", "model.encoder", "model.vectors", "model.label_names")
    return takes_paths and value != "glove" and value not in entries(key)


def _default_preset(given: Mapping[str, Sequence[Any]]) -> str:
    """Preview the built-in data sets, and train to the end on a user's own."""
    is_built_in = all(str(name) in entries("data") for name in given.get("data", ()))
    return "quick" if is_built_in else "full"


objective = Objective(
    fit=_lazy("stages", "fit"),
    evaluate=_lazy("evaluation", "evaluate"),
    estimate=_lazy("timing", "estimate"),
    figures=_lazy("figures", "draw"),
    export=_lazy("exported", "export"),
    check=check,
    keys=(*KEYS, "learner.*"),
    paths=_may_name_file,
    conditions=("data", "data.*", "episode.*"),
    preset=_default_preset,
    labels=LABELS,
    reuses_process=True,
    pauses=True,
    version=VERSION,
    metric="val/acc",
    scores={
        "val/acc": Score(percent=True, held_out="test/acc"),
        "val/f1": Score(percent=True, held_out="test/f1", tabled=False),
        "test/acc": Score(percent=True),
        "test/f1": Score(percent=True),
        "test/floor": Score("none", percent=True, about=_FLOOR),
        "test/cov_score": Score("none", least=0, about=f"{_COV_SCORE}, after adaptation."),
        "test/cov_score_init": Score("none", least=0, about=f"{_COV_SCORE}, before adaptation."),
        "test/correlation": Score("none", least=0, most=1, about=f"{_CORRELATION}, after adaptation."),
        "test/correlation_init": Score(
            "none", tabled=False, least=0, most=1, about=f"{_CORRELATION}, before adaptation."
        ),
        "parameters": Score("none", least=0),
        "epochs": Score("none", tabled=False, least=0),
    },
)
