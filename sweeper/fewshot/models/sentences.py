"""Reading texts one at a time, as their sentence encoder does: its tokens, its pooling and its further layers."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sweeper.fewshot.data.corpus import Ints
from sweeper.fewshot.data.words import Tokens
from sweeper.fewshot.models import pooling, pretrained, sentence_modules
from sweeper.fewshot.models.sentence_modules import Modules

BATCH = 32
MOST_ATTENDED = BATCH * 512**2
"""A batch has at most this many pairs of tokens, since the memory of attention grows with them."""
_TRIAL_TEXTS = ["A Short text.", "And another, which is longer: 12 words or so in all."]


@dataclass(frozen=True)
class Reader:
    """This turns texts into tokens, and the tokens' vectors into one vector a text."""

    folder: Path
    max_tokens: int
    prompt: str
    lower_case: bool
    pooling: str
    pools_prompt: bool

    @classmethod
    def of(cls, folder: Path, modules: Modules, max_tokens: int, prompt: str | None, pooling: str) -> "Reader":
        """Return the reader for an encoder's modules, with the settings that a user may change."""
        return cls(folder, max_tokens, prompt or "", modules.lower_case, pooling, modules.pools_prompt)

    def tokens(self, texts: list[str]) -> Tokens:
        """Return each text's tokens, with the prompt and the special tokens."""
        prompted = [self.prompt + text for text in texts]
        return pretrained.sentences(self.folder, prompted, self.max_tokens, self.lower_case)

    def pool(self, hidden: Tensor, ids: Ints, mask: np.ndarray) -> Tensor:
        """Reduce token vectors `[B, L, width]` to a vector for each text."""
        if self.prompt and not self.pools_prompt:
            closing_token = len(self.tokens([""]).ids) - 1
            mask = mask & (np.arange(mask.shape[1]) >= closing_token)
        counted = pooling.tokens_to_pool(ids, mask, pretrained.tokenizer(self.folder).mask_token_id)
        return pooling.pool(hidden, torch.from_numpy(counted).to(hidden.device, hidden.dtype), self.pooling)


def batches_by_length(lengths: Ints) -> list[Ints]:
    """Return positions in `lengths`, grouped into batches of similar length that need little padding."""
    batches = []
    for batch in np.array_split(np.argsort(lengths, kind="stable"), math.ceil(len(lengths) / BATCH)):
        parts = math.ceil(len(batch) * int(lengths[batch].max()) ** 2 / MOST_ATTENDED)
        batches += np.array_split(batch, min(parts, len(batch)))
    return batches


class _OnVectors(nn.Module):
    """This applies one of the library's modules, which take and return dicts, to plain vectors."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, vectors: Tensor) -> Tensor:
        result: Tensor = self.module({"sentence_embedding": vectors})["sentence_embedding"]
        return result


def further_layers(folder: Path, modules: Modules) -> nn.Sequential:
    """Return the pretrained layers that a sentence encoder applies after its pooling."""
    return _sequence(sentence_modules.further_layers(folder) if modules.has_layers else [])


def _sequence(modules: list[Any]) -> nn.Sequential:
    """Return the library's modules as one function of vectors."""
    layers = nn.Sequential()
    for module in modules:
        if type(module).__name__ == "Dense" and not getattr(module, "use_residual", False):
            layers.extend([module.linear, module.activation_function])  # exports hold its weights by these places
        else:
            layers.append(_OnVectors(module))
    return layers


@torch.no_grad()
def output_width(layers: nn.Sequential, token_width: int, pooling: str) -> int:
    """Return the width of a text's vector after the pooling and the further layers."""
    return int(layers(torch.zeros(1, token_width * len(pooling.split("+")))).shape[1])


@torch.no_grad()
def check_against(model: Any, folder: Path, modules: Modules, layers: list[Any]) -> None:
    """Raise ValueError unless `modules` and `layers` give a few texts the vectors that the library's `model` does."""
    reader = Reader.of(folder, modules, model.max_seq_length - 2, modules.prompt, modules.pooling)
    ids, mask = reader.tokens(_TRIAL_TEXTS).padded(np.arange(len(_TRIAL_TEXTS)))
    hidden = model[0].auto_model(torch.from_numpy(ids), torch.from_numpy(mask).long())[0]
    found = _sequence(layers)(reader.pool(hidden, ids, mask))
    if modules.normalize:
        found = F.normalize(found, dim=-1)
    expected = model.encode(_TRIAL_TEXTS, convert_to_tensor=True, show_progress_bar=False)
    if found.shape != expected.shape or not torch.allclose(found, expected, atol=1e-3, rtol=1e-3):
        raise ValueError("it reads texts in a way that sweeper cannot follow, so its vectors would be wrong")
