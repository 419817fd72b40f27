"""What a sentence-transformers checkpoint does around its encoder: prompt, text length, pooling and further layers.

The library loads the checkpoint once, and the findings are cached. A trial imports it only to get further layers.
"""

import copy
import functools
import json
import logging
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from sweeper import storage
from sweeper.errors import Refusal
from sweeper.fewshot.data import hub
from sweeper.fewshot.models.blocks import cached_on_disk

CACHE_VERSION = 1
LISTING = "modules.json"
_SETTINGS = ("sentence_bert_config.json", "config_sentence_transformers.json")
_AFTER_POOLING = ("Dense", "LayerNorm", "Dropout", "Normalize")
_POOLINGS = {
    "cls": ("cls", "pooling_mode_cls_token"),
    "max": ("max", "pooling_mode_max_tokens"),
    "mean": ("mean", "pooling_mode_mean_tokens"),
    "mean_sqrt_len_tokens": ("sqrt", "pooling_mode_mean_sqrt_len_tokens"),
    "weightedmean": ("weighted", "pooling_mode_weightedmean_tokens"),
    "lasttoken": ("last", "pooling_mode_lasttoken"),
}
"""Each of the library's poolings has our name, and the flag that stands for it in the library's earlier versions."""


@dataclass(frozen=True)
class Modules:
    """The steps around an encoder. The defaults are those of a plain encoder, which lists none."""

    prompt: str | None = None
    """This is put before every text."""
    lower_case: bool = False
    max_length: int | None = None
    """A text is cut to this many tokens, counting the prompt and the special tokens."""
    pooling: str = "mean"
    """A value of `model.pooling`, such as "cls+mean"."""
    pools_prompt: bool = True
    has_layers: bool = False
    """Further layers, such as dense ones, follow the pooling."""
    normalize: bool = False
    folders: list[str] = field(default_factory=list)
    """An export must copy these subfolders."""

    @property
    def exceeds_settings(self) -> bool:
        """Return whether the vectors depend on a step for which there is no `model.*` setting."""
        return self.lower_case or self.has_layers or not self.pools_prompt


@functools.cache
def read(name: str, revision: str | None) -> Modules:
    """Return the steps of a hub model or a model folder, and download the files that they need."""
    folder = hub.download(name, revision)
    if not hub.fetch(name, revision, LISTING):
        return Modules()
    try:
        folders = _fetch_modules(name, revision, json.loads((folder / LISTING).read_bytes()))
        key = storage.digest(["modules", CACHE_VERSION, hub.identity(folder, revision)])
        found = cached_on_disk(storage.cache_dir() / "checked" / key, lambda: asdict(_inspect(folder)))
    except Refusal:
        raise
    except Exception as error:  # the library and its loaders raise errors of many kinds
        cause = str(error).strip().partition("\n")[0][:200]
        raise Refusal(
            f"model.encoder={name} does not load as a sentence encoder ({type(error).__name__}: {cause})."
        ) from None
    return Modules(**found | {"folders": folders})


def _fetch_modules(name: str, revision: str | None, listing: list[dict[str, str]]) -> list[str]:
    """Download what each listed module needs, and return their subfolders. No foreign code or folder is accepted."""
    kinds = [entry["type"].rpartition(".")[2] for entry in listing]
    is_own_code = all(entry["type"].startswith("sentence_transformers.") for entry in listing)
    if not is_own_code or kinds[:2] != ["Transformer", "Pooling"] or not set(kinds[2:]) <= set(_AFTER_POOLING):
        raise ValueError(
            f"its {LISTING} has {', '.join(kinds)}; supported are the library's own Transformer, then Pooling, then "
            f"any of {', '.join(_AFTER_POOLING)}"
        )
    paths = [entry["path"] for entry in listing]
    if paths[0] or any(Path(path).name != path or path in ("", "..") for path in paths[1:]):
        raise ValueError(f"its {LISTING} must have the Transformer in its own folder, and each other in a subfolder")

    for file in _SETTINGS:
        hub.fetch(name, revision, file)
    for kind, path in zip(kinds[1:], paths[1:]):
        if kind != "Normalize" and not hub.fetch(name, revision, f"{path}/config.json"):
            raise ValueError(f"{path}/config.json is missing")
        if kind in ("Dense", "LayerNorm"):
            hub.fetch_weights(name, revision, path)
    return [path for kind, path in zip(kinds[1:], paths[1:]) if kind != "Normalize"]


def _load(folder: Path) -> Any:
    """Load a checkpoint with sentence-transformers, leaving torch's random state as it was."""
    import torch
    from sentence_transformers import SentenceTransformer

    from sweeper.fewshot.models import pretrained

    pretrained.library()
    logging.getLogger("sentence_transformers").setLevel(logging.ERROR)
    with torch.random.fork_rng(devices=[]):
        return SentenceTransformer(str(folder), device="cpu", local_files_only=True).float().eval()


def _inspect(folder: Path) -> Modules:
    """Return the steps that the library finds, after checking that following them gives the library's own vectors."""
    from sweeper.fewshot.models import sentences

    model = _load(folder)
    transformer, pooling, *rest = model
    pooling_config = pooling.get_config_dict()
    layers = _without_last_normalization(rest)
    modules = Modules(
        prompt=model.prompts.get(model.default_prompt_name) or None,
        lower_case=bool(transformer.do_lower_case),
        max_length=model.max_seq_length,
        pooling=_pooling(pooling_config),
        pools_prompt=pooling_config.get("include_prompt", True),
        has_layers=bool(layers),
        normalize=len(layers) < len(rest),
    )
    sentences.check_against(model, folder, modules, layers)
    return modules


def _pooling(config: dict[str, Any]) -> str:
    """Return the `model.pooling` that a pooling module's configuration stands for."""
    names = config.get("pooling_mode") or [name for name, (_, flag) in _POOLINGS.items() if config.get(flag)]
    if isinstance(names, str):
        names = [names]
    return "+".join(_POOLINGS[name][0] for name in names)


def _without_last_normalization(modules: list[Any]) -> list[Any]:
    """Return the modules without a normalisation at their end, for which `model.normalize` stands."""
    if modules and type(modules[-1]).__name__ == "Normalize":
        return modules[:-1]
    return modules


def further_layers(folder: Path) -> list[Any]:
    """Return a copy of the library's modules between the pooling and the last normalisation."""
    return copy.deepcopy(_shared_layers(folder))


@functools.lru_cache(maxsize=2)
def _shared_layers(folder: Path) -> list[Any]:
    """Load those modules once in a process."""
    return _without_last_normalization(list(_load(folder))[2:])
