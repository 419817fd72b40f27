"""Fair, resumable ablations that say which differences are real."""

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
    "Checked",
    "Context",
    "Learner",
    "Objective",
    "Plot",
    "Refusal",
    "Results",
    "Score",
    "Trial",
    "WordModel",
    "export",
    "load",
    "load_model",
    "predict",
    "run",
]

_MODULE_OF = {
    "Checked": "sweeper.trial",
    "Context": "sweeper.trial",
    "Learner": "sweeper.fewshot.learners.base",
    "Objective": "sweeper.trial",
    "Plot": "sweeper.trial",
    "Refusal": "sweeper.errors",
    "Results": "sweeper.report.frames",
    "Score": "sweeper.trial",
    "Trial": "sweeper.trial",
    "WordModel": "sweeper.fewshot.models.word_model",
    "export": "sweeper.api",
    "load": "sweeper.api",
    "load_model": "sweeper.api",
    "predict": "sweeper.api",
    "run": "sweeper.api",
}


def __getattr__(name: str) -> Any:
    """Import a public name when it is first used, so that `import sweeper` loads neither torch nor pandas."""
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULE_OF[name]), name)
