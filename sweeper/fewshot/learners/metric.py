"""A matching network is trained on episodes in one fixed way, which the setting `learner` does not change."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sweeper.fewshot.config import AdaptConfig
from sweeper.fewshot.episodes import Episodes, kind_of
from sweeper.fewshot.learners.base import Details, Learner

if TYPE_CHECKING:
    from torch import Tensor

TEXTS_AT_ONCE = 2400


class Metric(Learner):
    """The network computes its own loss and answers from an episode, and nothing adapts."""

    copies = 1

    def backward(self, episodes: Episodes) -> Tensor:
        loss: Tensor = self.model.episode_loss(episodes)
        loss.backward()
        return loss.detach()

    def at_once(self, how: AdaptConfig) -> int:
        """Take several batches at once, since one is too small to keep a core busy and episodes are independent."""
        fitting = TEXTS_AT_ONCE // (how.tasks * kind_of(self.config.episode).texts)
        return how.tasks * max(1, min(fitting, how.batches))

    def predict(self, episodes: Episodes, how: AdaptConfig) -> Tensor:
        scores: Tensor = self.model.answer(episodes).log_probabilities
        return scores

    def inspect(self, episodes: Episodes, how: AdaptConfig) -> tuple[Tensor, Details]:
        from sweeper.fewshot.models.base import to_array

        matched = self.model.answer(episodes)
        details = {name: to_array(getattr(matched, name)) for name in ("attention", "query", "support")}
        return matched.log_probabilities, details
