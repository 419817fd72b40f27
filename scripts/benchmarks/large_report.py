"""Writes the workspace of a large sweep without running it, so that its report can be measured."""

import json
import os
from dataclasses import asdict
from pathlib import Path

import numpy as np

from sweeper import codec
from sweeper.planning import plan_sweep
from sweeper.records import Point, Slot, TrialResult
from sweeper.search.results import trial_row
from sweeper.store.formats import MANIFEST, ROWS, write_versioned
from sweeper.store.workspace import Workspace
from sweeper.trial import items_attachment

SEEDS = 3
LENGTH = 10_000
DISTINCT_TRIALS = 16
"""The other trials' records are hard links to these, which saves the disk and changes nothing for a reader."""


def write_sweep(root: Path, cells: int) -> Path:
    """Write a sweep whose trials each have `LENGTH` reports and as many test items, and return its folder."""
    grid = {"width": list(range(cells // 10)), "depth": list(range(10))}
    plan = plan_sweep([], {"grid": grid, "seeds": SEEDS, "metric": "acc", "out": str(root)}, lambda *_: None)
    workspace = Workspace(root)
    rng = np.random.default_rng(0)
    ids = json.dumps([f"item{number}" for number in range(LENGTH)])
    curve = [Point(step, {"acc": step / LENGTH}, 0.0) for step in range(LENGTH)]
    results = []
    with workspace.held(plan.folder), (plan.folder / ROWS).open("w") as rows:
        ledger = workspace.pinned_ledger(plan.folder)
        for number in range(cells * SEEDS):
            cell, seed = divmod(number, SEEDS)
            spec = plan.cells[cell].base.trial(Slot(cell, "final", seed), seed, {})
            if number < DISTINCT_TRIALS:
                scores = (rng.random(LENGTH) < 0.7).astype(float)
                attached = {
                    f"{items_attachment('acc')}.pack": codec.pack({"ids": ids, "scores": scores, "groups": None})
                }
                results.append(
                    ledger.record(spec, TrialResult("complete", {"acc": scores.mean()}, curve, attached=attached))
                )
            result = results[number % DISTINCT_TRIALS]
            own_folder = f"ledger/0/trials/{spec.key[:2]}/{spec.key}"
            if number >= DISTINCT_TRIALS:
                _link_record(root / result.attachments, root / own_folder)
            row = trial_row(spec, TrialResult("complete", result.metrics, curve, attachments=own_folder), False, None)
            rows.write(row.line())
        write_versioned(plan.folder / MANIFEST, asdict(plan.manifest))
    return plan.folder


def _link_record(source: Path, target: Path) -> None:
    """Give a trial the record and the attachments of another. Both are named by their folder of attachments."""
    (target / "items").mkdir(parents=True)
    os.link(source.with_suffix(".json"), target.with_suffix(".json"))
    for path in (source / "items").iterdir():
        os.link(path, target / "items" / path.name)
