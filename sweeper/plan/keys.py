"""One configuration as the objective resolved it, and the keys of its trials."""

import copy
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from sweeper import storage
from sweeper.errors import Refusal
from sweeper.objectives.inputs import Inputs
from sweeper.records import Slot, TrialSpec
from sweeper.trial import DATA, Checked, Context, Objective, Params, Role


@dataclass(frozen=True)
class Configuration:
    checked: Checked
    files: dict[str, Path]
    fit_params: dict[str, Any]
    identity: str
    """Parameters, the content of files, and the objective's version; no paths, resources or names."""
    fit_identity: str | None
    fingerprint: str

    @cached_property
    def params(self) -> dict[str, Any]:
        return dict(self.checked.params)

    def key(self, seed: int, role: Role) -> str:
        return storage.digest([self.identity, seed, role])

    def trial(self, slot: Slot, seed: int, values: dict[str, Any]) -> TrialSpec:
        fit_key = self.fit_identity and storage.digest([self.fit_identity, seed])
        key = self.key(seed, "search" if slot.role == "search" else "final")
        return TrialSpec(
            slot, seed, values, key, key, fit_key, self.params, self.fit_params, self.files, self.checked.cost
        )


def _has_tuple(value: Any) -> bool:
    """JSON would write it as a list."""
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return isinstance(value, tuple) or any(map(_has_tuple, parts))


class Resolver:
    def __init__(self, objective: Objective, version: Any, context: Context, files: list[str], inputs: Inputs) -> None:
        """`version` stands for the objective's code."""
        self.objective, self.version, self.context, self.files, self.inputs = objective, version, context, files, inputs
        self.live = False
        """Set once trials run: a file that a check reads may then have changed since the cells were planned."""

    def __call__(self, given: Mapping[str, Any]) -> Configuration:
        if not self.live or self.objective.check is None:
            return self._resolve(given)
        while True:
            self.inputs.changed()
            moved = {str(path): str(copy) for path, copy in self.inputs.edited.items()}
            found = self._resolve({k: moved.get(v, v) if isinstance(v, str) else v for k, v in given.items()})
            if not self.inputs.changed():
                return found

    def _resolve(self, given: Mapping[str, Any]) -> Configuration:
        checked = self._check(given)
        params = dict(checked.params)
        files = {name: Path(params[name]) for name in self.files if isinstance(params.get(name), str)}
        if isinstance(data := params.get(DATA), str) and Path(data).is_absolute() and Path(data).exists():
            files[DATA] = Path(data)
        files |= {name: Path(path).resolve() for name, path in checked.files.items()}
        content = {name: self._digest(name, path) for name, path in files.items()}
        fit = checked.fit if checked.fit is not None else params
        fit_params = (
            dict(fit)
            if isinstance(fit, Mapping)
            else {
                name: value for name, value in params.items() if any(f"{name}.".startswith(f"{part}.") for part in fit)
            }
        )

        def identity(values: Mapping[str, Any], stage: str) -> str:
            keyed = {
                **values,
                **{name: found for name, found in content.items() if name in values or name not in params},
            }
            tuples = [repr(v) for name, v in sorted(given.items()) if name in values and _has_tuple(v)]
            return storage.digest([stage, self.version, keyed, dict(checked.fingerprint), *tuples])

        try:
            json.dumps([params, fit_params, dict(checked.fingerprint)], sort_keys=True)
        except (TypeError, ValueError) as error:
            raise Refusal(f"Parameters must be numbers, strings, or lists and mappings of them: {error}.") from None
        fit_identity = identity(fit_params, "fit") if self.objective.fit else None
        fingerprint = storage.digest([content, dict(checked.fingerprint)])
        return Configuration(checked, files, fit_params, identity(params, "trial"), fit_identity, fingerprint)

    def _check(self, given: Mapping[str, Any]) -> Checked:
        if self.objective.check is None:
            return Checked(given)
        try:
            return self.objective.check(Params(copy.deepcopy(dict(given))), self.context) or Checked(given)
        except ValueError as error:
            raise Refusal(str(error)) from None

    def _digest(self, name: str, path: Path) -> str:
        try:
            return self.inputs.digest(path)
        except OSError as error:
            raise Refusal(f"{name}: cannot read {path}: {error.strerror}.") from None
