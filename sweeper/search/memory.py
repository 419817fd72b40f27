"""The interface through which the schedule remembers results between launches, and an implementation in memory."""

from collections.abc import Mapping
from typing import Any, Protocol

from sweeper.records import TrialResult, TrialSpec


class Ledger(Protocol):
    """A store of trial results by key, and of a journal of named entries for each study."""

    def trial(self, key: str) -> TrialResult | None:
        """Return the recorded result of a trial, or None if there is none."""

    def record(self, spec: TrialSpec, result: TrialResult) -> TrialResult:
        """Record a result, and return the one that counts: another launch may have recorded its own first."""

    def entry(self, study: str, name: str) -> dict[str, Any] | None:
        """Return an entry of a study's journal, or None if there is none."""

    def journal(self, study: str, name: str, content: Mapping[str, Any], once: bool = False) -> Mapping[str, Any]:
        """Write an entry to a study's journal, and return it. With `once`, an existing entry is kept and returned."""


class InMemoryLedger:
    """A `Ledger` that writes only to memory, for simulations and dry runs.

    What it does not hold itself it reads from `fallback`, which for a dry run is the ledger on disk.
    """

    def __init__(self, fallback: Ledger | None = None) -> None:
        self.fallback = fallback
        self.trials: dict[str, TrialResult] = {}
        self.entries: dict[tuple[str, str], dict[str, Any]] = {}

    def trial(self, key: str) -> TrialResult | None:
        """Return the recorded result of a trial, or None if there is none."""
        if key not in self.trials and self.fallback is not None:
            return self.fallback.trial(key)
        return self.trials.get(key)

    def record(self, spec: TrialSpec, result: TrialResult) -> TrialResult:
        """Record a result unless the trial has one, and return the one that is kept."""
        return self.trials.setdefault(spec.key, result)

    def entry(self, study: str, name: str) -> dict[str, Any] | None:
        """Return an entry of a study's journal, or None if there is none."""
        if (study, name) not in self.entries and self.fallback is not None:
            return self.fallback.entry(study, name)
        return self.entries.get((study, name))

    def journal(self, study: str, name: str, content: Mapping[str, Any], once: bool = False) -> Mapping[str, Any]:
        """Write an entry to a study's journal, and return it. With `once`, an existing entry is kept and returned."""
        if once:
            existing = self.entry(study, name)
            if existing:
                return existing
        self.entries[study, name] = dict(content)
        return self.entries[study, name]
