"""A transformer takes as many tasks at once as its GPU has room for.

The room follows from the kind of GPU and not from what is free, since dropout's masks depend on the groups.
"""

import math
from typing import NamedTuple

import torch

from sweeper.fewshot.config import Config

GPU_SHARE = 1 / 8
"""A trial is given at least this share of a GPU, unless the user sets another."""
BYTES_PER_NUMBER = 4
OUTER_COPIES = 3
"""Each trained weight has a gradient, and Adam's two moments."""
INNER_COPIES = 5
"""An inner step holds about this many copies of a task's weights, and so does Adam while it adapts them."""
KEPT_PER_STATE = 30
"""In each pass, a layer that trains keeps about this many numbers for each one of its output."""


class Needs(NamedTuple):
    """A model's memory follows from these counts of numbers."""

    weights: int
    trained_weights: int
    adapted_weights: int
    """Each task has a copy of these. That leaves out the word table, of which a task reads few rows."""
    states_per_pair: float
    """The layers that train put out this many for a pair of texts of the mean length."""


def gpu_memory(device: torch.device) -> int:
    """Return the bytes of memory that a CUDA device has in all, or 0 for any other device."""
    if device.type != "cuda":
        return 0
    return int(torch.cuda.get_device_properties(device).total_memory)


def group_size(needs: Needs, config: Config, device: torch.device, tasks: int, own_weights: bool) -> int:
    """Return how many tasks to take at once, so that a batch falls into few groups of about one size."""
    inner_steps = config.train.inner_steps if own_weights else 0
    # An inner step passes over the support set twice: for its loss, and for that loss's gradient.
    pairs = config.episode.support * max(1, 2 * inner_steps) + config.episode.query
    per_task = KEPT_PER_STATE * needs.states_per_pair * pairs + INNER_COPIES * needs.adapted_weights * inner_steps
    room = GPU_SHARE * gpu_memory(device) / BYTES_PER_NUMBER - needs.weights - OUTER_COPIES * needs.trained_weights
    groups = math.ceil(tasks / max(1, room // per_task))
    return math.ceil(tasks / groups)
