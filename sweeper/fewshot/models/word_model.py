"""One-class models on word vectors. Subclass `WordModel` to bring your own."""

from contextlib import AbstractContextManager, ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel

from sweeper.fewshot import kernels
from sweeper.fewshot.config import Config
from sweeper.fewshot.data.corpus import Ints
from sweeper.fewshot.data.words import Texts
from sweeper.fewshot.models.base import WORDS, PairModel, Pairs, Scored, Weights, renumber
from sweeper.fewshot.models.word_table import TABLE, HasWords


class WordModel(HasWords, PairModel):
    """Write `build` and `forward` as for any torch module; every learner then works on it."""

    constants: tuple[str, ...] = ("anchor", TABLE)

    def __init__(self, config: Config, texts: Texts) -> None:
        super().__init__(config, texts)
        self.build(self.add_words(config, texts))

    def build(self, width: int) -> None:
        """Create the layers, for word vectors of this width. Name the last one `head`."""
        raise NotImplementedError

    def forward(
        self, reference: Tensor, reference_mask: Tensor, candidate: Tensor, mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Logits `[N, 2]` and features `[N, F]` of N pairs: vectors `[N, length, width]`, masks true on words."""
        raise NotImplementedError

    @property
    def table(self) -> Tensor:
        return self.word_table

    def untrained_state(self) -> dict[str, Tensor]:
        """Buffers, such as BatchNorm's statistics, and parameters that no gradient moves: `forward` may change them."""
        found: dict[str, Tensor] = {name: p for name, p in self.named_parameters() if not p.requires_grad}
        found |= self.named_buffers()
        return {name: value for name, value in found.items() if name not in self.constants}

    def changing(self) -> dict[str, Tensor]:
        return super().changing() | self.untrained_state()

    def read(self, reference: Ints, *sets: Ints) -> tuple[Ints, list[Pairs]]:
        padded = [self.tokens.padded(texts) for texts in (reference, *sets)]
        rows, ids = renumber(*(ids for ids, _ in padded))
        return rows, [Pairs(part, mask, ids[0], padded[0][1], {}) for part, (_, mask) in zip(ids[1:], padded[1:])]

    def score(self, weights: Weights, pairs: Pairs) -> Scored:
        tasks, count = pairs.ids.shape[:2]
        sides = []
        for ids, mask in (
            (pairs.reference_ids.repeat(count, 0), pairs.reference_mask.repeat(count, 0)),
            (pairs.ids.reshape(tasks * count, -1), pairs.mask.reshape(tasks * count, -1)),
        ):
            sides += [weights[WORDS][self.send(ids)] * self.send(mask[..., None]), self.send(mask)]
        with differentiable_twice():
            outputs = functional_call(self, {name: w for name, w in weights.items() if name != WORDS}, tuple(sides))
        return Scored(*(output.unflatten(0, (tasks, count)) for output in outputs))


def differentiable_twice() -> AbstractContextManager[Any]:
    """Fused attention and cuDNN's recurrent layers have no second derivative; the latter none at all in eval mode."""
    stack = ExitStack()
    if torch.is_grad_enabled():
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        stack.callback(setattr, torch.backends.cudnn, "enabled", torch.backends.cudnn.enabled)
        torch.backends.cudnn.enabled = False
    return stack


class Gated(WordModel):
    """The encoder that Hu et al.'s classical models share: `sigmoid(Wi·e + bi) ⊙ tanh(Wu·e + bu)`.

    `forward` is the plain definition. `score` computes the same for many tasks at once, each with its own weights.
    """

    batches_tasks = True
    last_layer: tuple[str, ...] = ("gate.",)

    def build(self, width: int) -> None:
        self.gate = nn.Linear(width, 2 * width)

    def drop(self, x: Tensor) -> Tensor:
        return nn.functional.dropout(x, self.config.model.dropout, self.training)

    def fast_drop(self, x: Tensor, rows: Ints | None = None) -> Tensor:
        return kernels.dropout(x, self.config.model.dropout, self.training, rows)

    def encode(self, vectors: Tensor) -> Tensor:
        keep, update = self.gate(self.drop(vectors)).chunk(2, -1)
        return torch.sigmoid(keep) * torch.tanh(update)

    def encode_words(self, weights: Weights, pairs: Pairs, places: Ints | None = None) -> Tensor:
        """`[T, R + N × L, width]`: each task's reference, then its candidates; or only these flat `places`."""
        words = weights[WORDS]
        ids = np.hstack([pairs.reference_ids, pairs.ids.reshape(len(pairs.ids), -1)])
        ids += words.shape[1] * np.arange(len(words))[:, None]
        ids = ids if places is None else ids.take(places)
        vectors = words.flatten(0, 1).index_select(0, self.send(ids.ravel())).view(*ids.shape, -1)
        vectors = self.fast_drop(vectors, places)
        keep, update = (
            task_linear(vectors, w, b)
            for w, b in zip(weights["gate.weight"].chunk(2, 1), weights["gate.bias"].chunk(2, 1))
        )
        return torch.sigmoid(keep) * torch.tanh(update)

    def encode_tasks(self, weights: Weights, pairs: Pairs) -> tuple[Tensor, Tensor]:
        """References `[T, R, width]`, each encoded once, and candidates `[T, N, L, width]`."""
        encoded, (tasks, count, length) = self.encode_words(weights, pairs), pairs.ids.shape
        reference, candidates = encoded.split([pairs.reference_ids.shape[1], count * length], 1)
        return reference, candidates.reshape(tasks, count, length, -1)


def task_linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`[T, rows, in]` through `[T or 1, out, in]`."""
    return torch.baddbmm(bias[:, None], x, weight.mT.expand(len(x), -1, -1))


class Pooled(Gated):
    """Compares the two texts as single vectors: each feature's maximum over the words."""

    def compare(self, reference: Tensor, candidate: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, reference: Tensor, reference_mask: Tensor, candidate: Tensor, mask: Tensor) -> Scored:
        features = _pool(self.encode(candidate), mask)
        return Scored(self.compare(_pool(self.encode(reference), reference_mask), features), features)

    def score(self, weights: Weights, pairs: Pairs) -> Scored:
        reference, candidates = self.encode_tasks(weights, pairs)
        features = _pool(candidates, self.send(pairs.mask))
        return Scored(self.compare(_pool(reference, self.send(pairs.reference_mask))[:, None], features), features)


def _pool(encoded: Tensor, mask: Tensor) -> Tensor:
    return encoded.masked_fill(~mask[..., None], -torch.inf).max(-2).values
