"""An objective that is given in Python, as from a notebook: its functions, its modules, and its way to a worker."""

import sys
import types
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import cloudpickle

from sweeper.errors import Refusal
from sweeper.objectives import imports
from sweeper.trial import Objective


def file_of(module: Any) -> Path | None:
    """Return a module's file if it is one of the user's own, and None otherwise."""
    file = getattr(module, "__file__", None)
    if file and Path(file).is_file() and not imports.installed(Path(file)):
        return Path(file).resolve()
    return None


def functions(given: Any) -> list[Any]:
    """Return those of an objective's functions that a result can depend on."""
    if not isinstance(given, Objective):
        return [given]
    return [function for function in (given.train, given.fit, given.evaluate, given.check) if function]


def dumps(given: Any, by_value: Iterable[types.ModuleType]) -> bytes:
    """Pickle an objective together with the user's modules as they are in memory, which is what was hashed."""
    modules = [module for module in by_value if sys.modules.get(module.__name__) is module]
    try:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        return bytes(cloudpickle.dumps(given))
    except Exception as error:
        raise Refusal(
            f"The objective uses something that cannot be sent to a worker ({error}). Create that, or import the "
            "module that holds it, inside the function."
        ) from None
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
