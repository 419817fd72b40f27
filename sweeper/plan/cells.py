"""The plan of a sweep: all of its cells, checked, each with the study that tunes it."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from sweeper import storage
from sweeper.config.spec import Spec
from sweeper.objectives.source import Source
from sweeper.plan.keys import Configuration, Resolver
from sweeper.plan.manifest import build_manifest
from sweeper.plan.scoring import Scoring
from sweeper.plan.space import CellSpace, StudyPlan
from sweeper.records import Manifest
from sweeper.trial import Objective


@dataclass(frozen=True)
class Cell:
    """One point of an ablation."""

    axes: dict[str, Any]
    """These are its values on the axes that apply to it."""
    given: dict[str, Any]
    """These are all the parameters that the spec sets for it, before the objective adds its defaults."""
    space: CellSpace
    """This is the search space as it applies to this cell."""
    condition: dict[str, Any]
    """It is compared only with cells that have the same condition."""
    study: StudyPlan | None = None
    baseline: bool = False

    @property
    def base(self) -> Configuration:
        """Return the cell's configuration before any search changes it."""
        return self.space.base


@dataclass(frozen=True)
class Plan:
    """Everything that a launch needs to know before it runs a trial."""

    spec: Spec
    source: Source
    objective: Objective
    resolve: Resolver
    """Call this with parameters to have them checked and keyed."""
    cells: list[Cell]
    scoring: Scoring
    preview: bool
    written: dict[str, str]
    """This maps each absolute path in the spec to how it was written."""
    warnings: list[str]

    @property
    def seeds(self) -> range:
        """Return every seed that a cell's final trials may use."""
        return range(self.spec.first_seed, self.spec.first_seed + self.spec.most_seeds)

    @property
    def studies(self) -> list[StudyPlan]:
        """Return each study once, also if several cells share it."""
        return [cell.study for index, cell in enumerate(self.cells) if cell.study and cell.study.cell == index]

    @cached_property
    def manifest(self) -> Manifest:
        """Return the description of the sweep that is stored with its results."""
        return build_manifest(self)

    @property
    def folder(self) -> Path:
        """Return the sweep's folder, which is named after its name and id."""
        name = re.sub(r"[^\w.-]+", "-", self.spec.name).strip("-.")[:60] or "sweep"
        return storage.local_workspace(self.spec.out) / f"{name}-{self.manifest.id[:8]}"

    def spec_content(self) -> dict[str, Any]:
        """Return the content of a file that launches this sweep. Where it ran is left out: that may hold secrets."""
        content = self.spec.model_dump(exclude_defaults=True, by_alias=True, exclude={"out", "ray", "runner", "time"})
        for name, rule in content.pop("when", {}).items():
            content["grid"][name] = {"values": content["grid"][name], "when": rule}
        return {"format": self.spec.format, "name": self.spec.name, **content, "seeds": self.spec.seeds}
