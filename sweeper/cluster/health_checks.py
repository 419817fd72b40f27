"""The checks that `sweeper doctor` runs on one node."""

import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sweeper import storage
from sweeper.errors import cause
from sweeper.execution import gpus
from sweeper.execution.process import environment
from sweeper.execution.resources import Node
from sweeper.execution.running import execute
from sweeper.fewshot.config import ModelConfig
from sweeper.records import Slot, TrialSpec
from sweeper.trial import Objective, Params, Trial

WARN_BELOW_GB = 5.0
FAIL_BELOW_GB = 0.5
HUB_SECONDS = 10.0


@dataclass(frozen=True)
class Finding:
    """The outcome of one check."""

    check: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    remedy: str = ""
    node: str = "driver"


def check_node(node: Node) -> list[Finding]:
    """Run every check on the node that this process is on. `node` holds what Ray declares of it."""
    with environment({} if node.gpus else gpus.showing_only(())):
        return [
            _check_trial(node),
            _check_gpus(node),
            _check_model_hub(),
            check_disk(storage.cache_dir(), "SWEEPER_CACHE"),
            check_disk(Path(tempfile.gettempdir()), "TMPDIR"),
        ]


def check_disk(path: Path, setting: str) -> Finding:
    """Check that `path` can be written to and has room. `setting` is how the user would choose another folder."""
    existing = next(folder for folder in (path, *path.parents) if folder.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        return Finding("disk", "failed", f"{path} cannot be written to", f"Choose another folder with {setting}.")
    free_gb = shutil.disk_usage(existing).free / 1e9
    if free_gb >= WARN_BELOW_GB:
        return Finding("disk", "ok", f"{free_gb:.0f} GB free in {path}")
    detail = f"{free_gb:.1f} GB free in {path}"
    remedy = f"Make room, or choose another folder with {setting}."
    return Finding("disk", "failed" if free_gb < FAIL_BELOW_GB else "warning", detail, remedy)


def _check_trial(node: Node) -> Finding:
    """Check that a tiny trial runs and computes the right value, on a GPU if the node has one."""
    spec = TrialSpec(Slot(0, "final", 0), 0, {}, "", "", None, {}, {}, {}, gpus=min(1, node.gpus))
    result = execute(Objective(_second_derivative), spec, lambda *_: None, {})
    if result.metrics == {"score": 2}:
        return Finding("trial", "ok", f"ran on {result.environment.get('card', 'the CPU')}")
    remedy = "Install on this node the versions in constraints.txt, with a torch that suits its driver."
    return Finding("trial", "failed", result.error or "torch computed a wrong value", remedy)


def _second_derivative(params: Params, trial: Trial) -> dict[str, float]:
    """Take a second derivative through a matrix product, as MAML does. The score is 2."""
    import torch

    gpu = "mps" if torch.backends.mps.is_available() else "cuda"
    x = torch.eye(8, device=gpu if trial.gpus else "cpu", requires_grad=True)
    (first,) = torch.autograd.grad((x @ x).trace(), x, create_graph=True)
    (second,) = torch.autograd.grad(first.sum(), x)
    return {"score": float(second.mean())}


def _check_gpus(node: Node) -> Finding:
    """Check that the driver lists the GPUs that Ray declares."""
    installed = gpus.installed()
    names = [gpu.name for gpu in installed]
    if len(names) < node.gpus:
        remedy = (
            "Install the NVIDIA driver, and in a container set NVIDIA_VISIBLE_DEVICES=all; or start Ray with fewer."
        )
        return Finding("gpus", "failed", f"Ray declares {node.gpus:g}, but nvidia-smi lists {len(names)}", remedy)
    if not names:
        return Finding("gpus", "ok", "none")
    detail = f"{len(names)} × {' or '.join(dict.fromkeys(names))}"
    if memory_gb := gpus.least_free_gb(installed):
        detail += f", at least {memory_gb:.0f} GB free on each"
    if not node.gpus:
        remedy = "See CUDA_VISIBLE_DEVICES and --num-gpus."
        return Finding("gpus", "warning", f"{detail}, of which Ray has none", remedy)
    return Finding("gpus", "ok", detail)


def _check_model_hub() -> Finding:
    """Check that the model which the built-in trainer needs by default is cached, or can be fetched."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

    name = ModelConfig().vectors
    if isinstance(try_to_load_from_cache(name, "model.safetensors"), str):
        return Finding("hub", "ok", f"{name} is cached")
    try:
        get_hf_file_metadata(hf_hub_url(name, "config.json"), timeout=HUB_SECONDS)
    except Exception as error:  # the hub client's errors share no base class
        remedy = "The built-in models need it. Point HF_HOME at a filled cache, or HF_ENDPOINT at a mirror."
        return Finding("hub", "warning", f"{name} is not cached, and cannot be fetched ({cause(error)})", remedy)
    return Finding("hub", "ok", f"{name} can be fetched")
