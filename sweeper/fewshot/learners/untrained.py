"""Scoring a training-free baseline on either kind of episode."""

import numpy as np
import torch
from torch import Tensor

from sweeper.fewshot.config import AdaptConfig
from sweeper.fewshot.episodes import Episodes
from sweeper.fewshot.learners.base import Learner
from sweeper.fewshot.models.baseline import Baseline


class Untrained(Learner):
    def __init__(self, model: Baseline) -> None:
        self.model = model

    def predict(self, episodes: Episodes, how: AdaptConfig) -> Tensor:
        support, labels = episodes.support, episodes.support_labels
        if self.model.config.episode.kind == "one_class":  # the reference is one more positive
            support = np.column_stack([support, episodes.reference])
            labels = np.column_stack([labels, np.ones_like(episodes.reference)])
        ways = episodes.classes.shape[1]
        scores = [self.model.classify(s, known, q, ways) for s, known, q in zip(support, labels, episodes.query)]
        return torch.from_numpy(np.stack(scores))
