"""Fair, resumable ablations that say which differences are real. Names are imported when first used."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sweeper.api import export, load, load_model, predict, run
    from sweeper.errors import Refusal
    from sweeper.fewshot.learners.base import Learner
    from sweeper.fewshot.models.word_model import WordModel
    from sweeper.report.frames import Results
    from sweeper.trial import Checked, Context, Objective, Plot, Score, Trial

__all__ = [
    "Checked", "Context", "Learner", "Objective", "Plot", "Refusal", "Results", "Score", "Trial", "WordModel",
    "export", "load", "load_model", "predict", "run",
]  # fmt: skip
_HOMES = {"Results": "report.frames", "Refusal": "errors", "WordModel": "fewshot.models.word_model"}
_HOMES["Learner"] = "fewshot.learners.base"


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = _HOMES.get(name, "trial" if name[0].isupper() else "api")
    return getattr(importlib.import_module(f"{__name__}.{home}"), name)
