"""Compare-aggregate's attention, on texts that lie end to end."""

import numpy as np
import torch
from torch import Tensor

from sweeper.fewshot.compiled import loops
from sweeper.fewshot.compiled.trilinear import Trilinear
from sweeper.fewshot.data.corpus import Ints


class Spans:
    """Pairs of texts, each by its first row and its length. Each word of the first attends over the second."""

    def __init__(self, starts: Ints, lengths: Ints, other_starts: Ints, other_lengths: Ints) -> None:
        self.rows = torch.from_numpy((starts + lengths - lengths.cumsum()).repeat(lengths) + np.arange(lengths.sum()))
        self.others = other_starts.repeat(lengths), other_lengths.repeat(lengths)
        present = np.arange(other_lengths.max())[:, None] < self.others[1]
        self.mask = torch.from_numpy(np.where(present, np.float32(0), np.float32(-np.inf)))


def compare(words: Tensor, spans: Spans) -> Tensor:
    """Each attending word times what it finds, `[P, width]`."""
    own = words.index_select(0, spans.rows)
    form = Trilinear(loops().attended, (own.shape, words.shape, spans.mask.shape), spans.others)
    attention = (form.derivative(2, own, words) + spans.mask).softmax(0)
    return form.derivative(0, words, attention) * own
