"""A training-free baseline is scored on any kind of episode."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from sweeper.fewshot.config import AdaptConfig
from sweeper.fewshot.episodes import Episodes, kind_of
from sweeper.fewshot.learners.base import Details, Learner

if TYPE_CHECKING:
    from torch import Tensor


class Untrained(Learner):
    """The baseline classifies each episode's queries from its support set."""

    copies = 1

    def predict(self, episodes: Episodes, how: AdaptConfig) -> Tensor:
        import torch

        support, labels = episodes.support, episodes.support_labels
        if kind_of(self.config.episode).has_reference:
            support, labels = episodes.support_with_reference()
        ways = episodes.classes.shape[1]
        scores = [self.model.classify(*episode, ways) for episode in zip(support, labels, episodes.query)]
        return torch.from_numpy(np.stack(scores))

    def inspect(self, episodes: Episodes, how: AdaptConfig) -> tuple[Tensor, Details]:
        return self.predict(episodes, how), {}
