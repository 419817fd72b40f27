"""Compare-aggregate (CA) and its bidirectional form (BiCA): Hu et al., section 3.2.

Shapes: T tasks, each with a reference of R words and N candidates of L words.
"""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sweeper.fewshot import kernels
from sweeper.fewshot.models.base import Pairs, Scored, Weights
from sweeper.fewshot.models.gated import Gated, task_linear
from sweeper.fewshot.pooled import Filters, Layout, pooled_convolution

FILTER_SIZES = (1, 2, 3, 4, 5)
CHANNELS = 50
FILTERS = Filters(FILTER_SIZES, CHANNELS)


class CompareAggregate(Gated):
    """Each candidate word attends over the reference and is multiplied by what it finds. A CNN sums that up.

    A window starts at every word and reads zeros past the text's end, so padding changes nothing.
    """

    last_layer: tuple[str, ...] = ("last.",)
    directions = 1

    def build(self, width: int) -> None:
        """Create the gate, a convolution for each filter size, and the classifier."""
        super().build(width)
        self.convolutions = nn.ModuleList(nn.Conv1d(width, CHANNELS, size) for size in FILTER_SIZES)
        self.last = nn.Linear(self.directions * CHANNELS * len(FILTER_SIZES), 2)
        for layer in (self.gate, *self.convolutions, self.last):
            nn.init.normal_(layer.get_parameter("weight"), std=0.1)
        for layer in (self.gate, self.last):
            nn.init.zeros_(layer.bias)

    def forward(self, reference: Tensor, reference_mask: Tensor, candidate: Tensor, mask: Tensor) -> Scored:
        """Score N pairs as the paper defines it."""
        candidate = self.encode(candidate)
        reference = self.encode(reference)
        features = self._aggregate(candidate, mask, reference, reference_mask)
        if self.directions == 2:
            features = torch.cat([features, self._aggregate(reference, reference_mask, candidate, mask)], -1)
        features = self.drop(features)
        return Scored(self.last(features), features)

    def _aggregate(self, words: Tensor, mask: Tensor, other: Tensor, other_mask: Tensor) -> Tensor:
        """Return the CNN's features `[N, 250]` of one side's words, compared with what they attend to in the other."""
        attention = (words @ other.mT).masked_fill(~other_mask[:, None], -torch.inf).softmax(-1)
        compared = (self.drop(words * (attention @ other)) * mask[..., None]).mT
        features = []
        for size, convolution in zip(FILTER_SIZES, self.convolutions):
            windows = F.relu(convolution(F.pad(compared, (0, size - 1))))
            features.append((windows * mask[:, None]).max(-1).values)
        return torch.cat(features, -1)

    def dense_weights(self) -> Weights:
        """Return the weights with the five convolutions as one `kernel` and `bias`, laid out as `FILTERS` says."""
        weights = {name: w for name, w in super().dense_weights().items() if not name.startswith("convolutions.")}
        filters = [convolution.get_parameter("weight").unbind(2) for convolution in self.convolutions]
        rows: list[Tensor] = []
        for tap in range(max(FILTER_SIZES)):
            rows += [taps[tap] for taps in filters if tap < len(taps)]
        biases: list[Tensor] = [convolution.get_parameter("bias") for convolution in self.convolutions]
        return weights | {"kernel": torch.cat(rows), "bias": torch.cat(biases)}

    def score(self, weights: Weights, pairs: Pairs) -> Scored:
        """Compute what `forward` does for T tasks at once, each with its own weights."""
        tasks, candidates, _ = pairs.ids.shape
        if "padding" not in pairs.cache:  # the same pairs are scored at every step of adaptation
            pairs.cache["padding"] = _Padding(pairs, self.directions, self.device)
        padding = pairs.cache["padding"]
        compared = self.fast_drop(self._compare(weights, pairs, padding))
        maxima = pooled_convolution(compared, weights["kernel"], padding.layout)
        by_direction = F.relu(maxima.view(tasks, self.directions, candidates, -1) + weights["bias"][:, None, None])
        features = self.fast_drop(by_direction.transpose(1, 2).flatten(2))
        return Scored(task_linear(features, weights["last.weight"], weights["last.bias"]), features)

    def _compare(self, weights: Weights, pairs: Pairs, padding: "_Padding") -> Tensor:
        """Return each word times what it attends to, without padding: by task, then direction, then candidate."""
        reference, candidates = self.encode_tasks(weights, pairs)
        words = candidates.flatten(1, 2)  # [T, N × L, width]
        affinity = reference @ words.mT  # [T, R, N × L]
        attention = (affinity + padding.reference_bias).softmax(1)
        compared = [attention.mT @ reference * words]
        if self.directions == 2:
            by_candidate = affinity.unflatten(2, candidates.shape[1:3]).permute(0, 2, 3, 1)  # [T, N, L, R]
            attention = (by_candidate + padding.candidate_bias).softmax(2)
            compared.append((attention.mT @ candidates * reference[:, None]).flatten(1, 2))
        return torch.cat(compared, 1).flatten(0, 1).index_select(0, padding.word_rows)


class Bidirectional(CompareAggregate):
    """Also lets each reference word attend over the candidate, through the same CNN. That gives 500 features."""

    directions = 2


class _Padding:
    """What it takes to ignore the padding of a batch of pairs, on the model's device."""

    def __init__(self, pairs: Pairs, directions: int, device: torch.device) -> None:
        self.device = device
        self.reference_bias = self._attention_bias(pairs.reference_mask)
        self.candidate_bias = self._attention_bias(pairs.mask)
        self.masks = [pairs.mask]
        """The mask `[T, N, length]` of the words that attend, for each direction."""
        if directions == 2:
            self.masks.append(pairs.reference_mask[:, None].repeat(pairs.ids.shape[1], 1))

    def _attention_bias(self, mask: np.ndarray) -> Tensor:
        """Return minus infinity for padding and zero for words, with a last axis of size one."""
        return kernels.send(np.where(mask, 0, -np.inf).astype(np.float32)[..., None], self.device)

    @cached_property
    def word_rows(self) -> Tensor:
        """The rows of the padded comparison that hold words."""
        by_task = np.hstack([mask.reshape(len(mask), -1) for mask in self.masks])
        return kernels.send(np.flatnonzero(by_task), self.device)

    @cached_property
    def layout(self) -> Layout:
        """Where each text lies among those rows."""
        return Layout(np.hstack([mask.sum(-1) for mask in self.masks]), FILTERS, self.device)
