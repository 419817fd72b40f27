"""A model's table of word vectors, with a row for each word of the texts that it was built for."""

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
"""The table's name among a model's parameters."""


@functools.lru_cache(maxsize=2)
def _pretrained_rows(path: str, texts: Texts, max_tokens: int) -> np.ndarray:
    """Return the pretrained vector of each word in the texts' vocabulary."""
    vocabulary, _ = texts.words(max_tokens)
    return vectors.load(path).lookup(vocabulary)


class WordTableModel(Model):
    """A model with a word table. Its snapshots name the rows by word, so that it can be built again for other texts."""

    def add_words(self, config: Config, texts: Texts) -> int:
        """Create the table and the texts' tokens, and return the width of the vectors."""
        model = config.model
        self.vocabulary, self.tokens = texts.words(model.max_tokens)
        if model.vectors == "scratch":
            table = model.scale * torch.randn(len(self.vocabulary), SCRATCH_WIDTH)
        else:
            table = torch.tensor(_pretrained_rows(model.vectors, texts, model.max_tokens))
        self.word_table = nn.Parameter(table, requires_grad=model.train_words)
        return table.shape[1]

    def size(self) -> int:
        """Return the number of parameters without the word table, as the papers count it."""
        return sum(parameter.numel() for name, parameter in self.named_parameters() if name != TABLE)

    def snapshot(self) -> dict[str, Any]:
        """Return the model's state. It includes the table, unless that can be looked up again in `model.vectors`."""
        snapshot = super().snapshot()
        if hasattr(self, TABLE) and (self.word_table.requires_grad or self.config.model.vectors == "scratch"):
            snapshot["weights"][TABLE] = self.word_table.detach().to("cpu", copy=True)
            snapshot["vocabulary"] = self.vocabulary
        return snapshot

    def load(self, snapshot: dict[str, Any]) -> None:
        """Restore a snapshot. Words that it does not know keep their initial vectors."""
        weights = dict(snapshot["weights"])
        saved_table = weights.pop(TABLE, None)
        super().load({"weights": weights})
        if saved_table is not None:
            saved_row_of = {word: row for row, word in enumerate(snapshot["vocabulary"])}
            rows = [row for row, word in enumerate(self.vocabulary) if word in saved_row_of]
            saved_rows = [saved_row_of[self.vocabulary[row]] for row in rows]
            self.word_table.data[rows] = saved_table[saved_rows].to(self.word_table)

    def export(self, folder: Path) -> dict[str, Any]:
        """Write all the pretrained vectors, since new texts may have any word, and return the setting for them."""
        if self.config.model.vectors == "scratch":
            return {}
        source = vectors.load(self.config.model.vectors)
        save_file({"table": source.table}, folder / "vectors.safetensors")
        (folder / "vectors.json").write_text(json.dumps({"words": source.words, "tokenizer": source.tokenizer}))
        return {"model.vectors": "vectors.safetensors"}
