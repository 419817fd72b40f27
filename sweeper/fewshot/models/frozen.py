"""A frozen hub encoder: the mean of its token vectors, or the vector at `[MASK]` where a text has one."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sweeper.fewshot.config import Config, ModelConfig
from sweeper.fewshot.data import hub
from sweeper.fewshot.data.corpus import Ints
from sweeper.fewshot.data.words import Texts
from sweeper.fewshot.models import pretrained
from sweeper.fewshot.models.base import Model
from sweeper.fewshot.models.baseline import Baseline
from sweeper.fewshot.models.blocks import Blocks

BATCH = 32

_blocks = functools.lru_cache(maxsize=2)(lambda name, identity, texts: Blocks(name, list(identity), texts.texts))


class Encodings:
    """The vectors of a model's texts."""

    def __init__(self, config: ModelConfig, texts: Texts) -> None:
        self.config, self.texts, self.shape = config, texts, hub.describe(str(config.encoder), config.revision)
        self.width, self.folder = self.shape.width, pretrained.folder_of(config)
        resized = (config.layers or self.shape.layers, config.heads or self.shape.heads)
        self.resized = resized * (resized != (self.shape.layers, self.shape.heads))
        self.identity = hub.identity(self.folder, config.revision)

    def _using(self, model: Model) -> tuple[Blocks, Callable[[list[str]], np.ndarray]]:
        identity = (1, self.identity, self.config.max_tokens, model.device.type, *self.resized)
        return _blocks(self.shape.name, identity, self.texts), functools.partial(self._encode, device=model.device)

    def fill(self, texts: Ints, model: Model) -> None:
        blocks, encode = self._using(model)
        blocks.fill(texts, encode, model.notify)

    def rows(self, texts: Ints, model: Model) -> np.ndarray:
        blocks, encode = self._using(model)
        return np.stack(blocks.rows(texts, encode, model.notify))

    def others(self, texts: list[str], model: Model) -> np.ndarray:
        """For texts that the model was not built for."""
        blocks, encode = self._using(model)
        return np.asarray(blocks.cached(texts, encode))

    def _encode(self, texts: list[str], device: torch.device) -> np.ndarray:
        network = pretrained.borrowed(self.config).to(device)
        tokens = pretrained.sentences(self.folder, texts, self.config.max_tokens)
        order = np.argsort(np.diff(tokens.starts), kind="stable")
        vectors = np.empty((len(texts), self.width), np.float32)
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            for start in range(0, len(texts), BATCH):
                ids, mask = tokens.padded(batch := order[start : start + BATCH])
                hidden = network(*(torch.from_numpy(a).to(device) for a in (ids, mask * 1)))[0].cpu().numpy()
                blanks = (ids == pretrained.tokenizer(self.folder).mask_token_id) & mask
                read = np.where(blanks.any(1, keepdims=True), blanks, mask)[..., None]
                vectors[batch] = (hidden * read).sum(1) / read.sum(1)
        return vectors


class Frozen(Baseline):
    def __init__(self, config: Config, texts: Texts) -> None:
        super().__init__(config, texts)
        self.encodings = Encodings(config.model, texts)

    def size(self) -> int:
        return sum(p.numel() for p in pretrained.borrowed(self.config.model).parameters())

    def expect(self, texts: Ints) -> None:
        self.encodings.fill(texts, self)

    def vectors(self, texts: Ints) -> np.ndarray:
        return self.encodings.rows(texts, self)

    def background_vectors(self, texts: Ints) -> tuple[np.ndarray, np.ndarray]:
        return self.vectors(texts), self.encodings.others(self.negatives, self)

    def export(self, folder: Path) -> dict[str, Any]:
        return pretrained.export(self.config.model, folder)
