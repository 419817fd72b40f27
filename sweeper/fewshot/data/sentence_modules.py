"""What a sentence-transformers checkpoint says comes after its encoder: pooling, dense layers and normalisation."""

import functools
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sweeper.errors import Refusal
from sweeper.fewshot.data import hub

_FILES = ["config.json", "modules.json", "*_Pooling/config.json", "*_Dense/config.json", "*_Dense/model.safetensors"]
# A checkpoint either sets flags or gives names. The flags stand in the order in which their results are joined.
_POOLING_BY_FLAG = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "sqrt",
    "pooling_mode_weightedmean_tokens": "weighted",
    "pooling_mode_lasttoken": "last",
}
_POOLING_BY_NAME = {
    "cls": "cls",
    "max": "max",
    "mean": "mean",
    "mean_sqrt_len_tokens": "sqrt",
    "weightedmean": "weighted",
    "lasttoken": "last",
}
_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "Sigmoid")


@dataclass(frozen=True)
class Dense:
    """A linear layer after the pooling, with its activation."""

    path: str
    """The subfolder that holds its weights."""
    inputs: int
    outputs: int
    bias: bool
    activation: str
    """The name of a class in `torch.nn`."""


@dataclass
class Modules:
    """The steps after an encoder. The defaults are those of a plain encoder, which lists none."""

    pooling: str = "mean"
    """A value of `model.pooling`, such as "cls+mean"."""
    normalize: bool = False
    dense: list[Dense] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    """The subfolders that these were read from, which an export must copy."""


@functools.cache
def read(name: str, revision: str | None) -> Modules:
    """Return the steps that a hub model or a model folder lists in its modules.json."""
    folder = hub.snapshot(name, revision, _FILES, "config.json")
    modules = Modules()
    if not (folder / "modules.json").exists():
        return modules
    try:
        for entry in json.loads((folder / "modules.json").read_bytes()):
            _add(modules, entry["type"].rpartition(".")[2], entry["path"], folder)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise Refusal(
            f"model.encoder={name}: its modules.json cannot be followed ({error}). Use a whole copy of it."
        ) from None
    return modules


def _add(modules: Modules, kind: str, path: str, folder: Path) -> None:
    """Add one entry of modules.json. Normalisation must come last, and no entry may lead out of the folder."""
    if kind == "Transformer":
        return
    if kind == "Normalize":
        modules.normalize = True
        return
    is_subfolder = Path(path).name == path and path != ".."
    if kind not in ("Pooling", "Dense") or modules.normalize or not is_subfolder:
        raise ValueError(f"it has a module {kind} at {path!r}, which is not supported there")
    config = json.loads((folder / path / "config.json").read_bytes())
    modules.folders.append(path)
    if kind == "Pooling":
        modules.pooling = _pooling(config)
    else:
        modules.dense.append(_dense(config, folder / path))


def _pooling(config: dict[str, Any]) -> str:
    """Return the `model.pooling` that a pooling module's configuration stands for."""
    if names := config.get("pooling_mode"):
        if isinstance(names, str):
            names = [names]
        return "+".join(_POOLING_BY_NAME[name] for name in names)
    return "+".join(mode for flag, mode in _POOLING_BY_FLAG.items() if config.get(flag)) or "mean"


def _dense(config: dict[str, Any], folder: Path) -> Dense:
    """Return the layer that a dense module's configuration describes."""
    activation = config["activation_function"].rpartition(".")[2]
    if activation not in _ACTIVATIONS:
        raise ValueError(f"the activation {activation} is not supported")
    if not (folder / "model.safetensors").is_file():
        raise ValueError(f"{folder.name}/model.safetensors is missing")
    return Dense(folder.name, config["in_features"], config["out_features"], config.get("bias", True), activation)
