"""The matching network of Uçar et al., after Vinyals et al."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sweeper.fewshot import compiled
from sweeper.fewshot.compiled import lstm, words
from sweeper.fewshot.config import Config
from sweeper.fewshot.data.corpus import Ints
from sweeper.fewshot.data.words import Texts
from sweeper.fewshot.episodes import Episodes
from sweeper.fewshot.models import distances, pretrained
from sweeper.fewshot.models.frozen import Encodings
from sweeper.fewshot.models.word_table import SCRATCH_WIDTH as WIDTH
from sweeper.fewshot.models.word_table import HasWords


class Matched(NamedTuple):
    log_probabilities: Tensor  # [E, Q, N]
    attention: Tensor  # [E, Q, S]
    query: Tensor  # [E, Q, 64]
    support: Tensor  # [E, S, 64]


class MatchingNetwork(HasWords):
    def __init__(self, config: Config, texts: Texts) -> None:
        super().__init__(config, texts)
        model = config.model
        self.encodings = Encodings(model, texts) if model.encoder else None
        width = self.encodings.width if self.encodings else self.add_words(config, texts)
        self.project: nn.Module = nn.Identity()
        if self.encodings or model.vectors != "scratch":
            self.project = nn.Linear(width, WIDTH, bias=False)
            nn.init.normal_(self.project.weight, std=model.scale / width**0.5)
        if model.fce:
            self.across = nn.LSTM(WIDTH, WIDTH, batch_first=True, bidirectional=True)
            self.attend = nn.LSTMCell(WIDTH, WIDTH)

    def compiles(self, x: Tensor) -> bool:
        """The fast paths know this class's layers and `forward`, and a subclass may have others."""
        return type(self) is MatchingNetwork and compiled.serves(x)

    def expect(self, texts: Ints) -> None:
        if self.encodings:
            self.encodings.fill(texts, self)

    def episode_loss(self, episodes: Episodes) -> Tensor:
        """The negative log-probability of each query's class."""
        if self.compiles(self.anchor):  # only the right class's share of the attention is needed
            wrong = self.send(episodes.query_labels[:, :, None] != episodes.support_labels[:, None])
            return -self.match(episodes.support, episodes.query)[0].masked_fill(wrong, -torch.inf).logsumexp(-1).mean()
        scores = self(episodes.support, episodes.support_labels, episodes.query, episodes.classes.shape[1])[0]
        return F.nll_loss(scores.flatten(0, 1), self.send(episodes.query_labels).flatten())

    @torch.no_grad()
    def answer(self, episodes: Episodes) -> Matched:
        matched: Matched = self(episodes.support, episodes.support_labels, episodes.query, episodes.classes.shape[1])
        return matched

    def embed(self, texts: Ints) -> Tensor:
        pooled = self.send(self.encodings.rows(texts.ravel(), self)) if self.encodings else self._pool(texts.ravel())
        embedded: Tensor = self.project(pooled).view(*texts.shape, WIDTH)
        return embedded

    def _pool(self, texts: Ints) -> Tensor:
        (ids, begins), mode = self.tokens.packed(texts), self.config.model.pooling
        if mode == "max" or not self.compiles(self.word_table):
            return F.embedding_bag(self.send(ids), self.word_table, self.send(begins), mode=mode, sparse=mode != "max")
        sums = words.summed(self.word_table, ids, begins)
        return sums if mode == "sum" else sums / self.send(self.tokens.lengths(texts))[:, None]

    def forward(self, support: Ints, labels: Ints, query: Ints, ways: int) -> Matched:
        """Texts `[E, S]` with their labels, and texts `[E, Q]`."""
        log_attention, queries, keys = self.match(support, query)
        absent = self.send(labels)[:, None, None] != torch.arange(ways, device=self.device)[:, None]
        by_class = log_attention[:, :, None].masked_fill(absent, -torch.inf).logsumexp(-1)
        return Matched(by_class, log_attention.exp(), queries, keys)

    def match(self, support: Ints, query: Ints) -> tuple[Tensor, Tensor, Tensor]:
        """The logarithm of the attention, and the vectors of the queries and of the support set that gave it."""
        model = self.config.model
        keys, queries = self.embed(np.hstack([support, query])).split([support.shape[1], query.shape[1]], 1)
        if model.fce:
            keys = keys + self._context(keys)
            queries = self._process(queries, keys)
        similarity = distances.similarity(model.metric, queries, keys, model.normalize)
        return (similarity / model.temperature).log_softmax(-1), queries, keys

    def _context(self, keys: Tensor) -> Tensor:
        """An LSTM over the support set, with its two directions summed."""
        if self.compiles(keys):
            return lstm.both_ways(self.across, keys)
        with torch.autocast("cpu", enabled=False):  # oneDNN has no bf16 LSTM for processors without AVX-512
            context: Tensor = self.across(keys.to(self.attend.weight_ih.dtype))[0]
        return context[..., :WIDTH] + context[..., WIDTH:]

    def _process(self, query: Tensor, keys: Tensor) -> Tensor:
        """An LSTM that reads the query at every step, with its state plus what it attends to as hidden input."""
        cell = self.attend
        if self.compiles(keys):
            return lstm.attending(cell, query, keys, self.config.model.steps)
        from_query = F.linear(query, cell.weight_ih, cell.bias_ih + cell.bias_hh)
        state = memory = torch.zeros_like(query)
        for _ in range(self.config.model.steps):
            read = (state @ keys.mT).softmax(-1) @ keys
            write, keep, new, show = (from_query + F.linear(state + read, cell.weight_hh)).chunk(4, -1)
            memory = keep.sigmoid() * memory + write.sigmoid() * new.tanh()
            state = show.sigmoid() * memory.tanh() + query
        return state

    def export(self, folder: Path) -> dict[str, Any]:
        return pretrained.export(self.config.model, folder) if self.encodings else super().export(folder)
