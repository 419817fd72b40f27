"""A user's model made of the layers whose fused kernels have no second derivative."""

import torch
from torch import Tensor, nn

from sweeper import WordModel


class Recurrent(WordModel):
    def build(self, width: int) -> None:
        self.lstm = nn.LSTM(width, 16, batch_first=True)
        self.attention = nn.MultiheadAttention(16, 2, batch_first=True)
        self.head = nn.Linear(16, 2)

    def forward(
        self, reference: Tensor, reference_mask: Tensor, candidate: Tensor, mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        known, words = self.lstm(reference)[0], self.lstm(candidate)[0]
        found = self.attention(words, known, known, key_padding_mask=~reference_mask, need_weights=False)[0]
        features = torch.tanh(8 * (found + words) * mask[..., None]).sum(1) / mask.sum(1, True)
        return self.head(features), features
