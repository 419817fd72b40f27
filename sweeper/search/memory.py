"""What the schedule remembers between launches, and a ledger that keeps it in memory."""

from collections.abc import Mapping
from typing import Any, Protocol

from sweeper.records import TrialResult, TrialSpec


class Ledger(Protocol):
    def trial(self, key: str) -> TrialResult | None: ...

    def record(self, spec: TrialSpec, result: TrialResult) -> TrialResult:
        """Returns the result that counts: another launch may have recorded one first."""

    def entry(self, study: str, name: str) -> dict[str, Any] | None:
        """From a study's journal."""

    def journal(self, study: str, name: str, content: Mapping[str, Any], once: bool = False) -> Mapping[str, Any]:
        """With `once`, an entry that is there already stays, and is returned."""


class InMemory:
    """For simulations; and for dry runs, laid over the ledger on disk, which it only reads."""

    def __init__(self, below: Ledger | None = None) -> None:
        self.below = below
        self.trials: dict[str, TrialResult] = {}
        self.entries: dict[tuple[str, str], dict[str, Any]] = {}

    def trial(self, key: str) -> TrialResult | None:
        return self.trials.get(key) or (self.below.trial(key) if self.below else None)

    def record(self, spec: TrialSpec, result: TrialResult) -> TrialResult:
        return self.trials.setdefault(spec.key, result)

    def entry(self, study: str, name: str) -> dict[str, Any] | None:
        return self.entries.get((study, name)) or (self.below.entry(study, name) if self.below else None)

    def journal(self, study: str, name: str, content: Mapping[str, Any], once: bool = False) -> Mapping[str, Any]:
        self.entries[study, name] = (once and self.entry(study, name)) or dict(content)
        return self.entries[study, name]
