"""Hub models and local model folders: their files, shape and revision, read without importing transformers."""

import functools
import importlib.metadata
import json
import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

from sweeper import storage
from sweeper.errors import Refusal, printable
from sweeper.storage import expanded

PACKED = ("bert", "distilbert", "roberta", "xlm-roberta")
"""The architectures that `models/packed.py` runs itself. Any other runs in transformers, with its own heads."""
_TOKENIZER_FILES = ("tokenizer.json", "vocab.*", "*.model")
_TOKENIZER_NAMES = (
    *("tokenizer_config.json", "special_tokens_map.json", "merges.txt", "tokenizer.json", "vocab.txt", "vocab.json"),
    *("sentencepiece.bpe.model", "sentencepiece.model", "spiece.model", "spm.model", "tokenizer.model"),
)
"""The vocabulary comes after the settings, so that an interrupted download is not taken for a whole one."""
_SAFE_WEIGHTS = "model*.safetensors*"
_PICKLED_WEIGHTS = "pytorch_model*.bin*"
_TORCH_THAT_UNPICKLES_SAFELY = (2, 6)
"""Before this version, a prepared file could run code even in `torch.load(weights_only=True)`."""
_RESERVE_POSITIONS = ("roberta", "xlm-roberta", "camembert", "mpnet")
"""These architectures keep their first two positions for padding."""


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

    @property
    def longest_text(self) -> int:
        """Return how many tokens it can read at once, the special ones included."""
        return self.positions - 2 if self.kind in _RESERVE_POSITIONS else self.positions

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


def _folder_with_config(name: str, revision: str | None) -> Path:
    """Return the model's folder, which holds at least its config.json.

    Files in the cache are used without asking the network, so a model's revision stays as it was first fetched.
    """
    if expanded(name).is_dir():
        if not (expanded(name) / "config.json").is_file():
            raise Refusal(f"The model folder {expanded(name)} lacks config.json. Write it with save_pretrained.")
        return expanded(name).resolve()

    import huggingface_hub

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    with _asking_the_hub(name):
        # `hf_hub_download` may contact the hub for its telemetry, even with `local_files_only`.
        cached = huggingface_hub.try_to_load_from_cache(name, "config.json", revision=revision)
        if isinstance(cached, str):
            return Path(cached).parent
        return Path(huggingface_hub.hf_hub_download(name, "config.json", revision=revision)).parent


@contextmanager
def _asking_the_hub(name: str, need: str = "") -> Iterator[None]:
    """Turn the hub client's errors into a refusal that says what to do. `need` says why the hub had to be asked."""
    from huggingface_hub.utils import GatedRepoError  # type: ignore[attr-defined]

    try:
        yield
    except Exception as error:
        if isinstance(error, GatedRepoError) or isinstance(error.__cause__, GatedRepoError):
            raise Refusal(
                f"The model {name} is gated. Ask for access at https://huggingface.co/{name}, and then log in with "
                "`hf auth login`, or set HF_TOKEN to a token of that account."
            ) from None
        cause = str(error).strip().partition("\n")[0][:120]
        raise Refusal(
            f"Could not get the model {name} from huggingface.co ({cause}). {need}Check the name and the connection, "
            "log in with `hf auth login` if the model is private, or give the path of a folder with all its files."
        ) from None


def _holds(folder: Path, *patterns: str) -> bool:
    """Return whether a file in the folder matches one of the patterns."""
    return any(any(folder.glob(pattern)) for pattern in patterns)


def fetch(name: str, revision: str | None, file: str) -> bool:
    """Return whether the model has this file, and download it if the cache lacks it.

    The cache alone cannot tell that there is no such file: transformers, for one, fetches only the files it reads.
    """
    folder = _folder_with_config(name, revision)
    if (folder / file).is_file() or expanded(name).is_dir():
        return (folder / file).is_file()

    import huggingface_hub

    commit = folder.name
    absence = storage.cache_dir() / "absent" / storage.digest([name, commit, file])
    if absence.exists() or _client_knows_absent(name, commit, file):
        return False
    # Files are asked for by name, since mirrors of the hub may not list them.
    with _asking_the_hub(name, f"The cache does not tell whether it has {file}, which could change its vectors. "):
        try:
            huggingface_hub.hf_hub_download(name, file, revision=commit)
        except Exception as error:
            responses = [getattr(cause, "response", None) for cause in (error, error.__cause__)]
            if not any(getattr(response, "status_code", None) == HTTPStatus.NOT_FOUND for response in responses):
                raise
            storage.write(absence, "", durable=False)
    return (folder / file).is_file()


def _client_knows_absent(name: str, commit: str, file: str) -> bool:
    """Return whether the hub's client has noted that a file, which is not in its cache, does not exist."""
    import huggingface_hub

    with suppress(Exception):  # it keeps a listing only in recent versions, and only after some downloads
        return file not in {entry.path for entry in huggingface_hub.get_cached_repo_tree(name, revision=commit)}
    return huggingface_hub.try_to_load_from_cache(name, file, revision=commit) is not None


def fetch_weights(name: str, revision: str | None, subfolder: str = "") -> None:
    """Download the weights in one of the model's folders: as safetensors, or else as torch's own file."""
    folder = _folder_with_config(name, revision) / subfolder
    if not weight_files(folder) and not expanded(name).is_dir():
        # The hub client's own progress bar names no model.
        print(f"Downloading {printable(name)} ({subfolder or 'weights'}) from huggingface.co.", file=sys.stderr)
    for file in ("model.safetensors", "pytorch_model.bin"):
        if weight_files(folder) or fetch(name, revision, Path(subfolder, file).as_posix()):
            break
        if fetch(name, revision, Path(subfolder, f"{file}.index.json").as_posix()):
            shards = json.loads((folder / f"{file}.index.json").read_bytes())["weight_map"].values()
            for shard in sorted(set(shards)):
                fetch(name, revision, Path(subfolder, Path(shard).name).as_posix())
    if not weight_files(folder):
        raise Refusal(
            f"The model {name} lacks {Path(subfolder, 'model.safetensors')}, and has no pytorch_model.bin either. "
            "Write its folder with save_pretrained."
        )
    torch_version = importlib.metadata.version("torch")
    unpickles_safely = tuple(map(int, re.findall(r"\d+", torch_version)[:2])) >= _TORCH_THAT_UNPICKLES_SAFELY
    if not _holds(folder, _SAFE_WEIGHTS) and not unpickles_safely:
        raise Refusal(
            f"The model {name} has its weights in pytorch_model.bin, which could run code in torch {torch_version}. "
            "Install torch 2.6 or later, or use a model with safetensors weights."
        )


def weight_files(folder: Path) -> list[Path]:
    """Return the files with a folder's weights, in the form that is loaded, or nothing if some of them are missing."""
    for pattern in (_SAFE_WEIGHTS, _PICKLED_WEIGHTS):
        files = sorted(folder.glob(pattern))
        shard_counts = {int(count) for file in files for count in re.findall(r"-of-(\d+)", file.name)}
        shards = [file for file in files if file.suffix != ".json"]
        if shards and len(shards) >= max(shard_counts, default=1):
            return files
    return []


@functools.cache
def describe(name: str, revision: str | None) -> Encoder:
    """Return an encoder's shape, and refuse a decoder. Only its config.json is downloaded."""
    folder = _folder_with_config(name, revision)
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
    folder = _folder_with_config(name, revision)
    if not _holds(folder, *_TOKENIZER_FILES):
        for file in _TOKENIZER_NAMES:
            fetch(name, revision, file)
    if not _holds(folder, *_TOKENIZER_FILES):
        raise Refusal(
            f"{name} has no tokenizer files (tokenizer.json, or a vocabulary), so every word would be unknown. Save "
            "its tokenizer there, with tokenizer.save_pretrained."
        )
    fetch_weights(name, revision)
    return folder


def identity(folder: Path, revision: str | None) -> str:
    """Return what identifies a model's weights in a cache key: the hub's commit, or a hash of a local folder."""
    return revision or storage.content_digest(folder)
