"""Pretrained encoders and their tokenizers are loaded once in a process, and lent to its trials."""

import copy
import functools
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from sweeper.errors import Refusal
from sweeper.fewshot.config import ModelConfig
from sweeper.fewshot.data import hub
from sweeper.fewshot.data.words import MASK, Texts, Tokens


def folder_of(config: ModelConfig) -> Path:
    """Return the folder that holds the encoder's files, downloading them if need be."""
    return hub.download(str(config.encoder), config.revision)


@functools.cache
def library() -> Any:
    """Import transformers, with its warnings and progress bars off."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


@functools.lru_cache(maxsize=4)
def tokenizer(folder: Path) -> Any:
    """Return the tokenizer in an encoder's folder."""
    return library().AutoTokenizer.from_pretrained(folder)


def _pieces(folder: Path, texts: list[str], limit: int, lower_case: bool = False) -> list[list[int]]:
    """Return up to `limit` token ids for each text. A text without any gets the unknown token."""
    split = tokenizer(folder)
    if lower_case:
        texts = [MASK.join(part.lower() for part in text.split(MASK)) for text in texts]
    rows = []
    for start in range(0, len(texts), 10_000):
        chunk = [text.replace(MASK, split.mask_token or MASK) for text in texts[start : start + 10_000]]
        rows += split(chunk, add_special_tokens=False, truncation=True, max_length=limit)["input_ids"]
    return [row or [split.unk_token_id] for row in rows]


@functools.lru_cache(maxsize=2)
def tokens(folder: Path, texts: Texts, limit: int) -> Tokens:
    """Tokenise texts without special tokens, except for the mask."""
    return Tokens.of(_pieces(folder, texts.texts, limit))


def sentences(folder: Path, texts: list[str], limit: int, lower_case: bool = False) -> Tokens:
    """Tokenise each text as a sentence, between the tokens that open and close one."""
    first, last = tokenizer(folder).cls_token_id, tokenizer(folder).sep_token_id
    return Tokens.of([[first, *row, last] for row in _pieces(folder, texts, limit, lower_case)])


@functools.lru_cache(maxsize=4)
def shared(folder: Path, layers: int | None, heads: int | None, masked: bool) -> Any:
    """Load the first `layers` layers, re-split into `heads` heads. Other trials get this object: do not change it."""
    transformers = library()
    config = transformers.AutoConfig.from_pretrained(folder)
    config.num_hidden_layers = layers or config.num_hidden_layers
    config.num_attention_heads = heads or config.num_attention_heads
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[: config.num_hidden_layers]
    with torch.random.fork_rng(devices=[]):  # a pooler that a checkpoint lacks must not depend on who loaded it first
        torch.default_generator.manual_seed(0)
        # Fused attention has no second derivative, and hub kernels would be fetched in the middle of a trial.
        loader = transformers.AutoModelForMaskedLM if masked else transformers.AutoModel
        is_before_version_5 = transformers.__version__.startswith("4.")
        options = (
            {"torch_dtype": torch.float32} if is_before_version_5 else {"dtype": torch.float32, "use_kernels": False}
        )
        network, loading = loader.from_pretrained(
            folder, config=config, attn_implementation="eager", output_loading_info=True, **options
        )
    # Masked-word checkpoints come without a pooler. It is trained with the head, or not used.
    if missing := sorted(name for name in loading["missing_keys"] if "pooler" not in name.split(".")):
        remedy = "a checkpoint that has its masked-word head" if masked else "a whole checkpoint"
        names = ", ".join(missing if len(missing) <= 2 else [*missing[:2], "…"])
        raise Refusal(
            f"{len(missing)} weights are missing from {folder}, and would be random: {names}. "
            f"Set model.encoder to {remedy}."
        )
    network.lacks_pooler = bool(loading["missing_keys"])
    return network


def borrowed(config: ModelConfig, masked: bool = False) -> Any:
    """Return a copy of the network that still has the shared weights. It can be cut and moved, but not trained."""
    source = shared(folder_of(config), config.layers, config.heads, masked)
    return copy.deepcopy(source, {id(p): nn.Parameter(p.data) for p in source.parameters()})


def own(module: nn.Module, dropout: float) -> None:
    """Give a borrowed module copies of the weights that are to train, and set its dropout."""
    for parameter in module.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.clone()
    set_dropout(module, dropout)


def set_dropout(module: nn.Module, dropout: float) -> None:
    """Set the rate of every dropout layer in a module."""
    for part in module.modules():
        if isinstance(part, nn.Dropout):
            part.p = dropout


def export(config: ModelConfig, folder: Path, subfolders: Sequence[str] = ()) -> dict[str, Any]:
    """Copy the encoder's files into an export, and return the setting that points to them."""
    source = folder_of(config)
    for part in ("", *subfolders):
        (folder / "encoder" / part).mkdir(parents=True, exist_ok=True)
        others = [file for file in (source / part).glob("*") if file.suffix in (".json", ".txt", ".model")]
        for file in {*others, *hub.weight_files(source / part)}:
            if file.is_file():
                shutil.copyfile(file, folder / "encoder" / part / file.name)
    return {"model.encoder": "encoder"}
