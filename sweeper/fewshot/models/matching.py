"""The matching network of Uçar et al., after Vinyals et al.

Shapes: E episodes of N classes, each with S support texts and Q queries.
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sweeper.fewshot.config import Config
from sweeper.fewshot.data.corpus import Ints
from sweeper.fewshot.data.words import Texts
from sweeper.fewshot.episodes import Episodes
from sweeper.fewshot.models import distances
from sweeper.fewshot.models.frozen import Encodings
from sweeper.fewshot.models.word_table import SCRATCH_WIDTH, WordTableModel

WIDTH = SCRATCH_WIDTH


class Matched(NamedTuple):
    """The network's answer, with the attention and the vectors that gave it."""

    log_probabilities: Tensor  # [E, Q, N]
    attention: Tensor  # [E, Q, S]
    query: Tensor  # [E, Q, 64]
    support: Tensor  # [E, S, 64]


class MatchingNetwork(WordTableModel):
    """Lets each query attend over the support set. A class's probability is the attention on its examples.

    A text's vector is pooled from word vectors, or comes from a frozen `model.encoder`. With `model.fce`, two LSTMs
    then set each vector in the context of the support set.
    """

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

    def expect(self, texts: Ints) -> None:
        """Let the frozen encoder, if there is one, encode these texts all at once."""
        if self.encodings:
            self.encodings.fill(texts, self)

    def episode_loss(self, episodes: Episodes) -> Tensor:
        """Return the mean negative log-probability of the queries' classes."""
        log_probabilities = self._match(episodes).log_probabilities
        return F.nll_loss(log_probabilities.flatten(0, 1), self.send(episodes.query_labels).flatten())

    @torch.no_grad()
    def answer(self, episodes: Episodes) -> Matched:
        """Classify the episodes' queries, without gradients."""
        return self._match(episodes)

    def _match(self, episodes: Episodes) -> Matched:
        """Run `forward` on a batch of episodes."""
        matched: Matched = self(episodes.support, episodes.support_labels, episodes.query, episodes.classes.shape[1])
        return matched

    def forward(self, support: Ints, labels: Ints, query: Ints, ways: int) -> Matched:
        """Classify the texts `[E, Q]` among `ways` classes, given the support texts `[E, S]` and their labels."""
        model = self.config.model
        keys, queries = self.embed(np.hstack([support, query])).split([support.shape[1], query.shape[1]], 1)
        if model.fce:
            keys = keys + self._support_context(keys)
            queries = self._read_with_attention(queries, keys)
        similarity = distances.similarity(model.metric, queries, keys, model.normalize)
        log_attention = (similarity / model.temperature).log_softmax(-1)

        classes = torch.arange(ways, device=self.device)[:, None]
        of_other_class = self.send(labels)[:, None, None] != classes  # [E, 1, N, S]
        log_probabilities = log_attention[:, :, None].masked_fill(of_other_class, -torch.inf).logsumexp(-1)
        return Matched(log_probabilities, log_attention.exp(), queries, keys)

    def embed(self, texts: Ints) -> Tensor:
        """Return a vector for each text, `[*texts.shape, 64]`."""
        if self.encodings:
            pooled = self.send(self.encodings.rows(texts.ravel(), self))
        else:
            ids, offsets = self.tokens.packed(texts.ravel())
            mode = self.config.model.pooling
            sparse = mode != "max"  # torch has no sparse gradient for the maximum
            pooled = F.embedding_bag(self.send(ids), self.word_table, self.send(offsets), mode=mode, sparse=sparse)
        embedded: Tensor = self.project(pooled).view(*texts.shape, WIDTH)
        return embedded

    def _support_context(self, keys: Tensor) -> Tensor:
        """Run an LSTM over the support set, and return the sum of its two directions."""
        with torch.autocast("cpu", enabled=False):  # oneDNN has no bf16 LSTM for processors without AVX-512
            both_ways: Tensor = self.across(keys.to(self.attend.weight_ih.dtype))[0]
        return both_ways[..., :WIDTH] + both_ways[..., WIDTH:]

    def _read_with_attention(self, query: Tensor, keys: Tensor) -> Tensor:
        """Return the last state of an LSTM whose hidden input is its state plus what that attends to among the keys.

        Its input is the query at every step. The cell is written out, so that this product is computed only once.
        """
        cell = self.attend
        from_query = F.linear(query, cell.weight_ih, cell.bias_ih + cell.bias_hh)
        state = torch.zeros_like(query)
        memory = torch.zeros_like(query)
        for _ in range(self.config.model.steps):
            attended = (state @ keys.mT).softmax(-1) @ keys
            gates = from_query + F.linear(state + attended, cell.weight_hh)
            input_gate, forget_gate, candidate, output_gate = gates.chunk(4, -1)
            memory = forget_gate.sigmoid() * memory + input_gate.sigmoid() * candidate.tanh()
            state = output_gate.sigmoid() * memory.tanh() + query
        return state

    def export(self, folder: Path) -> dict[str, Any]:
        """Write the encoder or the word vectors, and return the setting that points to them."""
        if self.encodings:
            return self.encodings.export(folder)
        return super().export(folder)
