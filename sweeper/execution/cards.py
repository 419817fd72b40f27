"""This machine's GPUs, as the driver lists them and as a trial's torch finds them. Nothing here imports torch."""

import os
import re
import subprocess
import sys
from contextlib import suppress
from typing import Any

HIDDEN = {"CUDA_VISIBLE_DEVICES": ""}
PEAK = "gpu_gb"  # in a result's environment
_OTHER_FRAMEWORKS = ("jax", "tensorflow", "cupy")


def _listed(*options: str) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(["nvidia-smi", *options], capture_output=True, text=True, timeout=20, check=True).stdout
    return ""


def names() -> list[str]:
    return re.findall(r"(?m)^GPU \d+: ([^(\n]*[^(\s])", _listed("-L"))


def count() -> int:
    found = len(names())
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        found = min(found, sum(name.strip() not in ("", "-1") for name in visible.split(",")))
    return found


def smallest_gb() -> float | None:
    """Ray chooses among a node's cards, so a share must suit the smallest."""
    sizes = re.findall(r"(?m)^\s*(\d+)\s*$", _listed("--query-gpu=memory.total", "--format=csv,noheader,nounits"))
    return min(map(int, sizes)) * 2**20 / 1e9 if sizes else None


def unusable(ask_driver: bool) -> str | None:
    """Why the torch that this process has imported cannot use a card. Asking the driver keeps forks from using one."""
    torch = sys.modules.get("torch")
    if torch is None or any(name in sys.modules for name in _OTHER_FRAMEWORKS):
        return None
    if not (torch.version.cuda or torch.version.hip):
        why = f"torch {torch.__version__} is built without CUDA. Install a CUDA build"
    elif ask_driver and not torch.cuda.is_available():
        why = (
            f"torch finds no card. The driver may be too old for CUDA {torch.version.cuda}, or the container may not "
            "pass the cards in. See `sweeper doctor`"
        )
    else:
        return None
    return f"The trial was given a GPU that it cannot use: {why}, or set resources.gpus=0."


def used() -> dict[str, Any]:
    """The card that torch has used in this process, and the most memory that it held there."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return {}
    return {"card": torch.cuda.get_device_name(), PEAK: round(torch.cuda.max_memory_reserved() / 1e9, 3)}
