"""Scoring a training-free baseline on any kind of episode."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from sweeper.fewshot.config import AdaptConfig
from sweeper.fewshot.episodes import Episodes
from sweeper.fewshot.learners.base import Details, Learner

if TYPE_CHECKING:
    from torch import Tensor


class Untrained(Learner):
    copies = 1

    def predict(self, episodes: Episodes, how: AdaptConfig) -> Tensor:
        import torch

        support, labels = episodes.support, episodes.support_labels
        if self.config.episode.kind == "one_class":
            support, labels = episodes.support_with_reference()
        ways = episodes.classes.shape[1]
        scores = [self.model.classify(s, known, q, ways) for s, known, q in zip(support, labels, episodes.query)]
        return torch.from_numpy(np.stack(scores))

    def inspect(self, episodes: Episodes, how: AdaptConfig) -> tuple[Tensor, Details]:
        return self.predict(episodes, how), {}
