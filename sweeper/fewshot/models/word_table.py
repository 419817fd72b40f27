"""A table with a row for each word of the texts at hand."""

import functools
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import save_file
from torch import nn

from sweeper.fewshot.config import Config
from sweeper.fewshot.data import vectors
from sweeper.fewshot.data.words import Texts
from sweeper.fewshot.models.base import Model

SCRATCH_WIDTH = 64
TABLE = "word_table"


@functools.lru_cache(maxsize=2)
def _pretrained(path: str, texts: Texts, limit: int) -> np.ndarray:
    return vectors.load(path).lookup(texts.words(limit)[0])


class HasWords(Model):
    """Snapshots name their rows by word, so that a trained model can be built again for other texts."""

    def add_words(self, config: Config, texts: Texts) -> int:
        """Returns the width of the vectors."""
        model = config.model
        self.vocabulary, self.tokens = texts.words(model.max_tokens)
        if model.vectors == "scratch":
            start = model.scale * torch.randn(len(self.vocabulary), SCRATCH_WIDTH)
        else:
            start = torch.tensor(_pretrained(model.vectors, texts, model.max_tokens))
        self.word_table = nn.Parameter(start, requires_grad=model.train_words)
        return start.shape[1]

    def size(self) -> int:
        return sum(p.numel() for name, p in self.named_parameters() if name != TABLE)

    def snapshot(self) -> dict[str, Any]:
        snapshot = super().snapshot()
        if hasattr(self, TABLE) and (self.word_table.requires_grad or self.config.model.vectors == "scratch"):
            snapshot["weights"][TABLE] = self.word_table.detach().to("cpu", copy=True)
            snapshot["vocabulary"] = self.vocabulary
        return snapshot

    def load(self, snapshot: dict[str, Any]) -> None:
        super().load({"weights": {name: value for name, value in snapshot["weights"].items() if name != TABLE}})
        if TABLE in snapshot["weights"]:
            saved = {word: row for row, word in enumerate(snapshot["vocabulary"])}
            here = [row for row, word in enumerate(self.vocabulary) if word in saved]
            rows = snapshot["weights"][TABLE][[saved[self.vocabulary[row]] for row in here]]
            self.word_table.data[here] = rows.to(self.word_table)

    def export(self, folder: Path) -> dict[str, Any]:
        if self.config.model.vectors == "scratch":
            return {}
        source = vectors.load(self.config.model.vectors)
        save_file({"table": source.table}, folder / "vectors.safetensors")
        (folder / "vectors.json").write_text(json.dumps({"words": source.words, "tokenizer": source.tokenizer}))
        return {"model.vectors": "vectors.safetensors"}
