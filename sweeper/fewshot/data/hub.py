"""Hub models and local model folders: their files, shape and revision, read without importing transformers."""

import functools
import importlib.metadata
import json
import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sweeper import storage
from sweeper.errors import Refusal, printable
from sweeper.storage import expanded

PACKED = ("bert", "distilbert", "roberta", "xlm-roberta")
"""The architectures that `models/packed.py` runs itself. Any other runs in transformers, with its own heads."""
_TOKENIZER_FILES = ("tokenizer.json", "vocab.*", "*.model")
_BESIDE_WEIGHTS = ["tokenizer*", "config.json", "vocab.*", "merges.txt", "special_tokens_map.json", "*.model"]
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


def _snapshot(name: str, revision: str | None, patterns: list[str], is_enough: Callable[[Path], bool]) -> Path:
    """Return the model's folder, after downloading the files that match `patterns` unless the cache has enough.

    Files in the cache are used without asking the network, so a model's revision stays as it was first fetched.
    """
    if expanded(name).is_dir():
        return expanded(name).resolve()

    from huggingface_hub import snapshot_download

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    with suppress(Exception):  # the hub client's errors share no base class
        folder = Path(snapshot_download(name, revision=revision, allow_patterns=["config.json"], local_files_only=True))
        if is_enough(folder):
            return folder
    # The hub client's own progress bar names no model.
    print(f"Downloading {printable(name)} ({patterns[0]}) from huggingface.co.", file=sys.stderr)
    with _asking_the_hub(name):
        return Path(snapshot_download(name, revision=revision, allow_patterns=patterns))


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


def _folder_with_config(name: str, revision: str | None) -> Path:
    """Return the model's folder, which holds at least its config.json."""
    folder = _snapshot(name, revision, ["config.json"], lambda cached: _holds(cached, "config.json"))
    if not _holds(folder, "config.json"):
        raise Refusal(f"The model {name} lacks config.json. Write its folder with save_pretrained.")
    return folder


def fetch(name: str, revision: str | None, file: str) -> bool:
    """Return whether the model has this file, and download it if the cache lacks it.

    The cache alone cannot tell that there is no such file: transformers, for one, fetches only the files it reads.
    """
    folder = _folder_with_config(name, revision)
    if (folder / file).is_file() or expanded(name).is_dir():
        return (folder / file).is_file()

    from huggingface_hub import try_to_load_from_cache

    commit = folder.name
    is_known_absent = try_to_load_from_cache(name, file, revision=commit) is not None
    if is_known_absent or file not in _files_on_hub(name, commit):
        return False
    _snapshot(name, commit, [file], lambda _: False)
    if not (folder / file).is_file():
        raise Refusal(f"Could not get {file} of the model {name} from huggingface.co. Check the connection.")
    return True


def _files_on_hub(name: str, commit: str) -> list[str]:
    """Return the files of one commit of a model. The hub is asked once, unless its client has kept the answer."""
    import huggingface_hub

    with suppress(Exception):  # earlier clients keep no listings
        return [file.path for file in huggingface_hub.get_cached_repo_tree(name, revision=commit)]
    kept = storage.cache_dir() / "hub" / f"{storage.digest([name, commit])}.json"
    with suppress(OSError, ValueError):
        return list(json.loads(kept.read_bytes()))
    with _asking_the_hub(name, "The cache may hold only some of its files, without which its vectors would differ. "):
        files = huggingface_hub.list_repo_files(name, revision=commit)
    storage.write(kept, json.dumps(files))
    return files


def fetch_weights(name: str, revision: str | None, subfolder: str = "") -> None:
    """Download the weights in one of the model's folders: as safetensors, or else as torch's own file."""
    folder = _folder_with_config(name, revision) / subfolder
    for pattern in (_SAFE_WEIGHTS, _PICKLED_WEIGHTS):
        if not weight_files(folder):
            _snapshot(name, revision, [Path(subfolder, pattern).as_posix()], lambda _: False)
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
    folder = _snapshot(name, revision, _BESIDE_WEIGHTS, lambda cached: _holds(cached, *_TOKENIZER_FILES))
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
