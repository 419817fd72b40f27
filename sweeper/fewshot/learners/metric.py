"""Episodic training of a matching network: the negative log-probability of each query's class."""

import torch
from torch import Tensor
from torch.nn import functional as F

from sweeper.fewshot.config import AdaptConfig
from sweeper.fewshot.episodes import Episodes
from sweeper.fewshot.learners.base import Details, Learner, to_array
from sweeper.fewshot.models.matching import Matched, MatchingNetwork

TEXTS_AT_ONCE = 2400


class Metric(Learner):
    def __init__(self, model: MatchingNetwork) -> None:
        self.model = model

    def _match(self, episodes: Episodes) -> Matched:
        matched: Matched = self.model(
            episodes.support, episodes.support_labels, episodes.query, episodes.classes.shape[1]
        )
        return matched

    def backward(self, episodes: Episodes) -> Tensor:
        model = self.model
        if model.compiles(model.anchor):  # only the right class's share of the attention is needed
            wrong = model.send(episodes.query_labels[:, :, None] != episodes.support_labels[:, None])
            loss = -model.match(episodes.support, episodes.query)[0].masked_fill(wrong, -torch.inf).logsumexp(-1).mean()
        else:
            scores = self._match(episodes).log_probabilities
            loss = F.nll_loss(scores.flatten(0, 1), model.send(episodes.query_labels).flatten())
        loss.backward()
        return loss.detach()

    def at_once(self, how: AdaptConfig) -> int:
        """Episodes do not affect each other's scores, and one batch is too small to keep a core busy."""
        episode = self.model.config.episode
        fitting = TEXTS_AT_ONCE // (how.tasks * (episode.ways * episode.shots + episode.query))
        return how.tasks * max(1, min(fitting, how.batches))

    @torch.no_grad()
    def predict(self, episodes: Episodes, how: AdaptConfig) -> Tensor:
        return self._match(episodes).log_probabilities

    @torch.no_grad()
    def inspect(self, episodes: Episodes, how: AdaptConfig) -> tuple[Tensor, Details]:
        matched = self._match(episodes)
        return matched.log_probabilities, {
            name: to_array(getattr(matched, name)) for name in ("attention", "query", "support")
        }
