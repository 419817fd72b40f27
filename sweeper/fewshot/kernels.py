"""The arithmetic that training spends its time in. Each function has a plain equivalent, which GPUs use."""

import ctypes
import functools
import platform
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor
from torch.nn import functional as F

# On AMD processors, oneDNN's product is up to twice as fast as torch's default one with AVX-512, and slower without.
# It compiles a kernel for each shape, so callers round row counts up to a multiple of ROWS.
_ONEDNN = torch.backends.cpu.get_cpu_capability() == "AVX512" and hasattr(torch.ops.mkldnn, "_linear_pointwise")
ROWS = 16


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel at once, and faulting them in again can cost a third of a step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 1 << 25)


@functools.cache
def _numpy_blas() -> ThreadpoolController:
    return ThreadpoolController().select(prefix="libscipy_openblas")


def one_numpy_thread() -> AbstractContextManager[Any]:
    """NumPy's threads and torch's both spin while idle, so a step that uses both pools is slower than on one core."""
    blas = _numpy_blas()
    return blas.limit(limits=1) if any(library.num_threads > 1 for library in blas.lib_controllers) else nullcontext()


def send(array: np.ndarray, device: torch.device) -> Tensor:
    """To the device, without making the host wait for it."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def _tuned(x: Tensor) -> bool:
    return x.device.type == "cpu" and not torch.is_autocast_enabled("cpu")


def product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b.T` on the CPU, for use where no gradient is taken."""
    if _ONEDNN and a.dtype == torch.float32:
        return torch.ops.mkldnn._linear_pointwise(a.detach(), b.detach(), None, "none", [], "")  # type: ignore[no-any-return]
    return a @ b.T


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        ctx.save_for_backward(a, b)
        return product(a, b)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        a, b = ctx.saved_tensors
        return (
            _multiply(grad, b.T) if ctx.needs_input_grad[0] else None,
            _multiply(grad.T, a.T) if ctx.needs_input_grad[1] else None,
        )


_multiply: Callable[..., Tensor] = _Product.apply


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`F.linear` for `[rows, width]`, differentiable any number of times."""
    return _multiply(x, weight) + bias if _ONEDNN and _tuned(x) and len(x) >= ROWS else F.linear(x, weight, bias)


def dropout(x: Tensor, rate: float, training: bool, rows: np.ndarray | None = None) -> Tensor:
    """`F.dropout`. On the CPU the mask comes from NumPy's faster generator, seeded from torch's.

    Where `x` is some `rows` of a longer matrix, it gets the mask that they would have got there.
    """
    if not training or rate == 0 or x.device.type != "cpu":
        return F.dropout(x, rate, training)
    count = x.numel() if rows is None else (int(rows.max()) + 1) * x.shape[-1]
    bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(-(-count // 4)).view(np.uint16)[:count]
    if rows is not None:
        bits = bits.reshape(-1, x.shape[-1]).take(rows, 0)
    kept = (bits >= round(rate * 2**16)) * np.float32(1 / (1 - rate))
    return x * torch.from_numpy(kept).view(x.shape).to(x.dtype)
