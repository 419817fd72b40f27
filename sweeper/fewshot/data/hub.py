"""Hub models and local model folders: their shape and revision, read without importing transformers."""

import functools
import json
import logging
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from sweeper import storage
from sweeper.errors import Refusal, printable
from sweeper.storage import expanded

# Architectures that `models/packed.py` runs itself. Any other goes through transformers, at its own shape.
PACKED = ("bert", "distilbert", "roberta", "xlm-roberta")
_FILES = [
    "config.json",
    "tokenizer*",
    "vocab.*",
    "merges.txt",
    "special_tokens_map.json",
    "*.model",
    "model*.safetensors*",
]


@dataclass(frozen=True)
class Encoder:
    name: str
    folder: Path
    revision: str | None
    """None for a local folder."""
    kind: str
    layers: int
    heads: int
    width: int
    vocabulary: int
    positions: int

    def resize(self, layers: int | None, heads: int | None) -> dict[str, int]:
        layers, heads = layers or self.layers, heads or self.heads
        if layers > self.layers:
            raise Refusal(f"model.layers={layers}, but {self.name} has {self.layers} layers; use 1 to {self.layers}.")
        if self.width % heads:
            divisors = ", ".join(str(n) for n in range(1, 2 * self.heads + 1) if self.width % n == 0)
            raise Refusal(f"model.heads={heads} must divide the width {self.width} of {self.name}; use {divisors}, ….")
        if heads != self.heads and self.kind not in PACKED:
            raise Refusal(f"model.heads={heads}: only {', '.join(PACKED)} can be re-split; {self.name} is {self.kind}.")
        return {"model.layers": layers, "model.heads": heads}

    def weights(self, layers: int) -> int:
        """About how many parameters the first `layers` layers and the word table have."""
        return self.width * (self.vocabulary + 12 * self.width * layers)


def snapshot(name: str, revision: str | None, patterns: list[str], needed: str) -> Path:
    """What the cache has is used without asking the network, so a model's revision stays as first fetched."""
    if (local := expanded(name)).is_dir():
        if not any(local.glob(needed)):
            raise Refusal(f"The model folder {local} lacks {needed}. Write it with save_pretrained.")
        return local.resolve()
    from huggingface_hub import snapshot_download

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    cause = f"it has no {needed}"
    for offline in (True, False):
        if not offline:  # the hub client's own progress bar names no model
            print(f"Downloading {printable(name)} ({needed}) from huggingface.co.", file=sys.stderr)
        try:
            folder = Path(snapshot_download(name, revision=revision, allow_patterns=patterns, local_files_only=offline))
        except Exception as error:  # the hub client's errors share no base class
            cause = str(error).strip().splitlines()[0][:120]
        else:
            if any(folder.glob(needed)):
                return folder
    raise Refusal(
        f"Could not get the model {name} from huggingface.co ({cause}). Check the name, or put its config.json, "
        "tokenizer.json and model.safetensors in a folder and give that folder's path instead."
    )


@functools.cache
def describe(name: str, revision: str | None) -> Encoder:
    folder = snapshot(name, revision, ["config.json"], "config.json")
    try:
        config = json.loads((folder / "config.json").read_text())
        built_as = " ".join(config.get("architectures") or ())
        if config.get("is_decoder") or config.get("is_encoder_decoder") or re.search("CausalLM|LMHeadModel", built_as):
            raise Refusal(f"{name} is a decoder, or has one ({config['model_type']}). Use a BERT-like encoder.")
        return Encoder(
            name=name,
            folder=folder,
            revision=None if expanded(name).is_dir() else folder.name,
            kind=config["model_type"],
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


@functools.cache
def download(name: str, revision: str | None) -> Path:
    folder = snapshot(name, revision, _FILES, "model*.safetensors")
    if not any(next(folder.glob(pattern), None) for pattern in ("tokenizer.json", "vocab.*", "*.model")):
        raise Refusal(
            f"{name} has no tokenizer files (tokenizer.json, or a vocabulary), so every word would be unknown. Save "
            "its tokenizer there, with tokenizer.save_pretrained."
        )
    return folder


def identity(folder: Path, revision: str | None) -> str:
    return revision or storage.content_digest(folder)
