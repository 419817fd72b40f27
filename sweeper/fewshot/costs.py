"""Rough figures for a trial's time and memory order the trials, and decide how many fit on a machine."""

from collections.abc import Mapping
from typing import Any

from sweeper.fewshot.config import Config
from sweeper.fewshot.defaults import chosen_learner
from sweeper.fewshot.episodes import kind_of
from sweeper.fewshot.families import family_of
from sweeper.fewshot.resolved import Resolved

PROCESS_GB = 0.7
BYTES_PER_WEIGHT = 4
MEMORY_PER_FILE_BYTE = 6
USUAL_EPOCHS = 10
USUAL_TEXTS = 20
PASSES_PER_GRADIENT = 3


def relative_time(config: Config, settings: Mapping[str, Any]) -> float:
    """Return a trial's time, in units of a classical model's forward pass on one task of the usual size."""
    train = config.train
    training_tasks = 0
    if "train.lr" in settings:
        training_tasks = train.tasks * train.batches * min(train.epochs, USUAL_EPOCHS)
    if "train.inner_steps" in settings:
        passes_per_training_task = PASSES_PER_GRADIENT * (1 + PASSES_PER_GRADIENT * train.inner_steps)
    else:
        passes_per_training_task = PASSES_PER_GRADIENT * 2
    test_tasks = settings.get("eval.tasks", 1) * settings.get("eval.batches", 1)
    passes_per_test_task = 1 + PASSES_PER_GRADIENT * settings.get("eval.steps", 0)

    passes = training_tasks * passes_per_training_task + test_tasks * passes_per_test_task
    return float(family_of(config).forward_cost(settings) * passes * kind_of(config.episode).texts / USUAL_TEXTS)


def memory_gb(config: Config, resolved: Resolved) -> float:
    """Return a trial's memory: the process, the weights, the learner's copies of the trained ones, and the data."""
    weights = resolved.encoder_weights + chosen_learner(config).copies * resolved.trained_weights
    file_bytes = sum(file.stat().st_size for file in resolved.files.values())
    return PROCESS_GB + (BYTES_PER_WEIGHT * weights + MEMORY_PER_FILE_BYTE * file_bytes) / 1e9
