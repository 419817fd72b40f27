"""The max-pooled convolution of compare-aggregate on the CPU, in loops that Numba compiles on first use.

It halves the time of a whole training. The plain equivalent, which GPUs run, is in `pooled.py`.
"""

import functools
import importlib

import torch
from torch import Tensor


def supports(x: Tensor) -> bool:
    """Return whether the compiled loops can take this tensor."""
    on_cpu = x.device.type == "cpu" and not torch.is_autocast_enabled("cpu")
    return on_cpu and x.dtype in (torch.float32, torch.float64) and _numba_is_installed()


@functools.cache
def _numba_is_installed() -> bool:
    """Return whether Numba imports. A cluster's workers get sweeper from the driver, but have their own libraries."""
    try:
        importlib.import_module("numba")
    except ImportError:
        return False
    return True
