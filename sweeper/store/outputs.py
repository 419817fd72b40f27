"""What the final trials of commands wrote, such as models. Where `keep.gb` forces a choice, each cell's best stays."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from sweeper.errors import Refusal
from sweeper.objectives.command.working_folder import WRITTEN
from sweeper.records import Listener, Manifest, TrialResult, TrialRow
from sweeper.store.folder import Recorded
from sweeper.store.formats import MANIFEST

DROPPED = "dropped.txt"
"""Among a trial's attachments, this lists the files that were deleted for room."""
SMALL_FILE_BYTES = 100_000  # Such files, as logs and settings are, go last.
MAX_TRIALS_NAMED = 8


def files_of(attachments: Path) -> dict[Path, int]:
    """Return the size of each file that a trial wrote."""
    sizes = {}
    for name in WRITTEN:
        for folder, _, names in os.walk(attachments / name):
            for path in (Path(folder, file) for file in names):
                with suppress(OSError):
                    sizes[path] = path.lstat().st_size
    return sizes


def best_first(manifest: Manifest, finals: list[TrialRow]) -> list[TrialRow]:
    """Return a cell's complete final trials, from the best on validation to the worst."""
    by_seed = sorted(finals, key=lambda trial: trial.seed)
    metric = manifest.metric
    return manifest.mode.ranked(by_seed, lambda trial: trial.metrics[metric]) if metric else by_seed


class OutputKeeper(Listener):
    """Holds what the trials of a workspace wrote to a number of gigabytes, while a launch adds to it."""

    def __init__(self, sweep_folder: Path, gigabytes: float) -> None:
        self._sweep_folder = sweep_folder
        self._workspace = sweep_folder.parent
        self._gigabytes = gigabytes
        self._total: float | None = None
        """This is how many bytes are kept. They are counted once a trial has written something."""
        self._dropped: dict[str, int] = {}
        """This says how many bytes each trial has lost in this launch."""

    def settled(self, trial: TrialRow, result: TrialResult, params: Mapping[str, Any]) -> None:
        """Make room for what a trial has written. The sweep's list of trials must have it already."""
        if trial.reused or not trial.attachments:
            return
        added = sum(files_of(self._workspace / trial.attachments).values())
        if not added:
            return
        if self._total is None or self._total + added > self._gigabytes * 1e9:
            self._trim()
        else:
            self._total += added

    def tell(self, note: Callable[[str], None]) -> None:
        """Say what has been deleted."""
        if not self._dropped:
            return
        names = ", ".join(list(self._dropped)[:MAX_TRIALS_NAMED])
        if len(self._dropped) > MAX_TRIALS_NAMED:
            names += f" and {len(self._dropped) - MAX_TRIALS_NAMED} more"
        note(
            f"To stay within keep.gb={self._gigabytes:g}, {sum(self._dropped.values()) / 1e9:.3g} GB of files were "
            f"deleted from the trials {names}. The best trial of each cell has kept all of its own."
        )

    def _trim(self) -> None:
        """Delete files until all fit: large ones before small ones, and those of older trials first."""
        names, best = self._trials()
        sizes = {attachments: files_of(self._workspace / attachments) for attachments in names}
        self._total = sum(size for files in sizes.values() for size in files.values())
        for least in (SMALL_FILE_BYTES, 0):
            for attachments in (attachments for attachments in names if attachments not in best):
                if self._total <= self._gigabytes * 1e9:
                    return
                going = {path: size for path, size in sizes[attachments].items() if size >= least and path.exists()}
                if going:
                    self._total -= _delete(going, self._workspace / attachments)
                    self._dropped[names[attachments]] = self._dropped.get(names[attachments], 0) + sum(going.values())

    def _trials(self) -> tuple[dict[str, str], set[str]]:
        """Return the name of each trial by its attachments, the oldest first, and those that are a cell's best."""
        named = []
        best: set[str] = set()
        for manifest in self._workspace.glob(f"*/{MANIFEST}"):
            try:
                sweep = Recorded.read(manifest.parent)
            except Refusal:
                continue
            if not sweep.manifest.command:
                continue
            prefix = "" if sweep.folder == self._sweep_folder else f"{sweep.folder.name}/"
            finals: dict[int, list[TrialRow]] = {}
            for trial in sweep.trials:
                if trial.attachments and trial.state == "complete":
                    named.append((trial.started, not prefix, trial.attachments, prefix + trial.slot.id))
                    if trial.slot.role == "final":
                        finals.setdefault(trial.slot.cell, []).append(trial)
            best.update(str(best_first(sweep.manifest, trials)[0].attachments) for trials in finals.values())
        return {attachments: name for _, _, attachments, name in sorted(named)}, best


def _delete(files: Mapping[Path, int], attachments: Path) -> int:
    """Delete some of a trial's files, list them among its attachments, and return how many bytes they held."""
    with (attachments / DROPPED).open("a", errors="replace") as listed:
        for path in files:
            listed.write(f"{path.relative_to(attachments)}\n")
            path.unlink(missing_ok=True)
    return sum(files.values())
