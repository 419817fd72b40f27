"""Undoing what a trial did to a process that the next trial will use too."""

import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

_TORCH_FUNCTIONS = {
    "get_default_dtype": "set_default_dtype",
    "is_grad_enabled": "set_grad_enabled",
    "is_anomaly_enabled": "set_anomaly_enabled",
    "are_deterministic_algorithms_enabled": "use_deterministic_algorithms",
    "get_default_device": "set_default_device",
}
_CUDNN_FLAGS = ("enabled", "benchmark", "deterministic")


def _torch_settings() -> Callable[[], None]:
    """Where a trial is the first to import torch, the next one gets the defaults."""

    def read(torch: Any) -> dict[str, Any]:
        found = {name: getattr(torch, name)() for name in _TORCH_FUNCTIONS}
        with suppress(RuntimeError):  # raised where torch's older and newer switches were mixed
            found["precision"] = torch.get_float32_matmul_precision()
        return found | {name: getattr(torch.backends.cudnn, name) for name in _CUDNN_FLAGS}

    before = read(sys.modules["torch"]) if "torch" in sys.modules else None

    def restore() -> None:
        if torch := sys.modules.get("torch"):
            now = read(torch)
            defaults = (torch.float32, True, False, False, torch.device("cpu"), "highest", True, False, False)
            wanted = before or dict(zip((*_TORCH_FUNCTIONS, "precision", *_CUDNN_FLAGS), defaults))
            for name, value in wanted.items():
                if now.get(name) == value:
                    continue
                if name in _CUDNN_FLAGS:
                    setattr(torch.backends.cudnn, name, value)
                else:
                    getattr(torch, _TORCH_FUNCTIONS.get(name, "set_float32_matmul_precision"))(value)

    return restore


def _mlflow() -> Any:
    """None until it has been imported in full; the tracker's thread may be at that."""
    return sys.modules["mlflow"] if hasattr(sys.modules.get("mlflow"), "active_run") else None


def end_mlflow_runs(outer: Any = None) -> None:
    """As the end of a script would, down to the run that was open before."""
    with suppress(Exception):  # whatever the objective's own store raises
        while _mlflow() and _mlflow().active_run() not in (None, outer):
            _mlflow().end_run()


def _mlflow_settings() -> Callable[[], None]:
    outer, given = _mlflow() and _mlflow().active_run(), os.environ.get("MLFLOW_TRACKING_URI")
    uri = _mlflow().get_tracking_uri() if _mlflow() and _mlflow().is_tracking_uri_set() else given

    def restore() -> None:
        end_mlflow_runs(outer)
        if _mlflow() and _mlflow().is_tracking_uri_set() and _mlflow().get_tracking_uri() != uri:
            _mlflow().set_tracking_uri(None if uri == given else uri)

    return restore


def _variables() -> Callable[[], None]:
    before = dict(os.environ)

    def restore() -> None:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update({name: value for name, value in before.items() if os.environ.get(name) != value})

    return restore


def _logging() -> Callable[[], None]:
    root = logging.getLogger()
    handlers, level = list(root.handlers), root.level

    def restore() -> None:
        root.handlers[:] = handlers
        if root.level != level:
            root.setLevel(level)

    return restore


@contextmanager
def restored() -> Iterator[None]:
    with ExitStack() as stack, warnings.catch_warnings(), np.errstate():
        stack.callback(os.chdir, Path.cwd())
        stack.callback(sys.path.__setitem__, slice(None), list(sys.path))
        for saved in (_variables, _logging, _torch_settings, _mlflow_settings):
            stack.callback(saved())
        yield
