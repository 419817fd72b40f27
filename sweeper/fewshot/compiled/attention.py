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
        ends = lengths.cumsum()
        self.rows = torch.from_numpy((starts + lengths - ends).repeat(lengths) + np.arange(ends[-1]))
        self.table = np.stack([ends - lengths, ends, other_starts, other_lengths], 1)
        present = np.arange(other_lengths.max())[:, None] < other_lengths
        self.mask = torch.from_numpy(np.where(present, np.float32(0), np.float32(-np.inf)).repeat(lengths, 1))


def compare(words: Tensor, spans: Spans) -> Tensor:
    """Each attending word times what it finds, `[P, width]`."""
    own = words.index_select(0, spans.rows)
    form = Trilinear(loops().attended(own.shape[1]), (own.shape, words.shape, spans.mask.shape), [spans.table])
    attention = (form.derivative(2, own, words) + spans.mask).softmax(0)
    return form.derivative(0, words, attention) * own
