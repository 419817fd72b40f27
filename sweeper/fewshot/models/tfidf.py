"""TF-IDF, with document frequencies from the training classes alone."""

import math
from collections import Counter
from typing import Any

import numpy as np

from sweeper.fewshot.config import Config
from sweeper.fewshot.data.corpus import Ints
from sweeper.fewshot.data.words import MASK, Texts, split_words
from sweeper.fewshot.models.baseline import Baseline


class TfIdf(Baseline):
    def __init__(self, config: Config, texts: Texts) -> None:
        super().__init__(config, texts)
        self.texts = texts.texts
        self.documents = 0
        self.frequencies: dict[str, int] = {}
        self.split: dict[str, list[str]] = {}

    def _words(self, text: str) -> list[str]:
        if text not in self.split:
            self.split[text] = [
                word for word in split_words(text)[: self.config.model.max_tokens] if word != MASK.lower()
            ]
        return self.split[text]

    def fit(self, training: list[str]) -> None:
        super().fit(training)
        self.documents = len(training)
        self.frequencies = dict(sorted(Counter(word for text in training for word in set(self._words(text))).items()))

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {"documents": self.documents, "frequencies": self.frequencies}

    def load(self, snapshot: dict[str, Any]) -> None:
        super().load(snapshot)
        self.documents, self.frequencies = snapshot["documents"], snapshot["frequencies"]

    def _vectors(self, texts: list[str]) -> np.ndarray:
        columns: dict[str, int] = {}
        cells = [
            (row, columns.setdefault(w, len(columns))) for row, text in enumerate(texts) for w in self._words(text)
        ]
        counts = np.zeros((len(texts), len(columns)), np.float32)
        np.add.at(counts, tuple(np.array(cells, int).reshape(-1, 2).T), 1)
        rarity = [math.log((1 + self.documents) / (1 + self.frequencies.get(w, 0))) + 1 for w in columns]
        return np.asarray(counts * np.array(rarity))

    def vectors(self, texts: Ints) -> np.ndarray:
        return self._vectors([self.texts[text] for text in texts])

    def background_vectors(self, texts: Ints) -> tuple[np.ndarray, np.ndarray]:
        vectors = self._vectors([*(self.texts[text] for text in texts), *self.negatives])
        return vectors[: len(texts)], vectors[len(texts) :]
