"""One-class models on word vectors. Subclass `WordModel` to bring your own."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel

from sweeper.fewshot.config import Config
from sweeper.fewshot.data.corpus import Ints
from sweeper.fewshot.data.words import Texts
from sweeper.fewshot.models.base import WORDS, PairModel, Pairs, Scored, Weights, renumber
from sweeper.fewshot.models.word_table import TABLE, WordTableModel


class WordModel(WordTableModel, PairModel):
    """Judges whether a candidate is of its reference's class, from the word vectors of both.

    Write `build` and `forward` as for any torch module. Every learner then works on it.
    """

    constants: tuple[str, ...] = ("anchor", TABLE)
    """The buffers and frozen parameters that never change, and so need not be saved."""

    def __init__(self, config: Config, texts: Texts) -> None:
        super().__init__(config, texts)
        width = self.add_words(config, texts)
        self.build(width)

    def build(self, width: int) -> None:
        """Create the layers, for word vectors of this width. Name the last one `head`."""
        raise NotImplementedError

    def forward(
        self, reference: Tensor, reference_mask: Tensor, candidate: Tensor, mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the logits `[N, 2]` and the features `[N, F]` of N pairs.

        The texts come as vectors `[N, length, width]`, with masks `[N, length]` that are true on words.
        """
        raise NotImplementedError

    @property
    def table(self) -> Tensor:
        """The word vectors, `[words, width]`."""
        return self.word_table

    def untrained_state(self) -> dict[str, Tensor]:
        """Return what no gradient moves but `forward` may change: buffers, such as BatchNorm's, and frozen weights."""
        state: dict[str, Tensor] = {name: p for name, p in self.named_parameters() if not p.requires_grad}
        state |= self.named_buffers()
        return {name: value for name, value in state.items() if name not in self.constants}

    def changing(self) -> dict[str, Tensor]:
        """Return the tensors that training can change, by gradients or otherwise."""
        return super().changing() | self.untrained_state()

    def read(self, reference: Ints, *sets: Ints) -> tuple[Ints, list[Pairs]]:
        """Return the rows of the word table that the texts use, and each set of candidates paired with references."""
        ids, masks = zip(*(self.tokens.padded(texts) for texts in (reference, *sets)))
        rows, (reference_ids, *set_ids) = renumber(*ids)
        reference_mask, *set_masks = masks
        return rows, [Pairs(ids, mask, reference_ids, reference_mask, {}) for ids, mask in zip(set_ids, set_masks)]

    def score(self, weights: Weights, pairs: Pairs) -> Scored:
        """Run `forward` with the given weights on all T × N pairs."""
        tasks, count, length = pairs.ids.shape
        table = weights[WORDS]
        references = self._look_up(table, pairs.reference_ids.repeat(count, 0), pairs.reference_mask.repeat(count, 0))
        candidates = self._look_up(table, pairs.ids.reshape(-1, length), pairs.mask.reshape(-1, length))
        layers = {name: weight for name, weight in weights.items() if name != WORDS}
        with differentiable_twice():
            logits, features = functional_call(self, layers, (*references, *candidates))
        return Scored(logits.unflatten(0, (tasks, count)), features.unflatten(0, (tasks, count)))

    def _look_up(self, table: Tensor, ids: Ints, mask: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return the texts' word vectors, with zeros for padding, and their mask."""
        is_word = self.send(mask)
        return table[self.send(ids)] * is_word[..., None], is_word


@contextmanager
def differentiable_twice() -> Iterator[None]:
    """Avoid fused attention and cuDNN while gradients are on, since their kernels have no second derivative."""
    if not torch.is_grad_enabled():
        yield
        return
    cudnn_was_enabled = torch.backends.cudnn.enabled
    torch.backends.cudnn.enabled = False
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.cudnn.enabled = cudnn_was_enabled
