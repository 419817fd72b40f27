"""Training-free baselines: fixed unit vectors, with class means or ridge regression on top."""

from typing import Any

import numpy as np

from sweeper.fewshot.data.corpus import Ints
from sweeper.fewshot.models.base import Model

BACKGROUND_TEXTS = 64
QUERIES_AT_ONCE = 256


class Baseline(Model):
    negatives: list[str]
    """A few training texts, which stand in as negatives where a one-class support set has none."""

    def vectors(self, texts: Ints) -> np.ndarray:
        """`[len(texts), F]`, comparable within one call."""
        raise NotImplementedError

    def background_vectors(self, texts: Ints) -> tuple[np.ndarray, np.ndarray]:
        """The vectors of `texts` and of `negatives`."""
        raise NotImplementedError

    def fit(self, training: list[str]) -> None:
        self.negatives = training[:: -(-len(training) // BACKGROUND_TEXTS)]

    def snapshot(self) -> dict[str, Any]:
        return {"weights": {}, "background": self.negatives}

    def load(self, snapshot: dict[str, Any]) -> None:
        self.negatives = snapshot["background"]

    def classify(self, support: Ints, labels: Ints, query: Ints, ways: int) -> np.ndarray:
        """Scores `[Q, ways]` for one episode."""
        parts = np.array_split(query, -(-len(query) // QUERIES_AT_ONCE))
        return np.vstack([self._classify(support, labels, part, ways) for part in parts])

    def _classify(self, support: Ints, labels: Ints, query: Ints, ways: int) -> np.ndarray:
        texts, targets = np.concatenate([query, support]), np.eye(ways)[labels]
        if targets[:, 0].any():
            vectors = unit(self.vectors(texts))
        else:
            vectors, background = map(unit, self.background_vectors(texts))
            vectors = np.vstack([vectors, unit(background.mean(0))])
            targets = np.vstack([targets, np.eye(ways)[0]])
        queries, examples = vectors[: len(query)], vectors[len(query) :]
        if self.config.model.head == "mean":
            return np.asarray(queries @ unit(targets.T @ examples).T)
        gram = examples @ examples.T + self.config.model.ridge * np.eye(len(examples))
        return np.asarray(queries @ examples.T @ np.linalg.solve(gram, targets - 1 / ways))


def unit(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12))
