"""Loading hub encoders, once a worker."""

import copy
import functools
import shutil
from pathlib import Path
from typing import Any

import torch

from sweeper.fewshot.config import ModelConfig
from sweeper.fewshot.data import hub
from sweeper.fewshot.data.words import MASK, Texts, Tokens


def folder_of(config: ModelConfig) -> Path:
    return hub.download(str(config.encoder), config.revision)


@functools.cache
def _transformers() -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


@functools.lru_cache(maxsize=4)
def tokenizer(folder: Path) -> Any:
    return _transformers().AutoTokenizer.from_pretrained(folder)


@functools.lru_cache(maxsize=2)
def tokens(folder: Path, texts: Texts, limit: int) -> Tokens:
    """Without special tokens, but for the mask."""
    split = tokenizer(folder)
    rows = []
    for start in range(0, len(texts.texts), 10_000):
        chunk = [text.replace(MASK, split.mask_token or MASK) for text in texts.texts[start : start + 10_000]]
        rows += split(chunk, add_special_tokens=False, truncation=True, max_length=limit)["input_ids"]
    return Tokens.of([row or [split.unk_token_id] for row in rows])


@functools.lru_cache(maxsize=2)
def shared(folder: Path, layers: int | None = None, heads: int | None = None, masked: bool = False) -> Any:
    """The first `layers` layers, re-split into `heads` heads. Other trials get the same object: do not change it."""
    library = _transformers()
    config = library.AutoConfig.from_pretrained(folder)
    config.num_hidden_layers = layers or config.num_hidden_layers
    config.num_attention_heads = heads or config.num_attention_heads
    with torch.random.fork_rng(devices=[]):  # layers that a checkpoint lacks must not depend on who loaded it first
        torch.default_generator.manual_seed(0)
        # Fused attention has no second derivative, and hub kernels would be fetched in the middle of a trial.
        return (library.AutoModelForMaskedLM if masked else library.AutoModel).from_pretrained(
            folder, config=config, attn_implementation="eager", dtype=torch.float32, use_kernels=False
        )


def trainable(config: ModelConfig, masked: bool) -> Any:
    network = copy.deepcopy(shared(folder_of(config), config.layers, config.heads, masked))
    for module in network.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = config.dropout
    return network


def export(config: ModelConfig, folder: Path) -> dict[str, Any]:
    source = folder_of(config)
    (folder / "encoder").mkdir()
    for file in source.iterdir():
        if file.is_file() and file.suffix in (".json", ".txt", ".model", ".safetensors"):
            shutil.copyfile(file, folder / "encoder" / file.name)
    return {"model.encoder": "encoder"}
