"""The state of the process around a trial: random generators, threads, variables and output."""

import functools
import importlib.metadata
import io
import os
import platform
import random
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO

import numpy as np
from threadpoolctl import threadpool_limits

LOG_CHARACTERS = 50_000
_LIBRARIES = ("sweeper", "torch", "transformers", "ray", "optuna", "numpy", "numba")


def reseed(seed: int, threads: int) -> None:
    """A reused worker must not carry one trial's random state into the next."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
        torch.set_num_threads(threads)


@contextmanager
def limited_threads(threads: int) -> Iterator[None]:
    """For libraries that are loaded already, and for those that will be."""
    names = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS")
    with environment(dict.fromkeys(names, str(threads))), threadpool_limits(threads):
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


class Tee(io.TextIOBase):
    """Copies into the log of whichever trial is running, since logging handlers hold on to the first one they meet."""

    log = ""

    def __init__(self, stream: IO[str]) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        Tee.log = Tee.log[-LOG_CHARACTERS:] + text if len(Tee.log) > 2 * LOG_CHARACTERS else Tee.log + text
        return self.stream.write(text)

    def flush(self) -> None:
        if not self.stream.closed:
            self.stream.flush()

    def fileno(self) -> int:
        return self.stream.fileno()


@functools.cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in _LIBRARIES:
        for distribution in importlib.metadata.distributions(name=name):
            found.setdefault(name, distribution.version)
    return found
