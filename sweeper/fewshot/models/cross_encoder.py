"""DistilBERT, BERT and their like read `[CLS] reference [SEP] candidate`, as in Hu et al., section 3.3."""

import functools
from dataclasses import replace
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
from sweeper.fewshot.models import depths, gpu_room, halves, lora, packed, per_task, pretrained
from sweeper.fewshot.models.base import WORDS, PairModel, Pairs, Scored, Weights, renumber
from sweeper.fewshot.models.packed import PackedBatch, PackedEncoder

CACHE_VERSION = 4
SPECIAL_TOKENS = 4
MOST_KEPT_TOKENS = 400_000
"""The frozen layers' output is kept in memory for this many tokens of shared tasks: 1.2 GB at a width of 768."""
BF16_TOKEN_MULTIPLE = 32
"""In bf16 a CPU compiles a kernel for each new shape of a matrix product, which takes longer than the product itself.

Rounding the number of packed tokens up to a multiple of this leaves few shapes.
"""


class CrossEncoder(PairModel):
    """A linear layer classifies the first token, or the pooler's output where the encoder has one."""

    last_layer: tuple[str, ...] = ("last.",)
    masked = False
    """The encoder is loaded with its masked-word head."""

    def __init__(self, config: Config, texts: Texts) -> None:
        super().__init__(config, texts)
        folder = pretrained.folder_of(config.model)
        self.network = pretrained.borrowed(config.model, self.masked)
        self.shape = self.network.config
        self.prefix = next(f"{name}." for name, module in self.named_modules() if module is self.network.base_model)
        self.packs = self.shape.model_type in hub.PACKED and packed.supports(self.shape)

        self.tokenizer = pretrained.tokenizer(folder)
        most_tokens = min(config.model.max_tokens, self.shape.max_position_embeddings // 2 - SPECIAL_TOKENS)
        self.tokens = pretrained.tokens(folder, texts, most_tokens)
        self.between = [self.tokenizer.sep_token_id]
        self.extra_rows = np.zeros(0, np.int64)
        self.add_head()

        self.as_pretrained = not config.train.epochs and not config.model.source
        self.frozen_layers: int | None = None
        """This many layers are frozen, and the embeddings with them. With None, the embeddings train too."""
        self._frozen_outputs: dict[bytes, Tensor] = {}
        self._kept_tokens = 0
        self._choose_what_trains()

    def add_head(self) -> None:
        """Add the layer that turns the features into two logits."""
        self.last = nn.Linear(self.shape.hidden_size, 2)

    def _choose_what_trains(self) -> None:
        """Freeze what `model.train_layers` and `model.lora_rank` leave out. The head and the pooler always train."""
        model, body = self.config.model, self.network.base_model
        if model.train_layers is None:
            if not self.as_pretrained:
                pretrained.own(self.network, model.dropout)
            return
        self.frozen_layers = self.shape.num_hidden_layers - model.train_layers
        for name, parameter in body.named_parameters():
            parameter.requires_grad_(name.startswith("pooler."))
        top = body.get_submodule(halves.layers_name(body))[self.frozen_layers :]
        if model.lora_rank:
            lora.add_updates(top, model.lora_rank)
        else:
            top.requires_grad_()
        pretrained.own(self.network, dropout=0.0)
        pretrained.set_dropout(top, model.dropout)

    @property
    def table(self) -> Tensor:
        weight: Tensor = self.network.get_input_embeddings().weight
        return weight

    def tasks_at_once(self, tasks: int, own_weights: bool) -> int:
        """Take one task on a CPU, and as many as fit on a GPU, where one leaves it waiting for the host."""
        if not self.packs or self.as_pretrained:  # the cache of the pretrained layers' output goes by single tasks
            return 1
        return gpu_room.group_size(self._needs, self.config, self.device, tasks, own_weights)

    @functools.cached_property
    def _needs(self) -> gpu_room.Needs:
        """Return the sizes from which a task's memory is estimated."""
        trained_layers = self.shape.num_hidden_layers - (self.frozen_layers or 0)
        pair_tokens = 2 * float(np.diff(self.tokens.starts).mean()) + SPECIAL_TOKENS
        return gpu_room.Needs(
            weights=self.size(),
            trained_weights=sum(weight.numel() for weight in self.changing().values()),
            adapted_weights=sum(weight.numel() for weight in self.dense_weights().values() if weight.requires_grad),
            states_per_pair=pair_tokens * trained_layers * self.shape.hidden_size,
        )

    def weights(self, rows: Ints, copies: int = 1) -> Weights:
        """Return the weights, with a leading axis on those that train if several tasks each adapt their own."""
        weights = super().weights(rows)
        if copies == 1:
            return weights
        trained = [name for name, weight in self.dense_weights().items() if weight.requires_grad]
        if self.trains_words:
            trained.append(WORDS)
        return weights | {name: weights[name].expand(copies, *weights[name].shape) for name in trained}

    def read(self, reference: Ints, *sets: Ints) -> tuple[Ints, list[Pairs]]:
        openings = [[self.tokenizer.cls_token_id, *self.tokens[text], *self.between] for text in reference]
        padded = [self._joined(openings, candidates) for candidates in sets]
        rows, (extra, *renumbered) = renumber(self.extra_rows, *(ids for ids, _ in padded))
        opening_ids, opening_mask = Tokens.of(openings).padded(np.arange(len(openings)))
        return rows, [
            Pairs(ids, mask, opening_ids, opening_mask, cache={"extra": extra, "rows": rows})
            for ids, (_, mask) in zip(renumbered, padded)
        ]

    def _joined(self, openings: list[list[int]], candidates: Ints) -> tuple[Ints, np.ndarray]:
        """Return each task's opening followed by each of its candidates, as padded ids and a mask, `[T, N, L]`."""
        joined = [[*opening, *self.tokens[text]] for opening, texts in zip(openings, candidates) for text in texts]
        return Tokens.of(joined).padded(np.arange(candidates.size).reshape(candidates.shape))

    def position(self, opening: Ints) -> Ints:
        """Return the position of the token that is read, given how many tokens come before the candidate."""
        return np.zeros_like(opening)

    def score(self, weights: Weights, pairs: Pairs) -> Scored:
        features = self.encode(weights, pairs)
        pooler = f"{self.prefix}pooler.dense"
        if f"{pooler}.weight" in weights:
            features = torch.tanh(per_task.linear(features, weights[f"{pooler}.weight"], weights[f"{pooler}.bias"]))
        features = kernels.dropout(features, self.config.model.dropout, self.training)
        logits = per_task.linear(features, weights["last.weight"], weights["last.bias"])
        return Scored(logits.unflatten(0, pairs.ids.shape[:2]), features.unflatten(0, pairs.ids.shape[:2]))

    def encode(self, weights: Weights, pairs: Pairs) -> Tensor:
        """Return the last layer's output for the token of each pair that is read, `[T × N, width]`."""
        ids = pairs.ids.reshape(-1, pairs.ids.shape[-1])
        mask = pairs.mask.reshape(ids.shape)
        opening = pairs.reference_mask.sum(1).repeat(pairs.ids.shape[1])
        segments = np.zeros_like(ids)
        if self._has_segments:
            segments[np.arange(ids.shape[1]) >= opening[:, None]] = 1
        if not self.packs:
            return self._encode_with_transformers(weights, ids, mask, segments, self.position(opening))

        if "packed" not in pairs.cache:
            multiple = BF16_TOKEN_MULTIPLE if self.config.precision == "bf16" else 1
            read = self.position(opening)
            pairs.cache["packed"] = PackedBatch.from_padded(pairs.ids, pairs.mask, segments, read, self.send, multiple)
        dropout = self.config.model.dropout if self.training else 0.0
        encoder = PackedEncoder(weights, self.prefix, self.shape, pairs.cache["packed"], dropout)
        depth = self.shape.num_hidden_layers
        if self.as_pretrained and self.unmoved(weights):
            identity = [*self._identity, self.device.type, self._token_ids(pairs).tolist(), opening.tolist()]
            return depths.output_at(depth, encoder, self._pretrained_layers, identity).to(self.device)

        states = encoder.embed() if self.frozen_layers is None else self._frozen_output(encoder, pairs)
        for index in range(self.frozen_layers or 0, depth - 1):
            states = encoder.layer(states, index)
        return encoder.last_layer(states, depth - 1)

    def _frozen_output(self, encoder: PackedEncoder, pairs: Pairs) -> Tensor:
        """Return what leaves the frozen layers. They run once a set of pairs, and once in all where tasks repeat."""
        if "frozen" in pairs.cache:
            states: Tensor = pairs.cache["frozen"]
            return states
        key = repr([self._token_ids(pairs).tolist(), pairs.reference_mask.sum(1).tolist()]).encode()
        if key in self._frozen_outputs:
            return self._frozen_outputs[key]

        encoder = replace(encoder, dropout=0.0)
        states = encoder.embed()
        for index in range(self.frozen_layers or 0):
            states = encoder.layer(states, index)
        pairs.cache["frozen"] = states
        may_come_again = self.config.train.shared_tasks and len(pairs.ids) == 1  # larger groups are drawn anew
        if may_come_again and self._kept_tokens < MOST_KEPT_TOKENS:
            self._frozen_outputs[key] = states
            self._kept_tokens += len(states)
        return states

    def _encode_with_transformers(
        self, weights: Weights, ids: Ints, mask: np.ndarray, segments: Ints, read: Ints
    ) -> Tensor:
        """Run an architecture that `PackedEncoder` does not implement, with padding, through transformers' own code."""
        inputs = {
            "inputs_embeds": F.embedding(self.send(ids), weights[WORDS]),
            "attention_mask": self.send(mask.astype(np.int64)),
        }
        if self._has_segments:
            inputs["token_type_ids"] = self.send(segments)
        body = {name.removeprefix(self.prefix): w for name, w in weights.items() if name.startswith(self.prefix)}
        hidden: Tensor = functional_call(self.network.base_model, body, (), inputs)[0]
        return hidden[self.send(np.arange(len(ids))), self.send(read)]

    @staticmethod
    def _token_ids(pairs: Pairs) -> Ints:
        """Return the pairs' tokens as the tokenizer numbers them, with zeros for padding."""
        return np.where(pairs.mask, pairs.cache["rows"][pairs.ids], 0)

    @property
    def _has_segments(self) -> bool:
        """Return whether the candidate is marked as a second segment."""
        return getattr(self.shape, "type_vocab_size", 1) > 1 and not self.masked

    @property
    def _pretrained_layers(self) -> int:
        """Return how many layers the encoder has before it is cut."""
        return hub.describe(str(self.config.model.encoder), self.config.model.revision).layers

    @functools.cached_property
    def _identity(self) -> list[Any]:
        """Return all that the pretrained layers' output depends on, besides the tokens and the device."""
        model = self.config.model
        weights = hub.identity(pretrained.folder_of(model), model.revision)
        precision = [self.config.precision, str(self.anchor.dtype)]
        return [CACHE_VERSION, weights, self.shape.num_attention_heads, self.masked, *precision]

    def export(self, folder: Path) -> dict[str, Any]:
        return pretrained.export(self.config.model, folder)
