"""Episodic training of a matching network, which no `learner` changes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sweeper.fewshot.config import AdaptConfig
from sweeper.fewshot.episodes import Episodes
from sweeper.fewshot.learners.base import Details, Learner

if TYPE_CHECKING:
    from torch import Tensor

TEXTS_AT_ONCE = 2400


class Metric(Learner):
    copies = 1

    def backward(self, episodes: Episodes) -> Tensor:
        loss: Tensor = self.model.episode_loss(episodes)
        loss.backward()
        return loss.detach()

    def at_once(self, how: AdaptConfig) -> int:
        """Episodes do not affect each other's scores, and one batch is too small to keep a core busy."""
        fitting = TEXTS_AT_ONCE // (how.tasks * self.config.episode.texts)
        return how.tasks * max(1, min(fitting, how.batches))

    def predict(self, episodes: Episodes, how: AdaptConfig) -> Tensor:
        scores: Tensor = self.model.answer(episodes).log_probabilities
        return scores

    def inspect(self, episodes: Episodes, how: AdaptConfig) -> tuple[Tensor, Details]:
        from sweeper.fewshot.models.base import to_array

        matched = self.model.answer(episodes)
        details = {name: to_array(getattr(matched, name)) for name in ("attention", "query", "support")}
        return matched.log_probabilities, details
