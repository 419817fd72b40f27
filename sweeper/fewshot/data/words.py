"""Splitting text of any script into words."""

import functools
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import regex

from sweeper.fewshot.data.corpus import Corpus, Ints

MASK = "[MASK]"
# Scripts written without spaces are split into characters, each with its marks.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_LETTER = rf"[\w--{_UNSPACED}]"
_WORD = regex.compile(rf"\[mask\]|{_LETTER}+(?=n't\b)|n't\b|'(?:s|re|ve|ll|d|m)\b|{_LETTER}+|(?=\S)\X", regex.V1)


def split_words(text: str) -> list[str]:
    """Lower-cased words and punctuation marks, with English clitics apart as GloVe has them."""
    return list(_WORD.findall(unicodedata.normalize("NFKC", text).lower().replace("’", "'"))) or [""]


@dataclass(frozen=True)
class Tokens:
    """Many texts' token ids, end to end."""

    ids: Ints
    starts: Ints

    @classmethod
    def of(cls, rows: Sequence[Sequence[int]]) -> "Tokens":
        starts = np.cumsum([0, *map(len, rows)])
        return cls(np.fromiter((token for row in rows for token in row), np.int64, starts[-1]), starts)

    def __getitem__(self, text: int) -> Ints:
        return self.ids[self.starts[text] : self.starts[text + 1]]

    def lengths(self, texts: Ints) -> Ints:
        return self.starts[texts + 1] - self.starts[texts]

    def padded(self, texts: Ints, width: int | None = None) -> tuple[Ints, np.ndarray]:
        """Ids and mask, `[*texts.shape, longest]`. Padding repeats a text's last token."""
        lengths = self.lengths(texts)[..., None]
        positions = np.arange(width or lengths.max())
        return self.ids[self.starts[texts][..., None] + np.minimum(positions, lengths - 1)], positions < lengths

    def packed(self, texts: Ints) -> tuple[Ints, Ints]:
        """The ids of `texts` end to end, and where each text begins."""
        lengths = self.lengths(texts)
        begins = np.cumsum(lengths) - lengths
        return self.ids[np.repeat(self.starts[texts] - begins, lengths) + np.arange(lengths.sum())], begins


class Texts:
    """Texts that are tokenised once, however many trials read them."""

    def __init__(self, texts: list[str], background: Sequence[int] | Ints = (), classes: int = 0) -> None:
        """`background` are a few texts of training classes, and `classes` is how many such classes there are."""
        self.texts, self.background, self.classes = texts, np.array(background, np.int64), classes
        self.words = functools.cache(self._words)

    @classmethod
    def of(cls, corpus: Corpus) -> "Texts":
        return cls(corpus.texts, corpus.background, len(corpus.splits["train"]))

    def _words(self, limit: int) -> tuple[list[str], Tokens]:
        index: dict[str, int] = {}
        rows = [[index.setdefault(word, len(index)) for word in split_words(text)[:limit]] for text in self.texts]
        return list(index), Tokens.of(rows)
