"""Training-free baselines: fixed unit vectors, with class means or ridge regression on top."""

import math
from typing import Any

import numpy as np

from sweeper.fewshot.data.corpus import Ints
from sweeper.fewshot.models.base import Model

BACKGROUND_TEXTS = 64
QUERIES_AT_ONCE = 256


class Baseline(Model):
    """Classifies texts by vectors that a subclass gives, and has no weights to train."""

    negatives: list[str]
    """A few training texts, which stand in as negatives where a one-class support set has none."""

    def vectors(self, texts: Ints) -> np.ndarray:
        """Return `[len(texts), F]`. Only the vectors of one call need to be comparable."""
        raise NotImplementedError

    def background_vectors(self, texts: Ints) -> tuple[np.ndarray, np.ndarray]:
        """Return the vectors of `texts` and those of `negatives`, comparable with each other."""
        raise NotImplementedError

    def fit(self, training: list[str]) -> None:
        """Keep what the model needs to know of the training texts."""
        self.negatives = training[:: math.ceil(len(training) / BACKGROUND_TEXTS)]

    def snapshot(self) -> dict[str, Any]:
        """Return what `fit` has kept."""
        return {"weights": {}, "background": self.negatives}

    def load(self, snapshot: dict[str, Any]) -> None:
        """Restore what `fit` had kept."""
        self.negatives = snapshot["background"]

    def classify(self, support: Ints, labels: Ints, query: Ints, ways: int) -> np.ndarray:
        """Return the scores `[Q, ways]` of one episode's queries."""
        batches = np.array_split(query, math.ceil(len(query) / QUERIES_AT_ONCE))
        return np.vstack([self._classify_batch(support, labels, batch, ways) for batch in batches])

    def _classify_batch(self, support: Ints, labels: Ints, query: Ints, ways: int) -> np.ndarray:
        """Return the scores of a few queries. Without an example of label 0, the mean of `negatives` serves as one."""
        texts = np.concatenate([query, support])
        if 0 in labels:
            vectors = unit(self.vectors(texts))
        else:
            vectors, negatives = self.background_vectors(texts)
            vectors = np.vstack([unit(vectors), unit(unit(negatives).mean(0))])
            labels = np.append(labels, 0)
        queries, examples = np.split(vectors, [len(query)])
        targets = np.eye(ways)[labels]
        if self.config.model.head == "mean":
            class_directions = unit(targets.T @ examples)
            return np.asarray(queries @ class_directions.T)
        # Ridge regression in its dual form, since there are fewer examples than features.
        gram = examples @ examples.T + self.config.model.ridge * np.eye(len(examples))
        return np.asarray(queries @ examples.T @ np.linalg.solve(gram, targets - 1 / ways))


def unit(vectors: np.ndarray) -> np.ndarray:
    """Return the vectors scaled to length 1. A zero vector stays as it is."""
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12))
