"""The memory and the GPUs that a trial's processes use, measured from outside, so that it works for any program."""

import re
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from sweeper.execution import gpus

GPU_DEVICES = ("/dev/nvidia", "/dev/kfd", "/dev/dxg", "/dev/dri/")
SHORTEST_PAUSE = 0.1  # CUDA takes longer than this to start
LONGEST_PAUSE = 5.0
PAUSE_PER_SECOND = 0.05  # the longer a trial has run, the less often it is looked at
DRIVER_SECONDS = 1.0  # at least, between two calls of nvidia-smi


def memory_gb(process_id: int) -> float:
    """Return the resident memory of a process and its descendants."""
    total = 0
    for process in _with_descendants(process_id):
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total / 1e9


def out_of_memory_kills() -> int:
    """Return how many processes the kernel has killed for memory since it started, or 0 where it does not say."""
    with suppress(OSError, IndexError):
        return int(re.findall(r"(?m)^oom_kill (\d+)", Path("/proc/vmstat").read_text())[0])
    return 0


class GpuWatch:
    """Follows, in a thread, whether a process and its descendants use a GPU, and how much of its memory."""

    def __init__(self, process_id: int) -> None:
        self._process_id = process_id
        self._peak_gb = 0.0
        self._may_have_used_gpu = sys.platform != "linux"  # elsewhere, open devices cannot be listed
        self._stopped = threading.Event()
        threading.Thread(target=self._watch, name="gpu-watch", daemon=True).start()

    def stop(self) -> float | None:
        """Return the most GPU memory that was seen: 0 if no GPU was touched, and None if the amount is unknown."""
        self._stopped.set()
        self._look_for_open_devices()
        if self._peak_gb or not self._may_have_used_gpu:
            return round(self._peak_gb, 3)
        return None

    def _watch(self) -> None:
        """Look again and again, until stopped."""
        began = asked = time.monotonic()
        self._look_for_open_devices()
        others = set(_gpu_memory_by_process())
        while not self._stopped.wait(_pause_after(time.monotonic() - began)):
            own = self._look_for_open_devices()
            if time.monotonic() - asked < DRIVER_SECONDS:
                continue
            asked = time.monotonic()
            used_gb = _gpu_memory_by_process()
            self._peak_gb = max(self._peak_gb, sum(used_gb.get(process_id, 0) for process_id in own))
            if used_gb.keys() - others:  # it may be the trial's all the same, as when that starts a container
                self._may_have_used_gpu = True

    def _look_for_open_devices(self) -> list[int]:
        """Note whether one of the processes has a GPU open, and return their ids."""
        process_ids = [process.pid for process in _with_descendants(self._process_id)]
        if not self._may_have_used_gpu and any(map(_has_gpu_open, process_ids)):
            self._may_have_used_gpu = True
        return process_ids


def _pause_after(seconds: float) -> float:
    """Return how long to wait before looking again at a trial that has run for so long."""
    return min(LONGEST_PAUSE, max(SHORTEST_PAUSE, PAUSE_PER_SECOND * seconds))


def _with_descendants(process_id: int) -> list[psutil.Process]:
    """Return a process and all its descendants, or nothing if it has ended."""
    try:
        process = psutil.Process(process_id)
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []


def _has_gpu_open(process_id: int) -> bool:
    """Return whether a process has a GPU's device file open."""
    with suppress(OSError):
        for descriptor in Path(f"/proc/{process_id}/fd").iterdir():
            with suppress(OSError):
                if str(descriptor.readlink()).startswith(GPU_DEVICES):
                    return True
    return False


def _gpu_memory_by_process() -> dict[int, float]:
    """Return the GB that each process holds on NVIDIA GPUs. An amount that the driver does not tell counts as 0."""
    listing = gpus.nvidia_smi("--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits")
    used_gb: dict[int, float] = {}
    for process_id, mebibytes in re.findall(r"(?m)^(\d+), *(\d*)", listing):
        used_gb[int(process_id)] = used_gb.get(int(process_id), 0) + int(mebibytes or 0) * gpus.GB_PER_MIB
    return used_gb
