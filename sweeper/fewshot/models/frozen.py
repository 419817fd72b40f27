"""A frozen hub encoder. A text's vector is the mean of its token vectors, or the vector at its `[MASK]`."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sweeper.fewshot.config import Config, ModelConfig
from sweeper.fewshot.data import hub
from sweeper.fewshot.data.corpus import Ints
from sweeper.fewshot.data.words import Texts
from sweeper.fewshot.models import pooling, pretrained
from sweeper.fewshot.models.base import Model
from sweeper.fewshot.models.baseline import Baseline
from sweeper.fewshot.models.blocks import Blocks, Encode

BATCH = 32
CACHE_VERSION = 1
"""Raise this when the same encoder comes to give a text another vector."""


@functools.lru_cache(maxsize=2)
def _blocks(name: str, identity: tuple[Any, ...], texts: Texts) -> Blocks:
    """Return the encodings that all trials of this process share."""
    return Blocks(name, list(identity), texts.texts)


class Encodings:
    """The vectors that a frozen encoder gives a model's texts. They are computed on the device of the `model` given."""

    def __init__(self, config: ModelConfig, texts: Texts) -> None:
        self.config = config
        self.texts = texts
        self.shape = hub.describe(str(config.encoder), config.revision)
        self.width = self.shape.width
        self.folder = pretrained.folder_of(config)
        self.weights_identity = hub.identity(self.folder, config.revision)

    def fill(self, texts: Ints, model: Model) -> None:
        """Encode these texts now, unless they are known."""
        self._blocks_on(model.device).fill(texts, self._encoder_on(model.device), model.notify)

    def rows(self, texts: Ints, model: Model) -> np.ndarray:
        """Return the texts' vectors, `[len(texts), width]`."""
        return np.stack(self._blocks_on(model.device).rows(texts, self._encoder_on(model.device), model.notify))

    def of_other_texts(self, texts: list[str], model: Model) -> np.ndarray:
        """Return the vectors of texts that the model was not built for."""
        return np.asarray(self._blocks_on(model.device).cached(texts, self._encoder_on(model.device)))

    def _blocks_on(self, device: torch.device) -> Blocks:
        """Return the store of the vectors that this kind of device computes."""
        identity = [CACHE_VERSION, self.weights_identity, self.config.max_tokens, device.type]
        layers = self.config.layers or self.shape.layers
        heads = self.config.heads or self.shape.heads
        if (layers, heads) != (self.shape.layers, self.shape.heads):
            identity += [layers, heads]
        return _blocks(self.shape.name, tuple(identity), self.texts)

    def _encoder_on(self, device: torch.device) -> Encode:
        """Return a function that encodes texts on the device."""
        return functools.partial(self._encode, device=device)

    def _encode(self, texts: list[str], device: torch.device) -> np.ndarray:
        """Run the encoder on the texts, in batches of similar lengths."""
        network = pretrained.borrowed(self.config).to(device)
        tokens = pretrained.sentences(self.folder, texts, self.config.max_tokens)
        mask_token_id = pretrained.tokenizer(self.folder).mask_token_id
        by_length = np.argsort(np.diff(tokens.starts), kind="stable")
        vectors = np.empty((len(texts), self.width), np.float32)
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            for start in range(0, len(texts), BATCH):
                batch = by_length[start : start + BATCH]
                ids, mask = tokens.padded(batch)
                output = network(torch.from_numpy(ids).to(device), torch.from_numpy(mask).long().to(device))
                hidden = output[0].cpu().numpy()
                pooled = pooling.tokens_to_pool(ids, mask, mask_token_id)[..., None]
                vectors[batch] = (hidden * pooled).sum(1) / pooled.sum(1)
        return vectors


class Frozen(Baseline):
    """The baseline that classifies texts by a frozen encoder's vectors."""

    def __init__(self, config: Config, texts: Texts) -> None:
        super().__init__(config, texts)
        self.encodings = Encodings(config.model, texts)

    def size(self) -> int:
        """Return the number of the encoder's parameters."""
        return sum(parameter.numel() for parameter in pretrained.borrowed(self.config.model).parameters())

    def expect(self, texts: Ints) -> None:
        """Encode these texts all at once."""
        self.encodings.fill(texts, self)

    def vectors(self, texts: Ints) -> np.ndarray:
        """Return the texts' vectors."""
        return self.encodings.rows(texts, self)

    def background_vectors(self, texts: Ints) -> tuple[np.ndarray, np.ndarray]:
        """Return the vectors of `texts` and of `negatives`."""
        return self.vectors(texts), self.encodings.of_other_texts(self.negatives, self)

    def export(self, folder: Path) -> dict[str, Any]:
        """Copy the encoder, and return the setting that points to the copy."""
        return pretrained.export(self.config.model, folder)
