"""Word vectors: GloVe, any GloVe or word2vec text file, or a hub model's input table reduced by PCA."""

import functools
import io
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
from sweeper.fewshot.data import corpus, download, files, hub
from sweeper.fewshot.data.words import MASK, split_words
from sweeper.storage import expanded

GLOVE = {
    "url": "https://huggingface.co/stanfordnlp/glove/resolve/main/glove.6B.zip",
    "member": "glove.6B.50d.txt",
    "md5": "0fac3659c38a4c0e9432fe603de60b12",
}
REDUCED_WIDTH = 50
GLOVE_SPREAD = 0.65
"""A reduced table gets GloVe's standard deviation, which the papers' rates and initial weights suit."""
MAX_WORDS = 1_000_000
LOW_COVERAGE = 0.8
CACHE_VERSION = 1
"""Raise this when the same source comes to give other vectors."""

Floats = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Vectors:
    """A table of vectors, whose rows belong either to whole words or to a tokenizer's pieces of words."""

    table: NDArray[np.floating]
    words: list[str]
    """The word of each row. The list is empty where there is a `tokenizer`."""
    tokenizer: str | None = None
    """The content of a tokenizer.json, which splits a word into the rows that it is the mean of."""

    def rows(self, words: Sequence[str]) -> list[list[int]]:
        """Return for each word the rows that make its vector. An unknown word has none."""
        if self.tokenizer is None:
            index = {word: row for row, word in enumerate(self.words)}
            return [[index[word]] if word in index else [] for word in words]
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_str(self.tokenizer)
        tokenizer.no_padding()
        unknown = {tokenizer.token_to_id(token) for token in ("[UNK]", "<unk>")}
        rows = []
        for word in words:
            pieces = tokenizer.encode(MASK if word == MASK.lower() else word, add_special_tokens=False)
            rows.append([row for row in pieces.ids if row not in unknown])
        return rows

    def lookup(self, words: Sequence[str]) -> Floats:
        """Return `[words, width]`. An unknown word gets a random vector that depends on its spelling alone."""
        spread = float(self.table[:20_000].astype(np.float32).std())
        width = self.table.shape[1]
        vectors = np.empty((len(words), width), np.float32)
        for index, (word, rows) in enumerate(zip(words, self.rows(words))):
            if rows:
                vectors[index] = self.table[rows].mean(0, dtype=np.float32)
            else:
                vectors[index] = np.random.default_rng(zlib.crc32(word.encode())).normal(0, spread, width)
        return vectors


@functools.lru_cache(maxsize=2)
def load(path: str) -> Vectors:
    """Return the vectors in a file that `prepare` wrote, or in an exported model's vectors.safetensors."""
    if path.endswith(".safetensors"):
        return Vectors(load_file(path)["table"], **json.loads(Path(path).with_suffix(".json").read_text()))
    return Vectors(**codec.unpack(Path(path).read_bytes()))


def prepare(name: str) -> Path:
    """Return a file in the cache that holds the vectors that `model.vectors` names."""
    path = expanded(name)
    if name == "glove":
        path = download.fetch(f"glove/{GLOVE['member']}", GLOVE)
    elif not path.exists() and (path.is_absolute() or path.suffix in (".txt", ".gz", ".vec", ".bin")):
        raise Refusal(f"model.vectors={name}: there is no such file.")
    identity = storage.content_digest(path) if path.exists() else hub.describe(name, None).revision
    target = storage.cache_dir() / "prepared" / f"{storage.digest([CACHE_VERSION, identity])}.vectors"
    if target.exists() and _is_intact(target, target.stat().st_mtime_ns):
        return target
    if path.is_file():
        vectors = _read_text_file(path)
    else:
        vectors = _from_encoder(hub.download(name, hub.describe(name, None).revision))
    storage.write(target, codec.pack(vars(vectors)))
    return target


@functools.cache
def _is_intact(path: Path, _modified: int) -> bool:
    """Return whether a cached file is undamaged. Each version of the file is checked once."""
    return codec.intact(path.read_bytes())


def _read_text_file(path: Path) -> Vectors:
    """Read lines of a word and its numbers. Of words that differ in letter case, the lower-case one is kept."""
    vectors: dict[str, Floats] = {}
    width = 0
    line_number = 0
    try:
        # word2vec cuts long words in the middle of a character, which must not cost the whole file.
        with io.TextIOWrapper(files.open_unzipped(path), encoding="utf-8-sig", errors="replace") as file:
            for line in file:
                line_number += 1
                # A word may hold other white space, such as a no-break space.
                fields = [field for field in line.rstrip("\r\n").replace("\t", " ").split(" ") if field]
                is_word2vec_header = not width and len(fields) == 2 and all(field.isdigit() for field in fields)
                if not fields or is_word2vec_header:
                    continue
                width = width or len(fields) - 1
                word, vector = _word_and_vector(fields, width)
                if word.islower() or word.lower() not in vectors:
                    vectors[word.lower()] = vector
                if len(vectors) == MAX_WORDS:
                    break
        return Vectors(np.stack(list(vectors.values())), list(vectors))
    except (ValueError, OSError, EOFError, zlib.error):
        raise Refusal(
            f"{path}, line {line_number}: expected a word and {width or 'its'} numbers, as in a GloVe or word2vec "
            "text file."
        ) from None


def _word_and_vector(fields: list[str], width: int) -> tuple[str, Floats]:
    """Return a line's word and its last `width` numbers, or raise ValueError."""
    vector = np.array(fields[-width:], np.float32)
    if len(fields) <= width or not np.isfinite(vector).all():
        raise ValueError("not a word with finite numbers")
    return " ".join(fields[:-width]), vector


def _from_encoder(folder: Path) -> Vectors:
    """Return an encoder's word embeddings, projected on their first principal components."""
    table = _word_embeddings(folder)
    if table is None or not (folder / "tokenizer.json").exists():
        raise Refusal(f"model.vectors: {folder} needs a table of word embeddings and a tokenizer.json.")
    table -= table.mean(0)
    rising_axes = np.linalg.eigh(table.T @ table).eigenvectors
    axes = rising_axes[:, ::-1][:, :REDUCED_WIDTH]
    # An eigenvector's sign varies between machines, so its largest entry is made positive.
    largest_entries = axes[np.abs(axes).argmax(0), np.arange(axes.shape[1])]
    axes *= np.sign(largest_entries)
    reduced = table @ axes
    scaled = (reduced * GLOVE_SPREAD / reduced.std()).astype(np.float16)
    return Vectors(scaled, [], (folder / "tokenizer.json").read_text(encoding="utf-8"))


def _word_embeddings(folder: Path) -> NDArray[np.float64] | None:
    """Return the table of word embeddings among a model's weights, or None if it has none."""
    for file in hub.weight_files(folder):
        if file.suffix == ".safetensors":
            with safe_open(file, "np") as weights:
                names = weights.keys()
                for name in names:
                    if name.endswith("word_embeddings.weight"):
                        return np.asarray(weights.get_tensor(name)).astype(np.float64)
        elif file.suffix == ".bin":
            import torch

            for name, weight in torch.load(file, map_location="cpu", weights_only=True).items():
                if name.endswith("word_embeddings.weight"):
                    return np.asarray(weight.double().numpy())
    return None


@functools.cache
def coverage_warning(vectors: Path, data: Path) -> list[str]:
    """Return a warning if the vectors know too few of the words in a sample of the corpus, and otherwise nothing."""
    texts = corpus.load(str(data)).texts
    words = []
    for text in texts[:: 1 + len(texts) // 300]:
        words += [word for word in split_words(text)[:50] if word[:1].isalpha()]
    # A word that a tokenizer can only spell out letter by letter is not covered either.
    covered = [0 < len(rows) <= max(1, len(word) / 2) for word, rows in zip(words, load(str(vectors)).rows(words))]
    if not words or np.mean(covered) >= LOW_COVERAGE:
        return []
    return [
        f"The word vectors cover only {np.mean(covered):.0%} of this data's words. Set model.vectors to vectors or a "
        "hub model of its language, such as google-bert/bert-base-multilingual-cased."
    ]
