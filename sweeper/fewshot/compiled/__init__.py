"""Fast CPU paths for the small models, whose steps are otherwise bound by hundreds of small operations.

Matrix products go to NumPy or oneDNN, and the rest to loops that Numba compiles on first use. The matching network's
gradients are written out, and of first order only. The plain equivalents are in `models/matching.py`,
`models/compare_aggregate.py`, `pooled.py` and `torch.optim.Adam`.
"""

import functools
import importlib
from types import ModuleType

import torch
from torch import Tensor


@functools.cache
def loops() -> ModuleType:
    """Imported late, so that other models do not pay for Numba."""
    return importlib.import_module(f"{__name__}.numba_loops")


@functools.cache
def _installed() -> bool:
    try:
        importlib.import_module("numba")
    except ImportError:  # a cluster's workers get sweeper from the driver, but keep their own libraries
        return False
    return True


def serves(x: Tensor, *also: torch.dtype) -> bool:
    """Whether `x` can take these paths. Some take other types than float32 `also`."""
    plain = x.device.type == "cpu" and not torch.is_autocast_enabled("cpu")
    return plain and x.dtype in (torch.float32, *also) and _installed()
