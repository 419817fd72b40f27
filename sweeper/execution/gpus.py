"""This machine's GPUs, as their driver lists them and as a trial's torch finds them. Nothing here imports torch."""

import os
import platform
import re
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

VISIBLE = "CUDA_VISIBLE_DEVICES"  # AMD's runtime obeys it too
APPLE = "Apple GPU"
PEAK_MEMORY_KEY = "gpu_gb"  # the key of a trial's peak GPU memory in its result's environment
OTHER_FRAMEWORKS = ("jax", "tensorflow", "cupy")
AMD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")
GB_PER_MIB = 2**20 / 1e9
LEAST_AMD_GB = 4.0  # a smaller one is a processor's built-in graphics
MIG_USABLE = 0.95  # of the memory in a slice's name
IN_USE_GB = 1.0  # a driver keeps less than this for itself

_GPU_LINE = re.compile(r"GPU (\d+): (.*?) \(UUID: (\S+)\)")
_MIG_LINE = re.compile(r"\s+(MIG \S*?(\d+)gb\S*)\s+Device\s+\d+: \(UUID: (\S+)\)")


@dataclass(frozen=True)
class Gpu:
    """A GPU, or a MIG slice of one."""

    id: str
    """This names it in `CUDA_VISIBLE_DEVICES`."""
    name: str
    uuid: str = ""
    free_gb: float | None = None
    used_gb: float = 0.0
    is_exclusive: bool = False
    """If true, only one process at a time may use it."""

    @property
    def is_taken(self) -> bool:
        """Whether other programs hold most of its memory, or hold it exclusively."""
        return self.used_gb > IN_USE_GB and (self.is_exclusive or self.used_gb > (self.free_gb or 0))


def nvidia_smi(*options: str) -> str:
    """Return what `nvidia-smi` prints, or nothing if it is missing or fails."""
    try:
        return subprocess.run(["nvidia-smi", *options], capture_output=True, text=True, timeout=20, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return ""


def installed() -> list[Gpu]:
    """Return all GPUs of this machine."""
    if sys.platform == "darwin" and platform.machine() == "arm64":
        return [Gpu("0", APPLE)]
    return _nvidia_gpus() or _amd_gpus()


def visible() -> list[Gpu]:
    """Return the GPUs that this process's variables let it use."""
    found = installed()
    selection = os.environ.get(VISIBLE, os.environ.get("HIP_VISIBLE_DEVICES", os.environ.get("ROCR_VISIBLE_DEVICES")))
    if selection is None:
        return found
    entries = [name.strip() for name in selection.split(",")]
    names = list(takewhile(lambda name: name not in ("", "-1", "NoDevFiles"), entries))
    named = [next((gpu for gpu in found if _is_named(gpu, name)), None) for name in names]
    if None in named:  # a container or a job may number its GPUs otherwise than the driver
        return [replace(gpu, id=name) for gpu, name in zip(found, names)]
    return [gpu for gpu in named if gpu]


def available(gpus: list[Gpu]) -> list[Gpu]:
    """Leave out the GPUs that other programs have taken, unless all are taken."""
    return [gpu for gpu in gpus if not gpu.is_taken] or gpus


def least_free_gb(gpus: Sequence[Gpu]) -> float | None:
    """Return the free memory of the fullest GPU, or None if it is unknown. Ray may give a trial any of them."""
    return min((gpu.free_gb for gpu in gpus if gpu.free_gb), default=None)


def showing_only(ids: tuple[str, ...]) -> dict[str, str]:
    """Return the variables under which a process sees only these GPUs."""
    if not ids or VISIBLE in os.environ:
        return {VISIBLE: ",".join(ids)}
    return {VISIBLE: ",".join(ids), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}  # the order in which the driver numbers them


def _is_named(gpu: Gpu, name: str) -> bool:
    """Return whether an entry of `CUDA_VISIBLE_DEVICES`, an index or the start of a UUID, stands for a GPU."""
    return name == gpu.id or (not name.isdigit() and gpu.uuid.startswith(name))


def _nvidia_gpus() -> list[Gpu]:
    """Return the NVIDIA GPUs. One that is divided by MIG counts as its slices."""
    listing = nvidia_smi("-L").splitlines()
    if not listing:
        return []
    query = nvidia_smi("--query-gpu=memory.free,memory.total,compute_mode", "--format=csv,noheader,nounits")
    states = iter(query.splitlines())
    found: list[Gpu] = []
    whole = None
    for line in listing:
        if match := _GPU_LINE.match(line):
            state = next(states, "")
            sizes = [int(size) * GB_PER_MIB for size in re.findall(r"\d+", state)]
            free_gb = sizes[0] if sizes else None
            used_gb = sizes[-1] - sizes[0] if sizes else 0.0
            whole = Gpu(match[1], match[2], match[3], free_gb, used_gb, is_exclusive="exclusive" in state.lower())
            found.append(whole)
        elif whole and (match := _MIG_LINE.match(line)):
            if whole in found:
                found.remove(whole)
            found.append(Gpu(match[3], f"{whole.name} {match[1]}", match[3], MIG_USABLE * int(match[2])))
    return found


def _amd_gpus() -> list[Gpu]:
    """Return the AMD GPUs that the kernel's compute driver lists."""
    found: list[Gpu] = []
    for node in sorted(AMD_NODES.glob("[0-9]*"), key=lambda node: int(node.name)):
        with suppress(OSError, KeyError):  # a job may read only the nodes that it was given
            if _properties(node)["simd_count"] != "0":
                memory_gb = int(_properties(node / "mem_banks/0")["size_in_bytes"]) / 1e9
                found.append(Gpu(str(len(found)), "AMD GPU", free_gb=memory_gb))
    return [gpu for gpu in found if (gpu.free_gb or 0) >= LEAST_AMD_GB]


def _properties(folder: Path) -> dict[str, str]:
    """Return the names and values that the kernel lists in a folder's file of properties."""
    return dict(re.findall(r"(?m)^(\w+) (\d+)$", (folder / "properties").read_text()))


def why_unusable(ask_driver: bool) -> str | None:
    """Return why the torch that this process has imported cannot use a GPU, or None if no reason is known.

    With `ask_driver` the check is complete, but processes that are forked afterwards cannot use a GPU.
    """
    torch = sys.modules.get("torch")
    if torch is None or any(name in sys.modules for name in OTHER_FRAMEWORKS) or torch.backends.mps.is_available():
        return None
    if not (torch.version.cuda or torch.version.hip):
        return f"torch {torch.__version__} is built without CUDA. Install a CUDA build"
    if ask_driver and not torch.cuda.is_available():
        return (
            f"torch finds no GPU. The driver may be too old for CUDA {torch.version.cuda}, or the container may not "
            "pass the GPUs in. Install a torch that suits the driver"
        )
    return None


def used() -> dict[str, Any]:
    """Return the name of the GPU that torch has used in this process and its peak memory, for a trial's record."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return {}
    return {"card": torch.cuda.get_device_name(), PEAK_MEMORY_KEY: round(torch.cuda.max_memory_reserved() / 1e9, 3)}
