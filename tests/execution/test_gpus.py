"""Which GPUs a machine has, whether a sweep takes them, and what its trials use of them. `nvidia-smi` is a stand-in."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from sweeper.execution import gpu_demand, gpus, usage
from sweeper.execution.resources import this_machine
from sweeper.execution.running import OUT_OF_MEMORY, execute, send_nowhere
from sweeper.planning import plan_sweep
from sweeper.records import Slot, TrialSpec
from sweeper.trial import Objective
from tests.conftest import write
from tests.processes import wait_for

T4 = "GPU 0: Tesla T4 (UUID: GPU-aaa)"
THREE = f"{T4}\nGPU 1: NVIDIA A100 (UUID: GPU-bbb)\nGPU 2: NVIDIA A100 (UUID: GPU-ccc)"
IDLE = "15000, 15360, Default\n81000, 81920, Default\n81000, 81920, Default"
MIG = """GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-aaa)
  MIG 3g.20gb     Device  0: (UUID: MIG-111)
  MIG 1g.5gb      Device  1: (UUID: MIG-222)"""


@pytest.fixture
def declare(here, monkeypatch):
    """Return a function that sets what `nvidia-smi` lists: the GPUs, and their memory and mode."""
    script = f"""#!/bin/sh
    case $1 in -L) cat {here}/listing;; --query-gpu=*) cat {here}/states;; *) cat {here}/processes;; esac"""
    write("bin/nvidia-smi", script).chmod(0o755)
    monkeypatch.setenv("PATH", str(here / "bin"), prepend=":")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def declare(listing, states, visible=None):
        write("listing", listing)
        write("states", states)
        write("processes", "")
        if visible is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)

    return declare


@pytest.mark.parametrize(
    ("listing", "states", "visible", "count", "gb", "ids"),
    [
        (THREE, IDLE, None, 3, 15.7, ()),
        (THREE, IDLE, "2,1", 2, 84.9, ()),
        (THREE, IDLE, "GPU-bb", 1, 84.9, ()),
        (THREE, IDLE, "1,-1,0", 1, 84.9, ()),
        (THREE, IDLE, "", 0, None, ()),
        (THREE, IDLE.replace("15000", "10000"), None, 3, 10.5, ()),
        (THREE, IDLE.replace("15000", "900"), None, 2, 84.9, ("1", "2")),
        (THREE, IDLE.replace("15000, 15360, Default", "13000, 15360, Exclusive_Process"), "0,2", 1, 84.9, ("2",)),
        (T4, "900, 15360, Default", None, 1, 0.9, ()),
        (MIG, "[Insufficient Permissions], [N/A], Default", None, 2, 4.8, ("MIG-111", "MIG-222")),
        (MIG, "40000, 40960, Default", "MIG-111", 1, 19.0, ("MIG-111",)),
    ],
)
def test_a_machine_has_the_gpus_and_the_memory_that_are_left_to_it(declare, listing, states, visible, count, gb, ids):
    declare(listing, states, visible)
    machine = this_machine()
    assert (machine.gpus, machine.gpu_gb and round(machine.gpu_gb, 1), machine.gpu_ids) == (count, gb, ids)


def test_exclusive_mode_is_noticed(declare):
    declare(T4, "15000, 15360, Exclusive_Process")
    assert this_machine().gpus_are_exclusive


def test_amd_gpus_are_listed_without_the_processor_and_its_graphics(declare, here, monkeypatch):
    declare("", "")
    for node, (units, size) in enumerate([(0, 512e9), (416, 64e9), (416, 64e9), (4, 0.5e9)]):
        write(f"nodes/{node}/properties", f"cpu_cores_count 0\nsimd_count {units}\n")
        write(f"nodes/{node}/mem_banks/0/properties", f"heap_type 1\nsize_in_bytes {size:.0f}\n")
    monkeypatch.setattr(gpus, "AMD_NODES", here / "nodes")
    assert (this_machine().gpus, this_machine().gpu_gb) == (2, 64)


@pytest.mark.parametrize(
    ("code", "may_use_gpu"),
    [
        ("import math, sklearn, helper", False),
        ("import torch", True),
        ("import some_library", True),
        ("import gpu_helper", True),
        ("import subprocess", True),
        ("import os; os.system('./train')", True),
        ("device = 'cuda'", True),
    ],
)
@pytest.mark.parametrize("objective", ["objective=own.py:train", "command=python own.py"])
def test_only_code_that_cannot_reach_a_gpu_goes_without_one(code, may_use_gpu, objective):
    write("helper.py", "import numpy")
    write("own.py", f"def train(params, trial):\n    {code}\n")
    plan = plan_sweep([objective, "metric=score"])
    assert gpu_demand.cells_that_may_use_gpus(plan) == [may_use_gpu]


SEES = """
import os, torch

def train(params, trial):
    return {"given": trial.gpus, "sees": len(os.environ["CUDA_VISIBLE_DEVICES"])}
"""


def test_with_an_unusable_gpu_trials_run_on_the_cpu_unless_one_was_asked_for(declare, launch):
    declare(T4, "15000, 15360, Default", visible="99")  # so that torch finds none on a machine with GPUs either
    write("sees.py", SEES)
    words = ("objective=sees.py:train", "seeds=1", "metric=given")
    assert "given a GPU that it cannot use" in launch(*words, "resources.gpus=1", expect=1).text
    answer = launch(*words)
    assert {name: score["mean"] for name, score in answer.json["cells"][0]["metrics"].items()} == {
        "given": 0,
        "sees": 0,
    }
    assert "Trials run on the CPU, although there is a GPU: torch" in answer.text


def spec_with_gpu():
    """Return the spec of a trial that has a GPU."""
    return TrialSpec(Slot(0, "final", 0), 0, {}, "", "", None, {}, {}, {}, gpus=1)


def test_a_trial_that_has_trained_without_its_gpu_keeps_its_result_and_names_the_driver(monkeypatch):
    missing = SimpleNamespace(is_available=lambda: False)
    torch = SimpleNamespace(version=SimpleNamespace(cuda="13.0"), cuda=missing, backends=SimpleNamespace(mps=missing))
    monkeypatch.setattr(gpus, "sys", SimpleNamespace(modules={"torch": torch}))
    said = []
    objective = Objective(lambda *_: {"score": 1})
    result = execute(objective, spec_with_gpu(), lambda _, text: said.append(text), {}, requires_gpu=False)
    assert (result.metrics, "too old for CUDA 13.0" in said[0]) == ({"score": 1}, True)
    assert "too old for CUDA 13.0" in execute(objective, spec_with_gpu(), send_nowhere, {}).error


@pytest.mark.parametrize(
    "message",
    [
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_ALLOC_FAILED",
        "HIP out of memory. Tried to allocate 2.00 GiB",
        "It exited with status 1:\ntorch.OutOfMemoryError",
    ],
)
def test_each_librarys_words_for_out_of_memory_are_known(message, monkeypatch):
    def train(params, trial):
        raise RuntimeError(message)

    monkeypatch.setattr(gpus, "why_unusable", lambda ask_driver: None)
    assert execute(Objective(train), spec_with_gpu(), send_nowhere, {}).error.startswith(OUT_OF_MEMORY)


def test_a_command_that_prints_more_after_running_out_of_gpu_memory_is_known_to_have(declare, launch):
    declare(T4, "15000, 15360, Default")
    write("run.sh", "echo 'CUDA error: out of memory'; echo 'Compile with TORCH_USE_CUDA_DSA'; exit 1")
    assert OUT_OF_MEMORY in launch("command=sh run.sh", "seeds=1", "metric=score", expect=1).text


@pytest.mark.integration
@pytest.mark.parametrize(
    ("opens_device", "listed", "peak_gb"), [(False, False, 0), (True, False, None), (True, True, 2.097)]
)
def test_a_programs_use_of_a_gpu_is_measured_from_outside(declare, here, monkeypatch, opens_device, listed, peak_gb):
    declare(T4, "15000, 15360, Default")
    monkeypatch.setattr(usage, "GPU_DEVICES", (str(here / "device"),))
    monkeypatch.setattr(usage, "DRIVER_SECONDS", 0)
    code = f"file = open('{'device' if opens_device else 'other'}', 'w'); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        program.stdout.readline()
        write("processes", f"{program.pid}, 2000\n1, 70000\n" if listed else "")
        watch = usage.GpuWatch(program.pid)
        if listed:
            wait_for(lambda: watch._peak_gb)
        assert watch.stop() == peak_gb
        program.communicate(b"\n")
