"""Scores, as functions of arrays."""

import numpy as np
from numpy.typing import NDArray

from sweeper.fewshot.data.corpus import Ints


def macro_f1(labels: Ints, predicted: Ints) -> float:
    """The mean F1 of the labels that occur, as truth or as prediction."""
    size = max(labels.max(), predicted.max()) + 1
    hits = np.bincount(labels[labels == predicted], minlength=size)
    counts = np.bincount(labels.ravel(), minlength=size) + np.bincount(predicted.ravel(), minlength=size)
    return float(np.mean(2 * hits[counts > 0] / counts[counts > 0]))


def batch_f1(labels: Ints, predicted: Ints, tasks: int) -> float:
    """Macro-F1 taken over each batch of `tasks` episodes, then averaged, as Hu et al. do."""
    return float(
        np.mean([macro_f1(labels[i : i + tasks], predicted[i : i + tasks]) for i in range(0, len(labels), tasks)])
    )


def cov_score(features: NDArray[np.floating]) -> float:
    """The mean absolute entry of the covariance matrix of `[examples, features]`, diagonal included."""
    return float(np.abs(np.cov(features.astype(np.float64), rowvar=False)).mean())


def correlation(features: NDArray[np.floating]) -> float:
    """The mean absolute correlation between different features: Cov_Score without its dependence on scale."""
    varying = features[:, np.ptp(features, axis=0) > 0].astype(np.float64)
    size = varying.shape[1]
    return float((np.abs(np.corrcoef(varying, rowvar=False)).sum() - size) / (size * (size - 1))) if size > 1 else 0.0


def minority_floor(support_labels: Ints, query_labels: Ints) -> float:
    """The accuracy of answering with the support set's rarer label, or a coin where they are even."""
    answer = (np.sign(0.5 - support_labels.mean(1, keepdims=True)) + 1) / 2
    return float(np.mean(np.where(query_labels, answer, 1 - answer)))
