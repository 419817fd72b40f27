"""A sentence encoder whose top layers train. What the layers below them make of each text is computed once."""

import functools
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from sweeper.fewshot import kernels
from sweeper.fewshot.config import Config
from sweeper.fewshot.data import hub
from sweeper.fewshot.data.corpus import Ints
from sweeper.fewshot.data.words import Texts, Tokens
from sweeper.fewshot.episodes import kind_of
from sweeper.fewshot.models import halves, lora, pretrained, sentence_modules, sentences
from sweeper.fewshot.models.base import Adaptable, Scored, Weights
from sweeper.fewshot.models.blocks import Blocks

MOST_CACHED_BYTES = 4e9
"""If the token vectors of all texts would take more, the frozen layers run again for every batch."""
MOST_TEXTS_IN_GRAPH = 512
"""With more texts, the backward pass recomputes each batch's activations instead of keeping them."""
CACHE_VERSION = 2
"""Raise this when the same frozen layers come to give a text other vectors."""


@functools.lru_cache(maxsize=2)
def _blocks(name: str, identity: tuple[Any, ...], texts: Texts) -> Blocks:
    """Return the frozen layers' outputs that all trials of this process share."""
    # An export keeps the background but no other training texts, so the background needs a block to itself.
    return Blocks(name, list(identity), texts.texts, own_block=texts.background)


@functools.lru_cache(maxsize=2)
def _tokenized(reader: sentences.Reader, texts: Texts) -> Tokens:
    """Return the texts' tokens, which all trials of this process share."""
    return reader.tokens(texts.texts)


class Encoder(Adaptable):
    """Gives each text one vector of features, on which every task puts a head of its own.

    The features are the pooled token vectors, scaled to a length of about 1 / √`model.temperature`.
    """

    head_gain = 10.0

    def __init__(self, config: Config, texts: Texts) -> None:
        super().__init__(config, texts)
        model = config.model
        self.texts = texts
        self.shape = hub.describe(str(model.encoder), model.revision)
        self.folder = pretrained.folder_of(model)
        self.sentence_modules = sentence_modules.read(str(model.encoder), model.revision)
        self.reader = sentences.Reader.of(
            self.folder, self.sentence_modules, model.max_tokens, model.prompt, model.pooling
        )
        self.tokens = _tokenized(self.reader, texts)

        network = pretrained.borrowed(model).requires_grad_(False)
        self.network_size: int = sum(p.numel() for name, p in network.named_parameters() if "pooler" not in name)
        train_layers = model.train_layers or 0
        self.cut = network.config.num_hidden_layers - train_layers
        """The index of the lowest layer that trains."""
        self.dense = sentences.further_layers(self.folder, self.sentence_modules).requires_grad_(train_layers > 0)
        self.upper = halves.Upper(network, self.cut) if train_layers else None
        if self.upper:
            top_layers = self.upper.layers().requires_grad_()
            if model.lora_rank:
                lora.add_updates(top_layers, model.lora_rank)
            pretrained.own(top_layers, model.dropout)

        self.width = sentences.output_width(self.dense, self.shape.width, model.pooling)
        if config.train.epochs and not kind_of(config.episode).has_reference:
            # Training without an inner loop needs a head with a row for each training class.
            self.class_rows = nn.Parameter(torch.zeros(texts.classes, self.width))
        self._known_features: dict[int, Tensor] = {}

    def size(self) -> int:
        """Return the number of parameters, frozen ones included."""
        return self.network_size + sum(parameter.numel() for parameter in self.dense.parameters())

    def train(self, mode: bool = True) -> Self:
        """Set the mode, and forget the known features, since the weights may have moved."""
        self._known_features = {}
        return super().train(mode)

    def load(self, snapshot: dict[str, Any]) -> None:
        """Restore a snapshot. The training classes' rows of the head are skipped where those classes are absent."""
        weights = dict(snapshot["weights"])
        if not (hasattr(self, "class_rows") and self.texts.classes):
            weights.pop("class_rows", None)
        super().load({"weights": weights})

    def export(self, folder: Path) -> dict[str, Any]:
        """Copy the pretrained encoder, and return the setting that points to the copy."""
        return pretrained.export(self.config.model, folder, self.sentence_modules.folders)

    def read(self, reference: Ints, *sets: Ints) -> tuple[Ints, list[Ints]]:
        """Return no rows of a word table, and the sets of texts as they are: `score` takes their indices."""
        return np.empty(0, np.int64), list(sets)

    def weights(self, rows: Ints, copies: int = 1) -> Weights:
        """Return the weights of the layers that train."""
        return {name: weight for name, weight in self.changing().items() if name != "class_rows"}

    def expect(self, texts: Ints) -> None:
        """Run the frozen layers on these texts all at once, if their outputs are cached."""
        if cache := self._frozen_cache():
            cache.fill(texts, self._run_frozen_layers, self.notify)

    def score(self, weights: Weights, texts: Ints) -> Scored:
        """Return the features `[T, N, width]` of the texts, and empty logits."""
        distinct, places = np.unique(texts, return_inverse=True)
        if self.upper and self.unmoved(weights):
            vectors = self._remembered_features(weights, distinct)
        else:
            vectors = self._features(weights, distinct)
        features = vectors[self.send(places.reshape(texts.shape))]
        return Scored(features[..., :0], features)

    def _remembered_features(self, weights: Weights, texts: Ints) -> Tensor:
        """Return `_features`, computing each text's once. The episodes of a split share most of their texts."""
        new = [text for text in texts.tolist() if text not in self._known_features]
        if new:
            self._known_features.update(zip(new, self._features(weights, np.array(new))))
        return torch.stack([self._known_features[text] for text in texts.tolist()])

    def _features(self, weights: Weights, texts: Ints) -> Tensor:
        """Return the features `[len(texts), width]` under the given weights."""
        if self.upper is None:
            return self._finish(self.send(np.stack(self._frozen_outputs(texts))).to(self.anchor.dtype))
        recompute = torch.is_grad_enabled() and len(texts) > MOST_TEXTS_IN_GRAPH
        batches = sentences.batches_by_length(self.tokens.lengths(texts))
        features = []
        for batch in batches:
            if recompute:
                # `checkpoint` saves the random state only of those devices that hold a tensor among its arguments.
                # Were the weights not passed as one, dropout on a GPU would differ in the recomputation.
                features.append(checkpoint(self._forward_with, weights, texts[batch], use_reentrant=False))
            else:
                features.append(self._forward_with(weights, texts[batch]))
        original_order = np.argsort(np.concatenate(batches))
        return torch.cat(features)[self.send(original_order)]

    def _forward_with(self, weights: Weights, texts: Ints) -> Tensor:
        """Run `forward` with the given weights in place of the model's own."""
        features: Tensor = functional_call(self, weights, (texts,))
        return features

    def forward(self, texts: Ints) -> Tensor:
        """Return the features of one batch of texts, by running the layers that train on the frozen layers' output."""
        assert self.upper is not None
        ids, mask = self.tokens.padded(texts)
        token_vectors = np.concatenate(self._frozen_outputs(texts))
        padded = np.zeros((*ids.shape, token_vectors.shape[1]), token_vectors.dtype)
        padded[mask] = token_vectors
        hidden = self.upper(self.send(ids), self.send(mask).long(), self.send(padded).to(self.anchor.dtype))
        return self._finish(self.reader.pool(hidden, ids, mask))

    def _finish(self, pooled: Tensor) -> Tensor:
        """Turn pooled vectors into features: apply any dense layers, then scale them."""
        vectors = self.dense(pooled).to(self.anchor.dtype)
        about_unit = F.normalize(vectors, dim=-1) if self.config.model.normalize else vectors * self.width**-0.5
        features: Tensor = about_unit * self.config.model.temperature**-0.5
        return features

    def _frozen_outputs(self, texts: Ints) -> list[np.ndarray]:
        """Return what `_run_frozen_layers` gives for each text, from the cache if there is one."""
        if cache := self._frozen_cache():
            return cache.rows(texts, self._run_frozen_layers, self.notify)
        return self._run_frozen_layers([self.texts.texts[text] for text in texts])

    def _frozen_cache(self) -> Blocks | None:
        """Return the cache of the frozen layers' outputs, or None if they would take too much memory."""
        token_vector_bytes = 4 * self.shape.width * len(self.tokens.ids)
        if self.upper and token_vector_bytes > MOST_CACHED_BYTES:
            return None
        return _blocks(self.shape.name, (*self._frozen_identity, self.device.type), self.texts)

    @functools.cached_property
    def _frozen_identity(self) -> tuple[Any, ...]:
        """All that the frozen layers' output depends on, besides the text and the device."""
        model = self.config.model
        output = "tokens" if self.upper else model.pooling
        weights = hub.identity(self.folder, model.revision)
        return CACHE_VERSION, weights, model.max_tokens, model.prompt, self.cut, model.heads, output

    @functools.cached_property
    def _frozen_network(self) -> Any:
        """The whole pretrained network. A cached property is no submodule, so it stays in fp32 and without dropout."""
        return pretrained.borrowed(self.config.model).to(self.device)

    def _run_frozen_layers(self, texts: list[str]) -> list[np.ndarray]:
        """Return for each text the vectors of its tokens at the cut, or its pooled vector if no layer trains."""
        tokens = self.reader.tokens(texts)
        outputs: dict[int, np.ndarray] = {}
        with kernels.in_fp32(self.device):
            for batch in sentences.batches_by_length(np.diff(tokens.starts)):
                ids, mask = tokens.padded(batch)
                inputs = self.send(ids), self.send(mask).long()
                if self.upper:
                    hidden = halves.run_below(self._frozen_network, self.cut, *inputs).cpu().numpy()
                    for text, vectors, is_token in zip(batch.tolist(), hidden, mask):
                        outputs[text] = vectors[is_token]
                else:
                    pooled = self.reader.pool(self._frozen_network(*inputs)[0], ids, mask)
                    outputs.update(zip(batch.tolist(), pooled.cpu().numpy()))
        return [outputs[text] for text in range(len(texts))]
