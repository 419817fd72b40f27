"""An objective that is given in Python, as from a notebook: its functions, its modules, and its way to a worker."""

import io
import random
import sys
import types
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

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


def global_generators() -> dict[str, Any]:
    """Return the generators behind `random.gauss` and `numpy.random.normal`, which are seeded for each trial."""
    return {"python": getattr(random.random, "__self__"), "numpy": getattr(np.random.normal, "__self__")}  # noqa: B009


def _global_generator(name: str) -> Any:
    """Return one of this process's global generators."""
    return global_generators()[name]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles a global generator by its name. A copy, as `from random import gauss` would bring, ignores the seed."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._names = {id(generator): name for name, generator in global_generators().items()}

    def reducer_override(self, item: Any) -> Any:
        if id(item) in self._names:
            return _global_generator, (self._names[id(item)],)
        return super().reducer_override(item)


def pickled(item: Any) -> bytes:
    """Pickle any object as cloudpickle does, except for the global generators."""
    file = io.BytesIO()
    _Pickler(file).dump(item)
    return file.getvalue()


def dumps(given: Any, by_value: Iterable[types.ModuleType]) -> bytes:
    """Pickle an objective together with the user's modules as they are in memory, which is what was hashed."""
    modules = [module for module in by_value if sys.modules.get(module.__name__) is module]
    try:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        return pickled(given)
    except Exception as error:
        raise Refusal(
            f"The objective uses something that cannot be sent to a worker ({error}). Create that, or import the "
            "module that holds it, inside the function."
        ) from None
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
