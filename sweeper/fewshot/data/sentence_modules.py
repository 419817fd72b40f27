"""What a sentence-transformers checkpoint says comes after its encoder: pooling, dense layers, normalisation."""

import functools
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sweeper.errors import Refusal
from sweeper.fewshot.data import hub

_FILES = ["config.json", "modules.json", "*_Pooling/config.json", "*_Dense/config.json", "*_Dense/model.safetensors"]
# In the order in which sentence-transformers joins them: its flag, its name, and ours.
_POOLINGS = (
    ("cls_token", "cls", "cls"),
    ("max_tokens", "max", "max"),
    ("mean_tokens", "mean", "mean"),
    ("mean_sqrt_len_tokens", "mean_sqrt_len_tokens", "sqrt"),
    ("weightedmean_tokens", "weightedmean", "weighted"),
    ("lasttoken", "lasttoken", "last"),
)
_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "Sigmoid")


@dataclass(frozen=True)
class Dense:
    path: str
    inputs: int
    outputs: int
    bias: bool
    activation: str


@dataclass
class Modules:
    """The defaults are for a plain encoder, which says nothing."""

    pooling: str = "mean"
    normalize: bool = False
    dense: list[Dense] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)


@functools.cache
def read(name: str, revision: str | None) -> Modules:
    folder, found = hub.snapshot(name, revision, _FILES, "config.json"), Modules()
    if not (folder / "modules.json").exists():
        return found
    try:
        for module in json.loads((folder / "modules.json").read_text(encoding="utf-8")):
            kind, path = module["type"].rpartition(".")[2], module["path"]
            if kind == "Normalize":
                found.normalize = True
            elif kind in ("Pooling", "Dense") and not found.normalize and Path(path).name == path != "..":
                config = json.loads((folder / path / "config.json").read_text(encoding="utf-8"))
                found.folders.append(path)
                if kind == "Pooling":
                    found.pooling = _pooling(config)
                else:
                    found.dense.append(_dense(config, folder / path))
            elif kind != "Transformer":
                raise ValueError(f"it has a module {kind} at {path!r}, which is not supported there")
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise Refusal(
            f"model.encoder={name}: its modules.json cannot be followed ({error}). Use a whole copy of it."
        ) from None
    return found


def _pooling(config: dict[str, Any]) -> str:
    if named := config.get("pooling_mode"):
        ours = {theirs: mode for _, theirs, mode in _POOLINGS}
        return "+".join(ours[mode] for mode in ([named] if isinstance(named, str) else named))
    return "+".join(mode for flag, _, mode in _POOLINGS if config.get(f"pooling_mode_{flag}")) or "mean"


def _dense(config: dict[str, Any], folder: Path) -> Dense:
    if (activation := config["activation_function"].rpartition(".")[2]) not in _ACTIVATIONS:
        raise ValueError(f"the activation {activation} is not supported")
    (folder / "model.safetensors").stat()
    return Dense(folder.name, config["in_features"], config["out_features"], config.get("bias", True), activation)
