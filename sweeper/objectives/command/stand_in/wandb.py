"""What a script of a W&B sweep imports in place of `wandb`: its configuration comes from the trial, and what it logs is
printed for sweeper to read. It runs in the script's own environment, and so imports nothing else."""

import json
import os
from typing import Any


class _Config(dict[str, Any]):
    """The sweep's values hold, whatever defaults the script sets."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self.setdefault(name, value)

    def update(self, values: Any = (), **_: Any) -> None:  # type: ignore[override]
        for name, value in dict(values if isinstance(values, dict | tuple) else vars(values)).items():
            self.setdefault(name, value)


def log(data: dict[str, Any], step: int | None = None, **_: Any) -> None:
    plain = {name: value.item() if hasattr(value, "item") else value for name, value in data.items()}
    print("\n" + json.dumps(plain if step is None else {"step": step, **plain}, default=lambda _: None), flush=True)


class _Summary(dict[str, Any]):
    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    def update(self, values: dict[str, Any]) -> None:  # type: ignore[override]
        super().update(values)
        log(values)


def _nothing(*_: Any, **__: Any) -> None:
    pass


config, summary = _Config(), _Summary()
for _name, _value in json.loads(os.environ.get("SWEEPER_PARAMS", "{}")).items():
    *_groups, _last = _name.split(".")
    _holder: Any = config
    for _group in _groups:
        _holder = _holder.setdefault(_group, {})
    _holder[_last] = _value
login = finish = watch = save = define_metric = _nothing


class _Run:
    config, summary, dir, name, id = config, summary, os.environ.get("SWEEPER_DIR"), "trial", "trial"
    log = staticmethod(log)
    finish = watch = save = define_metric = __exit__ = staticmethod(_nothing)

    def __enter__(self) -> "_Run":
        return self


run = _Run()


def init(*_: Any, config: Any = None, **__: Any) -> _Run:
    run.config.update(config or {})
    return run
