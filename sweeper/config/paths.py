"""Makes the paths in a spec absolute, because trials run in other folders and spec.yaml is launched from anywhere."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sweeper import catalog
from sweeper.config.draft import Draft
from sweeper.config.spec import ROW, Spec
from sweeper.errors import Refusal, nearest
from sweeper.storage import expanded, is_address
from sweeper.trial import Objective


def workspace_location(draft: Draft) -> str:
    """Return `out` as an address or an absolute path."""
    out = str(draft.settings.get("out", "sweeps"))
    if is_address(out):
        return out
    origin = draft.origins.get("out", Path.cwd())
    if "runtime_resources" in origin.parts:  # This is a Ray job's working folder, which Ray deletes afterwards.
        origin = Path.home()
    return str((origin / expanded(out)).resolve())


def with_absolute_paths(spec: Spec, draft: Draft, objective: Objective) -> tuple[Spec, dict[str, str]]:
    """Return the spec with absolute paths, and a mapping from each of those to how it was written."""
    parameters = [*spec.params, *spec.grid, *draft.set_by_rows]
    for name in spec.files:
        if name not in parameters and not spec.command:
            raise Refusal(f"files: {name} is not a parameter. {nearest(name, parameters)}")
    paths = _PathResolver(spec.files, draft.origins, objective, resolves_lists=not spec.command)
    resolved = {
        "params": {name: paths.value(name, value) for name, value in spec.params.items()},
        "grid": paths.rule(spec.grid),
        "rows": {name: paths.row(row) for name, row in spec.rows.items()},
        "when": {name: paths.rule(rule) for name, rule in spec.when.items()},
        "unset": {name: paths.rule(rule) for name, rule in spec.unset.items()},
        "exclude": [paths.rule(rule) for rule in spec.exclude],
        "baseline": paths.rule(spec.baseline) if isinstance(spec.baseline, dict) else spec.baseline,
    }
    return spec.model_copy(update=resolved), paths.written


@dataclass
class _PathResolver:
    """Replaces each value that names an existing file by its absolute path."""

    required: list[str]
    """These parameters must name a file."""
    origins: Mapping[str, Path]
    objective: Objective
    resolves_lists: bool
    """A value may be a list of files. A command finds those in its own copy of the project instead."""
    written: dict[str, str] = field(default_factory=dict)

    def rule(self, rule: Mapping[str, Any]) -> dict[str, Any]:
        """Resolve a mapping that gives each parameter one value or a list of them."""
        resolved = {}
        for name, given in catalog.flatten(rule).items():
            if isinstance(given, list):
                resolved[name] = [self.value(name, value) for value in given]
            else:
                resolved[name] = self.value(name, given)
        return resolved

    def row(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """Resolve a row, whose paths start from the file that has the rows."""
        return {name: self.value(name, value, self.origins.get(ROW)) for name, value in row.items()}

    def value(self, name: str, value: Any, origin: Path | None = None) -> Any:
        """Resolve one value of the parameter `name`. In `file.py:Class`, only the file is a path."""
        if isinstance(value, list) and self.resolves_lists:
            return [self.value(name, item, origin) for item in value]
        if not isinstance(value, str) or not value:
            return value
        if name not in self.required and not self.objective.may_name_file(name, value):
            return value
        file = re.sub(r"(?<=\.py):\w+$", "", value)
        try:
            path = (origin or self.origins.get(name, Path.cwd())) / expanded(file)
            exists = path.exists()
        except OSError:
            raise Refusal(f"{name}={value[:200]} is not a usable path.") from None
        if not exists:
            if name in self.required:
                raise Refusal(f"{name}={value}: there is no file or folder {path}.")
            return value
        absolute = str(path.resolve()) + value.removeprefix(file)
        self.written[absolute] = value
        return absolute
