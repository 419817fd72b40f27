"""Hub models and local model folders: their files, shape and revision, read without importing transformers."""

import functools
import json
import logging
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sweeper import storage
from sweeper.errors import Refusal, printable
from sweeper.storage import expanded

PACKED = ("bert", "distilbert", "roberta", "xlm-roberta")
"""The architectures that `models/packed.py` runs itself. Any other runs in transformers, with its own heads."""
_FILES = [
    "config.json",
    "tokenizer*",
    "vocab.*",
    "merges.txt",
    "special_tokens_map.json",
    "*.model",
    "model*.safetensors*",
]
_TOKENIZER_FILES = ("tokenizer.json", "vocab.*", "*.model")


@dataclass(frozen=True)
class Encoder:
    """The shape of a pretrained encoder, as its config.json gives it."""

    name: str
    folder: Path
    revision: str | None
    """The hub's commit, or None for a local folder."""
    kind: str
    """The `model_type` of transformers, such as "bert"."""
    layers: int
    heads: int
    width: int
    vocabulary: int
    positions: int

    def resize(self, layers: int | None, heads: int | None) -> dict[str, int]:
        """Return the settings for so many layers and heads, or refuse them. None stands for the pretrained number."""
        layers = layers or self.layers
        heads = heads or self.heads
        if layers > self.layers:
            raise Refusal(f"model.layers={layers}, but {self.name} has {self.layers} layers; use 1 to {self.layers}.")
        if self.width % heads:
            divisors = ", ".join(str(n) for n in range(1, 2 * self.heads + 1) if self.width % n == 0)
            raise Refusal(f"model.heads={heads} must divide the width {self.width} of {self.name}; use {divisors}, ….")
        if heads != self.heads and self.kind not in PACKED:
            raise Refusal(f"model.heads={heads}: only {', '.join(PACKED)} can be re-split; {self.name} is {self.kind}.")
        return {"model.layers": layers, "model.heads": heads}

    def weights(self, layers: int) -> int:
        """Return about how many parameters the word table and the first `layers` layers have."""
        return self.width * (self.vocabulary + 12 * self.width * layers)


def snapshot(name: str, revision: str | None, patterns: list[str], needed: str) -> Path:
    """Return a folder with those files of the model that match `patterns`. At least one must match `needed`.

    Files in the cache are used without asking the network, so a model's revision stays as it was first fetched.
    """
    local = expanded(name)
    if local.is_dir():
        if not any(local.glob(needed)):
            raise Refusal(f"The model folder {local} lacks {needed}. Write it with save_pretrained.")
        return local.resolve()

    from huggingface_hub import snapshot_download

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    with suppress(Exception):  # the hub client's errors share no base class
        folder = Path(snapshot_download(name, revision=revision, allow_patterns=patterns, local_files_only=True))
        if any(folder.glob(needed)):
            return folder
    # The hub client's own progress bar names no model.
    print(f"Downloading {printable(name)} ({needed}) from huggingface.co.", file=sys.stderr)
    try:
        folder = Path(snapshot_download(name, revision=revision, allow_patterns=patterns))
    except Exception as error:
        raise _unavailable(name, str(error).strip().partition("\n")[0][:120]) from None
    if not any(folder.glob(needed)):
        raise _unavailable(name, f"it has no {needed}")
    return folder


def _unavailable(name: str, cause: str) -> Refusal:
    """Return the refusal of a model that could not be downloaded."""
    return Refusal(
        f"Could not get the model {name} from huggingface.co ({cause}). Check the name, or put its config.json, "
        "tokenizer.json and model.safetensors in a folder and give that folder's path instead."
    )


@functools.cache
def describe(name: str, revision: str | None) -> Encoder:
    """Return an encoder's shape, and refuse a decoder. Only its config.json is downloaded."""
    folder = snapshot(name, revision, ["config.json"], "config.json")
    try:
        config = json.loads((folder / "config.json").read_bytes())
        if _has_decoder(config):
            raise Refusal(f"{name} is a decoder, or has one ({config['model_type']}). Use a BERT-like encoder.")
        return Encoder(
            name=name,
            folder=folder,
            revision=None if expanded(name).is_dir() else folder.name,
            kind=config["model_type"],
            # DistilBERT has names of its own for these three.
            layers=config.get("n_layers") or config["num_hidden_layers"],
            heads=config.get("n_heads") or config["num_attention_heads"],
            width=config.get("dim") or config["hidden_size"],
            vocabulary=config["vocab_size"],
            positions=config["max_position_embeddings"],
        )
    except (ValueError, KeyError) as error:
        raise Refusal(
            f"{name} is not a BERT-like encoder: its config.json lacks {error}. Decoders are not supported."
        ) from None


def _has_decoder(config: dict[str, Any]) -> bool:
    """Return whether a config.json describes a model that generates text."""
    if config.get("is_decoder") or config.get("is_encoder_decoder"):
        return True
    return any(re.search("CausalLM|LMHeadModel", name) for name in config.get("architectures") or ())


@functools.cache
def download(name: str, revision: str | None) -> Path:
    """Return a folder with the model's weights and tokenizer."""
    folder = snapshot(name, revision, _FILES, "model*.safetensors")
    if not any(any(folder.glob(pattern)) for pattern in _TOKENIZER_FILES):
        raise Refusal(
            f"{name} has no tokenizer files (tokenizer.json, or a vocabulary), so every word would be unknown. Save "
            "its tokenizer there, with tokenizer.save_pretrained."
        )
    return folder


def identity(folder: Path, revision: str | None) -> str:
    """Return what identifies a model's weights in a cache key: the hub's commit, or a hash of a local folder."""
    return revision or storage.content_digest(folder)
