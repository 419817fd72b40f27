"""Small operations that training repeats very often: moving arrays, dropout, and allocating memory."""

import ctypes
import math
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

# The numbers of two settings of glibc's mallopt(3).
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def keep_freed_memory() -> None:
    """Make glibc keep freed blocks for reuse. By default it returns them, and each step has to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        libc.mallopt(_M_MMAP_THRESHOLD, 1 << 25)


@contextmanager
def in_fp32(device: torch.device) -> Iterator[None]:
    """Compute without gradients, autocast or TF32, as is needed for a result that trials of any precision share."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = matmul.allow_tf32, cudnn.allow_tf32
    matmul.allow_tf32 = cudnn.allow_tf32 = False
    try:
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            yield
    finally:
        matmul.allow_tf32, cudnn.allow_tf32 = before


def send(array: np.ndarray, device: torch.device) -> Tensor:
    """Return the array as a tensor on the device, without making the host wait for a GPU."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def dropout(x: Tensor, rate: float, training: bool) -> Tensor:
    """Apply dropout as `F.dropout` does. On the CPU the mask comes from NumPy, seeded from torch's generator.

    Results depend on these masks, so drawing them in another way would give every trained model a new key.
    """
    if not training or rate == 0 or x.device.type != "cpu":
        return F.dropout(x, rate, training)
    generator = np.random.SFC64(int(torch.randint(2**62, ())))
    # Each 64-bit number decides four elements, with 16 bits for each.
    draws = generator.random_raw(math.ceil(x.numel() / 4)).view(np.uint16)[: x.numel()]
    mask = (draws >= round(rate * 2**16)) * np.float32(1 / (1 - rate))
    return x * torch.from_numpy(mask).view(x.shape).to(x.dtype)
