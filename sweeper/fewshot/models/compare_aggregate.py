"""Compare-aggregate (CA) and its bidirectional form (BiCA): Hu et al., section 3.2."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sweeper.fewshot import compiled
from sweeper.fewshot.compiled.attention import Spans, compare
from sweeper.fewshot.data.corpus import Ints
from sweeper.fewshot.models.base import WORDS, Pairs, Scored, Weights
from sweeper.fewshot.models.word_model import Gated, task_linear
from sweeper.fewshot.pooled import Filters, Layout, pooled_convolution

WIDTHS = (1, 2, 3, 4, 5)
CHANNELS = 50
FILTERS = Filters(WIDTHS, CHANNELS)


class CompareAggregate(Gated):
    """Each candidate word attends over the reference and is multiplied by what it finds; a CNN sums that up.

    A window starts at every word and reads zeros past the text's end, so padding changes nothing.
    """

    last_layer: tuple[str, ...] = ("last.",)
    directions = 1

    def build(self, width: int) -> None:
        super().build(width)
        self.convolutions = nn.ModuleList(nn.Conv1d(width, CHANNELS, size) for size in WIDTHS)
        self.last = nn.Linear(self.directions * CHANNELS * len(WIDTHS), 2)
        for layer in (self.gate, *self.convolutions, self.last):
            nn.init.normal_(layer.get_parameter("weight"), std=0.1)
        for layer in (self.gate, self.last):
            nn.init.zeros_(layer.bias)

    def forward(self, reference: Tensor, reference_mask: Tensor, candidate: Tensor, mask: Tensor) -> Scored:
        sides = [(self.encode(candidate), mask), (self.encode(reference), reference_mask)]
        features = []
        for (words, present), (other, other_present) in (sides, sides[::-1])[: self.directions]:
            attention = (words @ other.mT).masked_fill(~other_present[:, None], -torch.inf).softmax(-1)
            compared = (self.drop(words * (attention @ other)) * present[..., None]).mT
            for size, convolution in zip(WIDTHS, self.convolutions):
                features.append((F.relu(convolution(F.pad(compared, (0, size - 1)))) * present[:, None]).max(-1).values)
        joined = self.drop(torch.cat(features, -1))
        return Scored(self.last(joined), joined)

    def dense_weights(self) -> Weights:
        """The five convolutions as one kernel, in the order of `FILTERS`."""
        weights = {name: w for name, w in super().dense_weights().items() if not name.startswith("convolutions.")}
        taps = [convolution.get_parameter("weight").unbind(2) for convolution in self.convolutions]
        kernel = torch.cat([own[tap] for tap in range(max(WIDTHS)) for own in taps if tap < len(own)])
        biases: list[Tensor] = [convolution.get_parameter("bias") for convolution in self.convolutions]
        return weights | {"kernel": kernel, "bias": torch.cat(biases)}

    def score(self, weights: Weights, pairs: Pairs) -> Scored:
        tasks, count, _ = pairs.ids.shape
        compared = self._compare_packed if compiled.serves(weights[WORDS], torch.float64) else self._compare_padded
        if "layout" not in pairs.cache:
            lengths = np.hstack([mask.sum(-1) for mask in self._masks(pairs)])
            pairs.cache["layout"] = Layout(lengths, FILTERS, self.device)
        peaks = pooled_convolution(self.fast_drop(compared(weights, pairs)), weights["kernel"], pairs.cache["layout"])
        features = F.relu(peaks.view(tasks, self.directions * count, -1) + weights["bias"][:, None])
        features = self.fast_drop(features.unflatten(1, (self.directions, count)).transpose(1, 2).flatten(2))
        return Scored(task_linear(features, weights["last.weight"], weights["last.bias"]), features)

    def _masks(self, pairs: Pairs) -> list[np.ndarray]:
        """Of the words that attend, `[T, N, length]` for each direction."""
        return [pairs.mask, pairs.reference_mask[:, None].repeat(pairs.ids.shape[1], 1)][: self.directions]

    def _compare_padded(self, weights: Weights, pairs: Pairs) -> Tensor:
        """Each word times what it finds, `[P, width]`: by task, then direction, then candidate."""
        (tasks, count, length), cache = pairs.ids.shape, pairs.cache
        if "rows" not in cache:
            for name, mask in (("reference", pairs.reference_mask), ("candidate", pairs.mask)):
                cache[name] = self.send(np.where(mask, 0, -np.inf).astype(np.float32)[..., None])
            cache["rows"] = self.send(np.flatnonzero(np.hstack([m.reshape(tasks, -1) for m in self._masks(pairs)])))
        reference, candidates = self.encode_tasks(weights, pairs)
        words = candidates.flatten(1, 2)
        affinity = reference @ words.mT  # [T, R, N × L]
        compared = [(affinity + cache["reference"]).softmax(1).mT @ reference * words]
        if self.directions == 2:
            attention = (affinity.unflatten(2, (count, length)).permute(0, 2, 3, 1) + cache["candidate"]).softmax(2)
            compared.append((attention.mT @ candidates * reference[:, None]).flatten(1, 2))
        return torch.cat(compared, 1).flatten(0, 1).index_select(0, cache["rows"])

    def _compare_packed(self, weights: Weights, pairs: Pairs) -> Tensor:
        """The same without the padding, which is more than half of a batch."""
        if "spans" not in pairs.cache:
            pairs.cache["places"], pairs.cache["spans"] = self._pack(pairs)
        return compare(self.encode_words(weights, pairs, pairs.cache["places"]).flatten(0, 1), pairs.cache["spans"])

    def _pack(self, pairs: Pairs) -> tuple[Ints, Spans]:
        """The places of each task's words, filled up to one number; and which of those texts attends over which."""
        tasks, count, _ = pairs.ids.shape
        present = np.hstack([pairs.reference_mask, pairs.mask.reshape(tasks, -1)])
        most = present.sum(1).max()
        places = np.argsort(~present, 1, "stable")[:, :most] + present.shape[1] * np.arange(tasks)[:, None]
        lengths = np.c_[pairs.reference_mask.sum(1), pairs.mask.sum(2)]
        starts = lengths.cumsum(1) - lengths + most * np.arange(tasks)[:, None]
        sides = np.stack([np.arange(1, count + 1), np.zeros(count, np.int64)])
        own, other = (texts[: self.directions].ravel() for texts in (sides, sides[::-1]))
        return places, Spans(*(of[:, texts].ravel() for texts in (own, other) for of in (starts, lengths)))


class Bidirectional(CompareAggregate):
    """Also lets each reference word attend over the candidate, through the same CNN: 500 features."""

    directions = 2
