"""A frozen hub encoder. A text's vector is the encoder's own, the mean of its tokens, or that of its `[MASK]`."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sweeper.fewshot import kernels
from sweeper.fewshot.config import Config, ModelConfig
from sweeper.fewshot.data import hub
from sweeper.fewshot.data.corpus import Ints
from sweeper.fewshot.data.words import Texts
from sweeper.fewshot.models import pretrained, sentence_modules, sentences
from sweeper.fewshot.models.base import Model
from sweeper.fewshot.models.baseline import Baseline
from sweeper.fewshot.models.blocks import Blocks, Encode

CACHE_VERSION = 2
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
        self.folder = pretrained.folder_of(config)
        self.modules = sentence_modules.Modules()
        if config.own_modules:
            self.modules = sentence_modules.read(str(config.encoder), config.revision)
        pooling = self.modules.pooling
        self.reader = sentences.Reader.of(self.folder, self.modules, config.max_tokens, config.prompt, pooling)
        self.layers = sentences.further_layers(self.folder, self.modules)
        self.width = sentences.output_width(self.layers, self.shape.width, pooling)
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

    def export(self, folder: Path) -> dict[str, Any]:
        """Copy the encoder into an export, and return the setting that points to the copy."""
        modules = sentence_modules.read(str(self.config.encoder), self.config.revision)
        return pretrained.export(self.config, folder, modules.folders)

    def _blocks_on(self, device: torch.device) -> Blocks:
        """Return the store of the vectors that this kind of device computes."""
        reading = [self.config.max_tokens, self.config.prompt, self.config.own_modules]
        identity = [CACHE_VERSION, self.weights_identity, *reading, device.type]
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
        layers = self.layers.to(device)
        tokens = self.reader.tokens(texts)
        vectors = np.empty((len(texts), self.width), np.float32)
        with kernels.in_fp32(device):
            for batch in sentences.batches_by_length(np.diff(tokens.starts)):
                ids, mask = tokens.padded(batch)
                hidden = network(kernels.send(ids, device), kernels.send(mask, device).long())[0]
                vectors[batch] = layers(self.reader.pool(hidden, ids, mask)).cpu().numpy()
        return vectors


class Frozen(Baseline):
    """The baseline that classifies texts by a frozen encoder's vectors."""

    def __init__(self, config: Config, texts: Texts) -> None:
        super().__init__(config, texts)
        self.encodings = Encodings(config.model, texts)

    def size(self) -> int:
        """Return the number of the encoder's parameters."""
        parts = [pretrained.borrowed(self.config.model), self.encodings.layers]
        return sum(parameter.numel() for part in parts for parameter in part.parameters())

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
        return self.encodings.export(folder)
