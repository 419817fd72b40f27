"""The module that a script of a W&B sweep finds as `wandb`. It gives way to the real library, if that is installed.

Otherwise it offers the basics: the trial's configuration, and a log that sweeper reads. It runs in the script's own
environment, and so imports only the standard library.
"""

import importlib.machinery
import importlib.util
import json
import os
import sys
from pathlib import Path
from typing import Any


class _Config(dict[str, Any]):
    """This replaces `wandb.config`. The sweep's values hold, whatever defaults the script sets."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self.setdefault(name, value)

    def as_dict(self) -> "dict[str, Any]":
        """Return the values as a plain dict."""
        return dict(self)

    def update(self, values: Any = (), **_: Any) -> None:  # type: ignore[override]
        """Add defaults from a dict, from pairs, or from an object such as argparse's."""
        if not isinstance(values, dict | tuple):
            values = vars(values)
        for name, value in dict(values).items():
            self.setdefault(name, value)


def _write(data: "dict[str, Any]", is_summary: bool) -> None:
    """Add a line to the log."""
    plain = {name: value.tolist() if hasattr(value, "tolist") else value for name, value in data.items()}
    with Path(os.environ["WANDB_DIR"], "stand_in.jsonl").open("a") as file:
        file.write(json.dumps([plain, is_summary], default=lambda _: None) + "\n")


def log(data: "dict[str, Any]", step: "int | None" = None, **_: Any) -> None:
    """Log metrics."""
    _write(data if step is None else {"step": step, **data}, is_summary=False)


class _Summary(dict[str, Any]):
    """This replaces `wandb.summary`. Whatever is put in is logged."""

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    def update(self, values: dict[str, Any]) -> None:  # type: ignore[override]
        super().update(values)
        _write(values, is_summary=True)


def _nothing(*_: Any, **__: Any) -> None:
    """Accept any call, and do nothing."""


config = _Config(json.loads(os.environ.get("SWEEPER_PARAMS", "{}")))
summary = _Summary()
login = finish = watch = save = define_metric = _nothing


class _Run:
    """This replaces the run that `wandb.init` returns."""

    config = config
    summary = summary
    dir = os.environ.get("SWEEPER_DIR")
    name = id = "trial"
    log = staticmethod(log)
    finish = watch = save = define_metric = __exit__ = staticmethod(_nothing)

    def __enter__(self) -> "_Run":
        return self


run = _Run()


def init(*_: Any, config: Any = None, **__: Any) -> _Run:
    """Add the script's defaults to the configuration, and return the one run."""
    run.config.update(config or {})
    return run


def _give_way() -> None:
    """Import the real library in this module's place, if there is one."""
    elsewhere = [entry for entry in sys.path if Path(entry) != Path(__file__).parent]
    spec = importlib.machinery.PathFinder.find_spec(__name__, elsewhere)
    if spec is not None and spec.loader is not None and spec.origin:  # A folder of logs has no origin.
        sys.modules[__name__] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


_give_way()
