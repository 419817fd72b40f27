"""DistilBERT, BERT and their like on `[CLS] reference [SEP] candidate`: Hu et al., section 3.3."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from sweeper.fewshot import kernels
from sweeper.fewshot.config import Config
from sweeper.fewshot.data import hub
from sweeper.fewshot.data.corpus import Ints
from sweeper.fewshot.data.words import Texts, Tokens
from sweeper.fewshot.models import depths, packed, pretrained
from sweeper.fewshot.models.base import WORDS, PairModel, Pairs, Scored, Weights, renumber


class CrossEncoder(PairModel):
    """A linear layer on the first token, or on the pooler's output where the encoder has one."""

    last_layer: tuple[str, ...] = ("last.",)
    masked = False

    def __init__(self, config: Config, texts: Texts) -> None:
        super().__init__(config, texts)
        folder = pretrained.folder_of(config.model)
        self.network = pretrained.borrowed(config.model, self.masked)
        self.as_pretrained = not config.train.epochs and not config.model.source
        if not self.as_pretrained:
            pretrained.own(self.network, config.model.dropout)
        self.deepest = hub.describe(str(config.model.encoder), config.model.revision).layers
        self.tokenizer = pretrained.tokenizer(folder)
        self.shape = self.network.config
        self.tokens = pretrained.tokens(
            folder, texts, min(config.model.max_tokens, self.shape.max_position_embeddings // 2 - 4)
        )
        self.prefix = next(f"{name}." for name, module in self.named_modules() if module is self.network.base_model)
        self.packs = self.shape.model_type in hub.PACKED and packed.supports(self.shape)
        self.between, self.extra_rows = [self.tokenizer.sep_token_id], np.zeros(0, np.int64)
        self.add_head()

    def add_head(self) -> None:
        self.last = nn.Linear(self.shape.hidden_size, 2)

    @property
    def table(self) -> Tensor:
        weight: Tensor = self.network.get_input_embeddings().weight
        return weight

    def read(self, reference: Ints, *sets: Ints) -> tuple[Ints, list[Pairs]]:
        openings = [[self.tokenizer.cls_token_id, *self.tokens[text], *self.between] for text in reference]
        lengths = np.array([len(opening) for opening in openings])
        padded = []
        for candidates in sets:
            joined = Tokens.of(
                [[*opening, *self.tokens[text]] for opening, row in zip(openings, candidates) for text in row]
            )
            padded.append(joined.padded(np.arange(candidates.size).reshape(candidates.shape)))
        rows, (extra, *ids) = renumber(self.extra_rows, *(ids for ids, _ in padded))
        opening_ids, opening_mask = Tokens.of(openings).padded(np.arange(len(lengths)))
        return rows, [
            Pairs(part, mask, opening_ids, opening_mask, {"extra": extra, "rows": rows})
            for part, (_, mask) in zip(ids, padded)
        ]

    @functools.cached_property
    def _identity(self) -> list[Any]:
        """All that the pretrained layers' output depends on, besides the tokens."""
        model = self.config.model
        weights = hub.identity(pretrained.folder_of(model), model.revision)
        return [1, weights, self.shape.num_attention_heads, self.config.precision, str(self.anchor.dtype)]

    def position(self, opening: Ints) -> Ints:
        """Which token is read, given how many come before the candidate."""
        return np.zeros_like(opening)

    def encode(self, weights: Weights, pairs: Pairs) -> Tensor:
        """`[T × N, width]`."""
        ids, mask = (array.reshape(-1, array.shape[-1]) for array in (pairs.ids, pairs.mask))
        opening = pairs.reference_mask.sum(1).repeat(pairs.ids.shape[1])
        segmented = getattr(self.shape, "type_vocab_size", 1) > 1 and not self.masked
        segments = (np.arange(ids.shape[1]) >= opening[:, None]) * np.int64(segmented)
        if self.packs:
            if "packed" not in pairs.cache:
                pairs.cache["packed"] = packed.Packed.of(ids, mask, segments, self.position(opening), self.send)
            given = weights, self.prefix, self.shape, pairs.cache["packed"]
            if self.as_pretrained and self.unmoved(weights):
                tokens = pairs.cache["rows"][ids] * mask
                identity = [*self._identity, self.device.type, tokens.tolist(), opening.tolist(), self.masked]
                compute = functools.partial(packed.every_depth, *given, self.deepest)
                return depths.at(self.shape.num_hidden_layers, identity, compute).to(self.device)
            return packed.encode(*given, self.config.model.dropout, self.training)
        inputs = {"inputs_embeds": F.embedding(self.send(ids), weights[WORDS]), "attention_mask": self.send(mask * 1)}
        if segmented:
            inputs["token_type_ids"] = self.send(segments)
        own = {name.removeprefix(self.prefix): w for name, w in weights.items() if name.startswith(self.prefix)}
        hidden: Tensor = functional_call(self.network.base_model, own, (), inputs)[0]
        return hidden[self.send(np.arange(len(ids))), self.send(self.position(opening))]

    def score(self, weights: Weights, pairs: Pairs) -> Scored:
        features = self.encode(weights, pairs)
        if (pooler := f"{self.prefix}pooler.dense.") + "weight" in weights:
            features = torch.tanh(F.linear(features, weights[pooler + "weight"], weights[pooler + "bias"]))
        features = kernels.dropout(features, self.config.model.dropout, self.training).unflatten(0, pairs.ids.shape[:2])
        return Scored(F.linear(features, weights["last.weight"], weights["last.bias"]), features)

    def export(self, folder: Path) -> dict[str, Any]:
        return pretrained.export(self.config.model, folder)
