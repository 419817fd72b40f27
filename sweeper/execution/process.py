"""The state of the process around a trial: random generators, threads and variables."""

import functools
import gc
import importlib.metadata
import os
import platform
import random
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

_RECORDED_LIBRARIES = ("sweeper", "torch", "transformers", "ray", "optuna", "numpy", "numba")
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS")


def reseed(seed: int, threads: int) -> None:
    """Seed Python's and NumPy's global generators. If torch is imported, seed it too and set its thread count."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
        torch.set_num_threads(threads)


def thread_variables(threads: int) -> dict[str, str]:
    """Return the environment variables that limit the threads of numerical libraries when they are loaded."""
    return dict.fromkeys(_THREAD_VARIABLES, str(threads))


def child_variables() -> dict[str, str]:
    """Return this process's variables, such that another Python imports this very sweeper, also from a checkout."""
    variables = dict(os.environ)
    checkout = Path(__file__).parents[2]
    if not checkout.name.endswith("-packages"):
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(checkout), variables.get("PYTHONPATH")]))
    return variables


@contextmanager
def limited_threads(threads: int) -> Iterator[None]:
    """Limit the threads of the libraries that are loaded already, and of those that will be."""
    with environment(thread_variables(threads)), threadpool_limits(threads):
        yield


def _set_variables(values: Mapping[str, str | None]) -> None:
    """Set environment variables, and unset those whose value is None."""
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextmanager
def environment(values: Mapping[str, str | None]) -> Iterator[None]:
    """Set environment variables for a while. A value of None unsets one."""
    earlier = {name: os.environ.get(name) for name in values}
    _set_variables(values)
    try:
        yield
    finally:
        _set_variables(earlier)


@contextmanager
def gc_paused() -> Iterator[None]:
    """Turn garbage collection off for a while. Importing a large library sets off several full collections."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@functools.cache
def versions() -> dict[str, str]:
    """Return the versions of Python and of the installed libraries that can affect a result."""
    found = {"python": platform.python_version()}
    for name in _RECORDED_LIBRARIES:
        for distribution in importlib.metadata.distributions(name=name):
            found.setdefault(name, distribution.version)
    return found
