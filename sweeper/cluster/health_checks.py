"""What `sweeper doctor` tries on one node."""

import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sweeper import storage
from sweeper.errors import cause
from sweeper.execution import cards
from sweeper.execution.resources import Node
from sweeper.execution.running import execute
from sweeper.fewshot.config import ModelConfig
from sweeper.records import Slot, TrialSpec
from sweeper.trial import Objective, Params, Trial

LITTLE_GB, TOO_LITTLE_GB = 5.0, 0.5
HUB_SECONDS = 10.0


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    remedy: str = ""
    node: str = "driver"


def _tiny(params: Params, trial: Trial) -> dict[str, float]:
    """A second derivative through a matrix product, as MAML takes."""
    import torch

    x = torch.eye(8, device="cuda" if trial.gpus else "cpu", requires_grad=True)
    (slope,) = torch.autograd.grad((x @ x).trace(), x, create_graph=True)
    return {"score": float(torch.autograd.grad(slope.sum(), x)[0].mean())}


def _trial(node: Node) -> Finding:
    spec = TrialSpec(Slot(0, "final", 0), 0, {}, "", "", None, {}, {}, {}, gpus=min(1, node.gpus))
    result = execute(Objective(_tiny), spec, lambda *_: None, {})
    if result.metrics == {"score": 2}:
        return Finding("trial", "ok", f"ran on {result.environment.get('card', 'the CPU')}")
    remedy = "Install on this node the versions in constraints.txt, with a torch that suits its driver."
    return Finding("trial", "failed", result.error or "torch computed a wrong value", remedy)


def _cards(node: Node) -> Finding:
    names = cards.names()
    if len(names) < node.gpus:
        remedy = (
            "Install the NVIDIA driver, and in a container set NVIDIA_VISIBLE_DEVICES=all; or start Ray with fewer."
        )
        return Finding("cards", "failed", f"Ray declares {node.gpus:g}, but nvidia-smi lists {len(names)}", remedy)
    if not names:
        return Finding("cards", "ok", "none")
    found = f"{len(names)} × {' or '.join(dict.fromkeys(names))}" + (
        f", at least {size:.0f} GB each" if (size := cards.smallest_gb()) else ""
    )
    if not node.gpus:
        return Finding(
            "cards", "warning", f"{found}, of which Ray has none", "See CUDA_VISIBLE_DEVICES and --num-gpus."
        )
    return Finding("cards", "ok", found)


def disk(path: Path, setting: str) -> Finding:
    existing = next(folder for folder in (path, *path.parents) if folder.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        return Finding("disk", "failed", f"{path} cannot be written to", f"Choose another folder with {setting}.")
    free = shutil.disk_usage(existing).free / 1e9
    if free >= LITTLE_GB:
        return Finding("disk", "ok", f"{free:.0f} GB free in {path}")
    remedy = f"Make room, or choose another folder with {setting}."
    return Finding("disk", "failed" if free < TOO_LITTLE_GB else "warning", f"{free:.1f} GB free in {path}", remedy)


def _hub() -> Finding:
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


def of_node(node: Node) -> list[Finding]:
    disks = disk(storage.cache_dir(), "SWEEPER_CACHE"), disk(Path(tempfile.gettempdir()), "TMPDIR")
    return [_trial(node), _cards(node), _hub(), *disks]
