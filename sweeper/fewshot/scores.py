"""Scores, as functions of arrays."""

import numpy as np
from numpy.typing import NDArray

from sweeper.fewshot.data.corpus import Ints


def macro_f1(labels: Ints, predicted: Ints) -> float:
    """Return the mean F1 of the labels that occur, as truth or as prediction."""
    classes = max(labels.max(), predicted.max()) + 1
    hits = np.bincount(labels[labels == predicted], minlength=classes)
    occurrences = np.bincount(labels.ravel(), minlength=classes) + np.bincount(predicted.ravel(), minlength=classes)
    occurs = occurrences > 0
    return float(np.mean(2 * hits[occurs] / occurrences[occurs]))


def batch_f1(labels: Ints, predicted: Ints, tasks: int) -> float:
    """Return the mean, over batches of `tasks` episodes, of each batch's macro-F1, as Hu et al. compute it."""
    batches = [slice(start, start + tasks) for start in range(0, len(labels), tasks)]
    return float(np.mean([macro_f1(labels[batch], predicted[batch]) for batch in batches]))


def cov_score(features: NDArray[np.floating]) -> float:
    """Return the mean absolute entry of the covariance matrix of `[examples, features]`, diagonal included."""
    return float(np.abs(np.cov(features.astype(np.float64), rowvar=False)).mean())


def correlation(features: NDArray[np.floating]) -> float:
    """Return the mean absolute correlation between different features: Cov_Score without its dependence on scale."""
    varying = features[:, np.ptp(features, axis=0) > 0].astype(np.float64)
    count = varying.shape[1]
    if count < 2:
        return 0.0
    off_diagonal = np.abs(np.corrcoef(varying, rowvar=False)).sum() - count
    return float(off_diagonal / (count * (count - 1)))


def minority_floor(support_labels: Ints, query_labels: Ints) -> float:
    """Return the accuracy of answering with the support set's rarer label, or by a coin where the two are even."""
    positives = support_labels.mean(1, keepdims=True)
    chance_of_yes = np.select([positives < 0.5, positives > 0.5], [1.0, 0.0], default=0.5)
    return float(np.mean(np.where(query_labels, chance_of_yes, 1 - chance_of_yes)))
