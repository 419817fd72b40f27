"""This case gives the time and memory that meta-training takes to a fixed validation accuracy, for each trained part.

The steps come from the curves of `ablation=study_cheaper_training`, which is launched in `./sweeps` unless it has run
there. The time of a step and the peak memory are measured afresh, so they do not depend on what ran beside the study.
"""

from typing import Any

import pandas as pd
import torch
from benchmarks import trainers

import sweeper
from sweeper import catalog

STUDY = "study_cheaper_training"
TARGET_ACCURACY = 0.60
"""This lies just above the 58.6% that the paper's draw gives away without reading a word."""
WARM_UP_STEPS = 6
"""In bf16 the first steps compile a kernel for each shape."""
TIMED_STEPS = 6


def _step_cost(settings: dict[str, Any], device: str) -> tuple[float, float]:
    """Return the seconds of a meta-step, and the peak memory of training and validating."""
    torch.set_num_threads(1)
    trainer, batches = trainers.build(settings, device, WARM_UP_STEPS + TIMED_STEPS)
    for batch in batches[:WARM_UP_STEPS]:
        trainer.step(batch)
    seconds = trainers.seconds_per_batch(trainer.step, batches[WARM_UP_STEPS:], device)
    trainer.scores(batches[0][:1], trainer.config.select)
    return seconds, trainers.peak_memory_gb(device)


def _steps_to_target(curve: pd.DataFrame, steps_per_epoch: int) -> float:
    """Return the steps after which validation first reached the target, or infinity if it never did."""
    reached = curve[curve["val/acc"] >= TARGET_ACCURACY]
    return float(reached.step.min() * steps_per_epoch) if len(reached) else float("inf")


def measure(device: str) -> dict[str, dict[str, float]]:
    """Return each row's seconds of training to the target. The baseline is training everything."""
    spec = catalog.read_yaml(catalog.find("ablation", STUDY))
    results = sweeper.run(f"ablation={STUDY}")
    cases = {}
    for cell, (row, own_settings) in enumerate(spec["rows"].items()):
        seconds, memory_gb = trainers.in_new_process(_step_cost, spec["params"] | own_settings, device)
        curve = results.curves.query(f"cell == {cell}")
        steps = _steps_to_target(curve, spec["params"]["train.batches"])
        cases[f"meta_training_{row.replace(' ', '_')}"] = {
            "ours": steps * seconds,
            "steps": steps,
            "step_seconds": seconds,
            "memory_gb": memory_gb,
            "best_val_acc": curve["val/acc"].max(),
        }
    return {name: case | {"baseline": cases["meta_training_full"]["ours"]} for name, case in cases.items()}
