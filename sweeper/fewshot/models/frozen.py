"""A frozen hub encoder: the mean of its token vectors, or the vector at `[MASK]` where a text has one."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock

from sweeper import codec, storage
from sweeper.fewshot.config import Config, ModelConfig
from sweeper.fewshot.data import hub
from sweeper.fewshot.data.corpus import Ints
from sweeper.fewshot.data.words import Texts, Tokens
from sweeper.fewshot.models import pretrained
from sweeper.fewshot.models.baseline import Baseline

BLOCK = 512
BATCH = 32


class Encodings:
    """Each text is encoded once, and kept in memory and in the cache.

    Texts are encoded in fixed blocks, so that a vector's last digits do not depend on which trial asked first.
    """

    def __init__(self, name: str, revision: str | None, limit: int, texts: Texts) -> None:
        self.folder, self.limit, self.texts = hub.download(name, revision), limit, texts.texts
        self.identity = revision or storage.content_digest(self.folder)
        self.width = hub.describe(name, revision).width
        self.table = np.empty((len(self.texts), self.width), np.float32)
        self.filled: set[int] = set()

    @staticmethod
    def of(config: ModelConfig, texts: Texts) -> "Encodings":
        return _warm(str(config.encoder), config.revision, config.max_tokens, texts)

    def rows(self, texts: Ints, device: torch.device) -> np.ndarray:
        for block in sorted(set((texts // BLOCK).tolist()) - self.filled):
            span = slice(block * BLOCK, (block + 1) * BLOCK)
            self.table[span] = self.cached(self.texts[span], device)
            self.filled.add(block)
        return self.table[texts]

    def cached(self, texts: list[str], device: torch.device) -> np.ndarray:
        path = storage.cache_dir() / "encoded" / storage.digest([1, self.identity, self.limit, device.type, texts])
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            try:
                return np.asarray(codec.unpack(path.read_bytes()))
            except (OSError, codec.Damaged):
                vectors = self._encode(texts, device)
                storage.write(path, codec.pack(vectors), durable=False)
                return vectors

    def _encode(self, texts: list[str], device: torch.device) -> np.ndarray:
        network, tokenizer = pretrained.shared(self.folder).to(device), pretrained.tokenizer(self.folder)
        bare = pretrained.tokens.__wrapped__(self.folder, Texts(texts), self.limit)
        tokens = Tokens.of([[tokenizer.cls_token_id, *bare[i], tokenizer.sep_token_id] for i in range(len(texts))])
        order = np.argsort(np.diff(tokens.starts), kind="stable")
        vectors = np.empty((len(texts), self.width), np.float32)
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            for start in range(0, len(texts), BATCH):
                ids, mask = tokens.padded(batch := order[start : start + BATCH])
                hidden = network(*(torch.from_numpy(a).to(device) for a in (ids, mask * 1)))[0].cpu().numpy()
                blanks = (ids == tokenizer.mask_token_id) & mask
                read = np.where(blanks.any(1, keepdims=True), blanks, mask)[..., None]
                vectors[batch] = (hidden * read).sum(1) / read.sum(1)
        return vectors


_warm = functools.lru_cache(maxsize=2)(Encodings)


class Frozen(Baseline):
    def __init__(self, config: Config, texts: Texts) -> None:
        super().__init__(config, texts)
        self.encodings = Encodings.of(config.model, texts)

    def size(self) -> int:
        return sum(p.numel() for p in pretrained.shared(self.encodings.folder).parameters())

    def vectors(self, texts: Ints) -> np.ndarray:
        return self.encodings.rows(texts, self.device)

    def background_vectors(self, texts: Ints) -> tuple[np.ndarray, np.ndarray]:
        return self.vectors(texts), self.encodings.cached(self.background, self.device)

    def export(self, folder: Path) -> dict[str, Any]:
        return pretrained.export(self.config.model, folder)
