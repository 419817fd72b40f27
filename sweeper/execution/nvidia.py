"""This machine's GPUs, as NVIDIA's driver lists them and as a trial's torch finds them. Nothing here imports torch."""

import os
import re
import subprocess
import sys
from typing import Any

HIDE_GPUS = {"CUDA_VISIBLE_DEVICES": ""}
PEAK_MEMORY_KEY = "gpu_gb"  # the key of a trial's peak GPU memory in its result's environment
_OTHER_FRAMEWORKS = ("jax", "tensorflow", "cupy")


def _nvidia_smi(*options: str) -> str:
    """Return what `nvidia-smi` prints, or nothing if it is missing or fails."""
    try:
        return subprocess.run(["nvidia-smi", *options], capture_output=True, text=True, timeout=20, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return ""


def names() -> list[str]:
    """Return the model name of each GPU, such as "Tesla T4"."""
    return re.findall(r"(?m)^GPU \d+: ([^(\n]*[^(\s])", _nvidia_smi("-L"))


def count() -> int:
    """Return the number of GPUs that this process may use."""
    installed = len(names())
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        return installed
    visible = [name for name in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if name.strip() not in ("", "-1")]
    return min(installed, len(visible))


def smallest_gb() -> float | None:
    """Return the memory of the smallest GPU, or None if there is none. Ray may give a trial any of a node's GPUs."""
    listing = _nvidia_smi("--query-gpu=memory.total", "--format=csv,noheader,nounits")
    mebibytes = [int(size) for size in re.findall(r"(?m)^\s*(\d+)\s*$", listing)]
    return min(mebibytes) * 2**20 / 1e9 if mebibytes else None


def why_unusable(ask_driver: bool) -> str | None:
    """Return why the torch that this process has imported cannot use a GPU, or None if no reason is known.

    With `ask_driver` the check is complete, but processes that are forked afterwards cannot use a GPU.
    """
    torch = sys.modules.get("torch")
    if torch is None or any(name in sys.modules for name in _OTHER_FRAMEWORKS):
        return None
    if not (torch.version.cuda or torch.version.hip):
        reason = f"torch {torch.__version__} is built without CUDA. Install a CUDA build"
    elif ask_driver and not torch.cuda.is_available():
        reason = (
            f"torch finds no GPU. The driver may be too old for CUDA {torch.version.cuda}, or the container may not "
            "pass the GPUs in. See `sweeper doctor`"
        )
    else:
        return None
    return f"The trial was given a GPU that it cannot use: {reason}, or set resources.gpus=0."


def used() -> dict[str, Any]:
    """Return the name of the GPU that torch has used in this process and its peak memory, for a trial's record."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return {}
    return {"card": torch.cuda.get_device_name(), PEAK_MEMORY_KEY: round(torch.cuda.max_memory_reserved() / 1e9, 3)}
