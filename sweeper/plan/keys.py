"""Has the objective check one set of parameters, and derives the keys of its trials."""

import copy
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from sweeper import file_places, storage
from sweeper.errors import Refusal
from sweeper.objectives.command.objective import Command
from sweeper.objectives.inputs import Inputs
from sweeper.records import Slot, TrialSpec
from sweeper.trial import DATA, Checked, Context, Objective, Params, Role


@dataclass(frozen=True)
class Configuration:
    """One set of parameters as the objective resolved it. With a seed and a role, it makes a trial."""

    checked: Checked
    files: dict[str, Path]
    """These parameters name input files."""
    fit_params: dict[str, Any]
    """The objective's `fit` receives these."""
    identity: str
    """This hashes the parameters, the content of files and the objective's version, but no path, resource or name."""
    fit_identity: str | None
    """This is the same hash for `fit` alone. An objective without `fit` has none."""
    fingerprint: str
    """This hashes what the result depends on beside parameters and code, such as the data."""

    @cached_property
    def params(self) -> dict[str, Any]:
        """Return the parameters that a trial receives."""
        return dict(self.checked.params)

    def key(self, seed: int, role: Role) -> str:
        """Return the key under which the ledger has the trial of this seed and role."""
        return storage.digest([self.identity, seed, role])

    def trial(self, slot: Slot, seed: int, values: dict[str, Any]) -> TrialSpec:
        """Return the trial that runs this configuration. `values` are those of its parameters that a search chose."""
        key = self.key(seed, "search" if slot.role == "search" else "final")
        return TrialSpec(
            slot=slot,
            seed=seed,
            values=values,
            key=key,
            checkpoint_key=key,
            fit_key=storage.digest([self.fit_identity, seed]) if self.fit_identity else None,
            params=self.params,
            fit_params=self.fit_params,
            files=self.files,
            cost=self.checked.cost,
        )


@dataclass
class Resolver:
    """Turns the parameters that a spec or a search gives into a `Configuration`."""

    objective: Objective
    version: Any
    """This stands for the objective's code in keys."""
    context: Context
    files: list[str]
    """The spec says that these parameters name input files."""
    inputs: Inputs
    command: Command | None = None
    """A command keys and sends its files itself."""
    live: bool = False
    """Trials are running, so an input file may have been edited since the cells were planned."""

    def __call__(self, given: Mapping[str, Any]) -> Configuration:
        """Return the configuration. While trials run, the objective checks the launch's copy of an edited file."""
        if not self.live or self.objective.check is None:
            return self._resolve(given)
        while True:
            self.inputs.changed()  # This brings `inputs.edited` up to date.
            configuration = self._resolve(self._with_copies_of_edited_files(given))
            if not self.inputs.changed():
                return configuration

    def _with_copies_of_edited_files(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the parameters with the path of each edited file replaced by that of its unedited copy."""
        copies = {str(original): str(copied) for original, copied in self.inputs.edited.items()}
        moved: dict[str, str] = {}
        for name, value in given.items():
            moved |= {
                place: copies[text] for place, text in file_places.texts_in(name, value).items() if text in copies
            }
        return file_places.filled(given, moved, all_params=given)

    def _resolve(self, given: Mapping[str, Any]) -> Configuration:
        """Check the parameters, and hash them with their input files."""
        checked = self._check(given)
        if self.command:
            files, file_hashes = self.command.inputs(checked.params)
        else:
            files = self._input_files(checked)
            file_hashes = {name: self._hash_file(name, path) for name, path in files.items()}
        fit_params = _fit_params(checked)
        try:
            json.dumps([dict(checked.params), fit_params, dict(checked.fingerprint)], sort_keys=True)
        except (TypeError, ValueError) as error:
            raise Refusal(f"Parameters must be numbers, strings, or lists and mappings of them: {error}.") from None

        def identity(stage: str, params: Mapping[str, Any]) -> str:
            """Return the hash of a stage that receives `params`. A file counts by its content, not by its path."""
            keyed = file_places.filled(params, file_hashes, all_params=checked.params)
            # JSON writes a tuple as a list, so the two would otherwise share a key.
            tuples = [repr(given[name]) for name in sorted(given) if name in params and _contains_tuple(given[name])]
            return storage.digest([stage, self.version, keyed, dict(checked.fingerprint), *tuples])

        return Configuration(
            checked=checked,
            files=files,
            fit_params=fit_params,
            identity=identity("trial", dict(checked.params)),
            fit_identity=identity("fit", fit_params) if self.objective.fit else None,
            fingerprint=storage.digest([file_hashes, dict(checked.fingerprint)]),
        )

    def _check(self, given: Mapping[str, Any]) -> Checked:
        """Run the objective's check, if it has one, on a copy of the parameters."""
        if self.objective.check is None:
            return Checked(given)
        try:
            checked = self.objective.check(Params(copy.deepcopy(dict(given))), self.context)
        except ValueError as error:
            raise Refusal(str(error)) from None
        return checked or Checked(given)

    def _input_files(self, checked: Checked) -> dict[str, Path]:
        """Return the files that the spec lists, `data` if it is a path, and the files that the check reports."""
        files = {}
        for name in dict.fromkeys([*self.files, DATA]):
            for place, text in file_places.texts_in(name, checked.params.get(name)).items():
                if name in self.files or (Path(text).is_absolute() and Path(text).exists()):
                    files[place] = Path(text)
        return files | {name: Path(path).resolve() for name, path in checked.files.items()}

    def _hash_file(self, name: str, path: Path) -> str:
        """Return the hash of the file or folder that the parameter `name` stands for."""
        try:
            return self.inputs.digest(path)
        except OSError as error:
            raise Refusal(f"{name}: cannot read {path}: {error.strerror}.") from None


def _fit_params(checked: Checked) -> dict[str, Any]:
    """Return the parameters of `fit`: all, those that the check gave with values, or the names and groups it listed."""
    if checked.fit is None:
        return dict(checked.params)
    if isinstance(checked.fit, Mapping):
        return dict(checked.fit)
    groups = tuple(f"{name}." for name in checked.fit)
    return {name: value for name, value in checked.params.items() if f"{name}.".startswith(groups)}


def _contains_tuple(value: Any) -> bool:
    """Return whether a value is a tuple, or has one at any depth."""
    if isinstance(value, dict):
        return any(map(_contains_tuple, value.values()))
    if isinstance(value, list):
        return any(map(_contains_tuple, value))
    return isinstance(value, tuple)
