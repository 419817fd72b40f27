"""Word vectors: GloVe, any GloVe or word2vec text file, or a hub model's input table reduced by PCA."""

import functools
import gzip
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import load_file

from sweeper import codec, storage
from sweeper.errors import Refusal
from sweeper.fewshot.data import corpus, download, hub
from sweeper.fewshot.data.words import MASK, split_words
from sweeper.storage import expanded

GLOVE = {
    "url": "https://huggingface.co/stanfordnlp/glove/resolve/main/glove.6B.zip",
    "member": "glove.6B.50d.txt",
    "md5": "0fac3659c38a4c0e9432fe603de60b12",
}
REDUCED_WIDTH = 50
GLOVE_SPREAD = 0.65  # a reduced table is scaled to GloVe's, which the papers' rates and initial weights suit
MAX_WORDS = 1_000_000
LOW_COVERAGE = 0.8
RECIPE = 1

Floats = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Vectors:
    table: NDArray[np.floating]
    words: list[str]
    """One for each row; empty where `tokenizer` says which rows a word averages."""
    tokenizer: str | None = None

    def rows(self, words: Sequence[str]) -> list[list[int]]:
        """For each word, the rows that make its vector: none if it is unknown."""
        if self.tokenizer is None:
            index = {word: row for row, word in enumerate(self.words)}
            return [[index[word]] if word in index else [] for word in words]
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_str(self.tokenizer)
        tokenizer.no_padding()
        unknown = {tokenizer.token_to_id(token) for token in ("[UNK]", "<unk>")}
        pieces = (tokenizer.encode(MASK if word == MASK.lower() else word, add_special_tokens=False) for word in words)
        return [[row for row in piece.ids if row not in unknown] for piece in pieces]

    def lookup(self, words: Sequence[str]) -> Floats:
        """An unknown word gets a random vector that depends on its spelling alone, so it still matches itself."""
        spread = float(self.table[:20_000].astype(np.float32).std())
        found = np.empty((len(words), self.table.shape[1]), np.float32)
        for index, (word, rows) in enumerate(zip(words, self.rows(words))):
            if rows:
                found[index] = self.table[rows].mean(0, dtype=np.float32)
            else:
                found[index] = np.random.default_rng(zlib.crc32(word.encode())).normal(0, spread, found.shape[1])
        return found


@functools.lru_cache(maxsize=2)
def load(path: str) -> Vectors:
    """From the cache, or from an exported model."""
    if path.endswith(".safetensors"):
        return Vectors(load_file(path)["table"], **json.loads(Path(path).with_suffix(".json").read_text()))
    return Vectors(**codec.unpack(Path(path).read_bytes()))


def prepare(name: str) -> Path:
    """The vectors as one file in the cache."""
    path = expanded(name)
    if name == "glove":
        path = download.fetch(f"glove/{GLOVE['member']}", GLOVE)
    elif not path.exists() and (path.is_absolute() or path.suffix in (".txt", ".gz", ".vec", ".bin")):
        raise Refusal(f"model.vectors={name}: there is no such file.")
    identity = storage.content_digest(path) if path.exists() else hub.describe(name, None).revision
    target = storage.cache_dir() / "prepared" / f"{storage.digest([RECIPE, identity])}.vectors"
    if not target.exists() or not _intact(target, target.stat().st_mtime_ns):
        vectors = _parse(path) if path.is_file() else _reduce(hub.download(name, hub.describe(name, None).revision))
        storage.write(target, codec.pack(vars(vectors)))
    return target


@functools.cache
def _intact(path: Path, _modified: int) -> bool:
    return codec.intact(path.read_bytes())


def _parse(path: Path) -> Vectors:
    rows: dict[str, Floats] = {}
    width = number = 0
    with path.open("rb") as probe:
        opener = gzip.open if probe.read(2) == b"\x1f\x8b" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            for number, line in enumerate(file, 1):  # noqa: B007
                parts = [part for part in line.rstrip("\r\n").replace("\t", " ").split(" ") if part]
                if not parts or (not width and len(parts) == 2 and all(part.isdigit() for part in parts)):
                    continue  # word2vec files open with their number of rows and columns
                width = width or len(parts) - 1
                vector = np.array(parts[-width:], np.float32)
                if len(parts) <= width or not np.isfinite(vector).all():
                    raise ValueError
                word = " ".join(parts[:-width])
                if word.islower() or word.lower() not in rows:
                    rows[word.lower()] = vector
                if len(rows) == MAX_WORDS:
                    break
        return Vectors(np.stack(list(rows.values())), list(rows))
    except (ValueError, OSError, EOFError, zlib.error):
        raise Refusal(
            f"{path}, line {number}: expected a word and {width or 'its'} numbers, as in a GloVe or word2vec text file."
        ) from None


def _reduce(folder: Path) -> Vectors:
    for file in sorted(folder.glob("model*.safetensors")):
        with safe_open(file, "np") as weights:
            names = [name for name in weights.keys() if name.endswith("word_embeddings.weight")]  # noqa: SIM118
            if names and (folder / "tokenizer.json").exists():
                table = weights.get_tensor(names[0]).astype(np.float64)
                break
    else:
        raise Refusal(f"model.vectors: {folder} needs a table of word embeddings and a tokenizer.json.")
    table -= table.mean(0)
    axes = np.linalg.eigh(table.T @ table)[1][:, ::-1][:, :REDUCED_WIDTH]
    axes *= np.sign(axes[np.abs(axes).argmax(0), np.arange(axes.shape[1])])  # eigenvectors come with any sign
    reduced = table @ axes
    scaled = (reduced * GLOVE_SPREAD / reduced.std()).astype(np.float16)
    return Vectors(scaled, [], (folder / "tokenizer.json").read_text(encoding="utf-8"))


@functools.cache
def coverage_warning(vectors: Path, data: Path) -> list[str]:
    texts = corpus.load(str(data)).texts
    words = [word for text in texts[:: 1 + len(texts) // 300] for word in split_words(text)[:50] if word[:1].isalpha()]
    # A word that a tokenizer can only spell out letter by letter is not covered either.
    covered = [0 < len(rows) <= max(1, len(word) / 2) for word, rows in zip(words, load(str(vectors)).rows(words))]
    if not words or np.mean(covered) >= LOW_COVERAGE:
        return []
    return [
        f"The word vectors cover only {np.mean(covered):.0%} of this data's words. Set model.vectors to vectors or a "
        "hub model of its language, such as google-bert/bert-base-multilingual-cased."
    ]
