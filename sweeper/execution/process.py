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

import numpy as np
from threadpoolctl import threadpool_limits

_LIBRARIES = ("sweeper", "torch", "transformers", "ray", "optuna", "numpy", "numba")


def reseed(seed: int, threads: int) -> None:
    """A reused worker must not carry one trial's random state into the next."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
        torch.set_num_threads(threads)


def thread_variables(threads: int) -> dict[str, str]:
    return dict.fromkeys(
        ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"), str(threads)
    )


@contextmanager
def limited_threads(threads: int) -> Iterator[None]:
    """For libraries that are loaded already, and for those that will be."""
    with environment(thread_variables(threads)), threadpool_limits(threads):
        yield


@contextmanager
def environment(values: Mapping[str, str | None]) -> Iterator[None]:
    def apply(chosen: Mapping[str, str | None]) -> None:
        for name, value in chosen.items():
            os.environ.pop(name, None) if value is None else os.environ.update({name: value})

    before = {name: os.environ.get(name) for name in values}
    apply(values)
    try:
        yield
    finally:
        apply(before)


@contextmanager
def uncollected() -> Iterator[None]:
    """Without garbage collection. Importing a large library sets off several full ones."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


@functools.cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in _LIBRARIES:
        for distribution in importlib.metadata.distributions(name=name):
            found.setdefault(name, distribution.version)
    return found
