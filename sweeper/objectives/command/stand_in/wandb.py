"""The module that a script of a W&B sweep imports in place of `wandb`.

Its configuration comes from the trial, and what it logs is printed for sweeper to read. It runs in the script's own
environment, and so imports only the standard library.
"""

import json
import os
from typing import Any


class _Config(dict[str, Any]):
    """This replaces `wandb.config`. The sweep's values hold, whatever defaults the script sets."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self.setdefault(name, value)

    def update(self, values: Any = (), **_: Any) -> None:  # type: ignore[override]
        """Add defaults from a dict, from pairs, or from an object such as argparse's."""
        if not isinstance(values, dict | tuple):
            values = vars(values)
        for name, value in dict(values).items():
            self.setdefault(name, value)


def log(data: dict[str, Any], step: int | None = None, **_: Any) -> None:
    """Print metrics as a line of JSON."""
    plain = {name: value.item() if hasattr(value, "item") else value for name, value in data.items()}
    print("\n" + json.dumps(plain if step is None else {"step": step, **plain}, default=lambda _: None), flush=True)


class _Summary(dict[str, Any]):
    """This replaces `wandb.summary`. Whatever is put in is logged."""

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    def update(self, values: dict[str, Any]) -> None:  # type: ignore[override]
        super().update(values)
        log(values)


def _nothing(*_: Any, **__: Any) -> None:
    """Accept any call, and do nothing."""


def _trial_config() -> _Config:
    """Return the trial's parameters, with dotted names as nested dicts."""
    nested = _Config()
    for name, value in json.loads(os.environ.get("SWEEPER_PARAMS", "{}")).items():
        *groups, last = name.split(".")
        holder: Any = nested
        for group in groups:
            holder = holder.setdefault(group, {})
        holder[last] = value
    return nested


config = _trial_config()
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
