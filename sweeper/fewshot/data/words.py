"""Splitting text of any script into words, and holding the token ids of many texts."""

import functools
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import regex

from sweeper.fewshot.data.corpus import Corpus, Ints

MASK = "[MASK]"
_UNSPACED_SCRIPT = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_LETTER = rf"[\w--{_UNSPACED_SCRIPT}]"
_WORD = regex.compile(
    rf"""
    \[mask\]
    | {_LETTER}+(?=n't\b) | n't\b   # the two halves of "don't"
    | '(?:s|re|ve|ll|d|m)\b         # the other English clitics
    | {_LETTER}+
    | (?=\S)\X                      # a punctuation mark, an emoji, or one character of a script without spaces
    """,
    regex.V1 | regex.VERBOSE,
)


def split_words(text: str) -> list[str]:
    """Return a text's lower-cased words and punctuation marks, as GloVe has them. An empty text has one empty word."""
    normalized = unicodedata.normalize("NFKC", text).lower().replace("’", "'")
    return list(_WORD.findall(normalized)) or [""]


@dataclass(frozen=True)
class Tokens:
    """The token ids of many texts, end to end: text t has `ids[starts[t]:starts[t + 1]]`."""

    ids: Ints
    starts: Ints

    @classmethod
    def of(cls, rows: Sequence[Sequence[int]]) -> "Tokens":
        """Return the tokens of texts that are given as one list of ids each."""
        starts = np.cumsum([0, *map(len, rows)])
        return cls(np.fromiter((token for row in rows for token in row), np.int64, starts[-1]), starts)

    def __getitem__(self, text: int) -> Ints:
        """Return the ids of one text."""
        return self.ids[self.starts[text] : self.starts[text + 1]]

    def lengths(self, texts: Ints) -> Ints:
        """Return the number of tokens in each of the texts."""
        return self.starts[texts + 1] - self.starts[texts]

    def padded(self, texts: Ints, width: int | None = None) -> tuple[Ints, np.ndarray]:
        """Return ids and a mask, both `[*texts.shape, width or longest]`. Padding repeats a text's last token."""
        lengths = self.lengths(texts)[..., None]
        positions = np.arange(width or lengths.max())
        places = self.starts[texts][..., None] + np.minimum(positions, lengths - 1)
        return self.ids[places], positions < lengths

    def packed(self, texts: Ints) -> tuple[Ints, Ints]:
        """Return the ids of the texts end to end, and the offset at which each text begins among them."""
        lengths = self.lengths(texts)
        offsets = np.cumsum(lengths) - lengths
        places = np.arange(lengths.sum()) + np.repeat(self.starts[texts] - offsets, lengths)
        return self.ids[places], offsets


class Texts:
    """The texts that a model is built for. They are split into words once, however many trials read them."""

    def __init__(self, texts: list[str], background: Sequence[int] | Ints = (), classes: int = 0) -> None:
        """`background` indexes a few texts of the training classes, and `classes` is the number of those classes."""
        self.texts = texts
        self.background = np.array(background, np.int64)
        self.classes = classes
        self.words = functools.cache(self._words)

    @classmethod
    def of(cls, corpus: Corpus) -> "Texts":
        """Return all texts of a corpus."""
        return cls(corpus.texts, corpus.background, len(corpus.splits["train"]))

    def _words(self, limit: int) -> tuple[list[str], Tokens]:
        """Return the vocabulary, and the first `limit` words of each text as indices into it."""
        index: dict[str, int] = {}
        rows = []
        for text in self.texts:
            rows.append([index.setdefault(word, len(index)) for word in split_words(text)[:limit]])
        return list(index), Tokens.of(rows)
