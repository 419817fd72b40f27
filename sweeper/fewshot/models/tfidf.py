"""The TF-IDF baseline, with document frequencies from the training classes alone."""

import math
from collections import Counter
from typing import Any

import numpy as np

from sweeper.fewshot.config import Config
from sweeper.fewshot.data.corpus import Ints
from sweeper.fewshot.data.words import MASK, Texts, split_words
from sweeper.fewshot.models.baseline import Baseline


class TfIdf(Baseline):
    """Gives a text the counts of its words, each weighted by how rare the word is in the training texts."""

    def __init__(self, config: Config, texts: Texts) -> None:
        super().__init__(config, texts)
        self.texts = texts.texts
        self.documents = 0
        self.frequencies: dict[str, int] = {}
        """The number of training texts that hold each word."""
        self._words_of: dict[str, list[str]] = {}

    def fit(self, training: list[str]) -> None:
        """Count the training texts that hold each word."""
        super().fit(training)
        frequencies = Counter(word for text in training for word in set(self._words(text)))
        self.documents = len(training)
        self.frequencies = dict(sorted(frequencies.items()))

    def snapshot(self) -> dict[str, Any]:
        """Return the counts that `fit` made."""
        return super().snapshot() | {"documents": self.documents, "frequencies": self.frequencies}

    def load(self, snapshot: dict[str, Any]) -> None:
        """Restore the counts that `fit` had made."""
        super().load(snapshot)
        self.documents = snapshot["documents"]
        self.frequencies = snapshot["frequencies"]

    def vectors(self, texts: Ints) -> np.ndarray:
        """Return the texts' vectors, with a column for each word that occurs in them."""
        return self._weighted_counts([self.texts[text] for text in texts])

    def background_vectors(self, texts: Ints) -> tuple[np.ndarray, np.ndarray]:
        """Return the vectors of `texts` and of `negatives`, with the same columns."""
        vectors = self._weighted_counts([self.texts[text] for text in texts] + self.negatives)
        return vectors[: len(texts)], vectors[len(texts) :]

    def _weighted_counts(self, texts: list[str]) -> np.ndarray:
        """Return `[texts, distinct words]`: each word's count times its smoothed inverse document frequency."""
        column_of: dict[str, int] = {}
        rows = []
        columns = []
        for row, text in enumerate(texts):
            for word in self._words(text):
                rows.append(row)
                columns.append(column_of.setdefault(word, len(column_of)))
        counts = np.zeros((len(texts), len(column_of)), np.float32)
        np.add.at(counts, (np.array(rows, int), np.array(columns, int)), 1)
        rarity = [math.log((1 + self.documents) / (1 + self.frequencies.get(word, 0))) + 1 for word in column_of]
        return np.asarray(counts * np.array(rarity))

    def _words(self, text: str) -> list[str]:
        """Return the words of a text that the model reads, without the blank of a missing word."""
        if text not in self._words_of:
            words = split_words(text)[: self.config.model.max_tokens]
            self._words_of[text] = [word for word in words if word != MASK.lower()]
        return self._words_of[text]
