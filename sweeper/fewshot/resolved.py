"""The checks of one configuration collect their findings in one value."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass
class Resolved:
    """Each check adds to this in turn. The fields that it shares with `sweeper.Checked` mean the same."""

    params: dict[str, Any]
    files: dict[str, Path] = field(default_factory=dict)
    fingerprint: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    caption: list[str] = field(default_factory=list)
    work_left: float = 1.0
    encoder_weights: int = 0
    """The encoder has about this many parameters."""
    trained_weights: int = 0
    """About this many of them train or adapt."""
