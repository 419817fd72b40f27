"""Compare-aggregate (CA) and its bidirectional form (BiCA): Hu et al., section 3.2."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sweeper.fewshot.models.base import Pairs, Scored, Weights
from sweeper.fewshot.models.word_model import Gated, task_linear
from sweeper.fewshot.pooled import Layout, pooled_convolution

WIDTHS = (1, 2, 3, 4, 5)
CHANNELS = 50


class CompareAggregate(Gated):
    """Each candidate word attends over the reference and is multiplied by what it finds; a CNN sums that up.

    A window starts at every word and reads zeros past the text's end, so padding changes nothing.
    """

    last_layer: tuple[str, ...] = ("last.",)
    constants = (*Gated.constants, "used")
    directions = 1

    def build(self, width: int) -> None:
        super().build(width)
        self.convolutions = nn.ModuleList(nn.Conv1d(width, CHANNELS, size) for size in WIDTHS)
        self.last = nn.Linear(self.directions * CHANNELS * len(WIDTHS), 2)
        for layer in (self.gate, *self.convolutions, self.last):
            nn.init.normal_(layer.get_parameter("weight"), std=0.1)
        for layer in (self.gate, self.last):
            nn.init.zeros_(layer.bias)
        used = torch.arange(max(WIDTHS)) < torch.tensor(WIDTHS)[:, None]
        self.used: Tensor
        self.register_buffer("used", used.repeat_interleave(CHANNELS, 0).repeat_interleave(width, 1).float(), False)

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
        """The five convolutions as one kernel, `[channels, taps × width]`, with zeros beyond each one's size."""
        weights = {name: w for name, w in super().dense_weights().items() if not name.startswith("convolutions.")}
        filters = [
            F.pad(c.get_parameter("weight"), (0, max(WIDTHS) - size)) for size, c in zip(WIDTHS, self.convolutions)
        ]
        biases: list[Tensor] = [convolution.get_parameter("bias") for convolution in self.convolutions]
        return weights | {"kernel": torch.cat(filters).mT.flatten(1), "bias": torch.cat(biases)}

    def score(self, weights: Weights, pairs: Pairs) -> Scored:
        tasks, count, length = pairs.ids.shape
        if not pairs.cache:
            pairs.cache.update(self._arrange(pairs))
        reference, candidates = self.encode_tasks(weights, pairs)
        words = candidates.flatten(1, 2)
        affinity = reference @ words.mT  # [T, R, N × L]
        compared = [(affinity + pairs.cache["reference"]).softmax(1).mT @ reference * words]
        if self.directions == 2:
            attention = (affinity.unflatten(2, (count, length)).permute(0, 2, 3, 1) + pairs.cache["candidate"]).softmax(
                2
            )
            compared.append((attention.mT @ candidates * reference[:, None]).flatten(1, 2))
        packed = self.fast_drop(torch.cat(compared, 1).flatten(0, 1).index_select(0, pairs.cache["rows"]))
        peaks = pooled_convolution(packed, weights["kernel"], self.used, pairs.cache["layout"])
        features = F.relu(peaks.view(tasks, self.directions * count, -1) + weights["bias"][:, None])
        features = self.fast_drop(features.unflatten(1, (self.directions, count)).transpose(1, 2).flatten(2))
        return Scored(task_linear(features, weights["last.weight"], weights["last.bias"]), features)

    def _arrange(self, pairs: Pairs) -> dict[str, object]:
        tasks, count, _ = pairs.ids.shape
        masks = [pairs.mask, pairs.reference_mask[:, None].repeat(count, 1)][: self.directions]
        return {
            "reference": self.send(np.where(pairs.reference_mask, 0, -np.inf).astype(np.float32)[..., None]),
            "candidate": self.send(np.where(pairs.mask, 0, -np.inf).astype(np.float32)[..., None]),
            "rows": self.send(np.flatnonzero(np.hstack([mask.reshape(tasks, -1) for mask in masks]))),
            "layout": Layout(np.hstack([mask.sum(-1) for mask in masks]), max(WIDTHS), self.device),
        }


class Bidirectional(CompareAggregate):
    """Also lets each reference word attend over the candidate, through the same CNN: 500 features."""

    directions = 2
