"""A sentence encoder whose top layers train. What the layers below make of each text is computed once."""

import functools
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from sweeper.fewshot.config import Config
from sweeper.fewshot.data import hub, sentence_modules
from sweeper.fewshot.data.corpus import Ints
from sweeper.fewshot.data.words import Texts, Tokens
from sweeper.fewshot.models import halves, pretrained
from sweeper.fewshot.models.base import Adaptable, Scored, Weights
from sweeper.fewshot.models.blocks import Blocks

BATCH = 32
MOST_KEPT = 4e9  # bytes of token vectors; with more, the frozen layers run again for every batch
MOST_IN_GRAPH = 512  # texts; with more, a backward pass recomputes each batch instead of holding it

_blocks = functools.lru_cache(maxsize=2)(
    lambda name, identity, texts: Blocks(name, list(identity), texts.texts, texts.background)
)
_sentences = functools.lru_cache(maxsize=2)(lambda folder, texts, most: pretrained.sentences(folder, texts.texts, most))


def pool(hidden: Tensor, mask: Tensor, modes: str) -> Tensor:
    """`[B, L, width]` to `[B, width]` for each of the modes, side by side. `mask` is 1 on the tokens that count."""
    parts = []
    rank, count = mask.cumsum(1) * mask, mask.sum(1, keepdim=True)
    for mode in modes.split("+"):
        if mode == "max":
            parts.append(hidden.masked_fill(mask[..., None] == 0, -torch.inf).amax(1))
            continue
        shares = {
            "sum": mask,
            "mean": mask / count,
            "sqrt": mask / count.sqrt(),
            "weighted": rank / rank.sum(1, keepdim=True),
            "cls": rank == 1,
            "last": rank == count,
        }[mode]
        parts.append((hidden * shares[..., None]).sum(1))
    return torch.cat(parts, -1)


class Encoder(Adaptable):
    """Features are its pooled vectors over √temperature; one that it does not normalise, also over √width."""

    head_gain = 10.0

    def __init__(self, config: Config, texts: Texts) -> None:
        super().__init__(config, texts)
        model, self.texts = config.model, texts
        self.shape = hub.describe(str(model.encoder), model.revision)
        self.folder = pretrained.folder_of(model)
        self.tokens: Tokens = _sentences(self.folder, texts, model.max_tokens)
        self.modules_after = sentence_modules.read(str(model.encoder), model.revision)
        network = pretrained.borrowed(model).requires_grad_(False)
        self.count = sum(p.numel() for name, p in network.named_parameters() if "pooler" not in name)
        self.cut = network.config.num_hidden_layers - model.train_layers
        self.width = self.shape.width * len(model.pooling.split("+"))
        self.dense = nn.Sequential()
        for dense in self.modules_after.dense:
            linear = nn.Linear(dense.inputs, dense.outputs, dense.bias)
            self.dense.extend([linear, getattr(nn, dense.activation)()])
            saved = load_file(self.folder / dense.path / "model.safetensors")
            linear.load_state_dict({name.removeprefix("linear."): value for name, value in saved.items()})
            self.width = dense.outputs
        self.dense.requires_grad_(model.train_layers > 0)
        self.upper = halves.Upper(network, self.cut) if model.train_layers else None
        if self.upper:
            pretrained.own(self.upper.layers().requires_grad_(), model.dropout)
        if config.episode.kind == "nway" and config.train.epochs:
            self.class_rows = nn.Parameter(torch.zeros(texts.classes, self.width))
        self.known: dict[int, Tensor] = {}

    def size(self) -> int:
        return self.count + sum(p.numel() for p in self.dense.parameters())

    def train(self, mode: bool = True) -> Self:
        self.known = {}  # the weights may have moved since the last scoring
        return super().train(mode)

    def load(self, snapshot: dict[str, Any]) -> None:
        """The rows of the training classes are of no use on other texts."""
        fitting = hasattr(self, "class_rows") and self.texts.classes
        super().load({"weights": {k: v for k, v in snapshot["weights"].items() if fitting or k != "class_rows"}})

    def read(self, reference: Ints, *sets: Ints) -> tuple[Ints, list[Ints]]:
        return reference[:0], list(sets)

    def weights(self, rows: Ints, copies: int = 1) -> Weights:
        return {name: p for name, p in self.changing().items() if name != "class_rows"}

    def expect(self, texts: Ints) -> None:
        if blocks := self._kept:
            blocks.fill(texts, self._encode, self.notify)

    def score(self, weights: Weights, texts: Ints) -> Scored:
        distinct, places = np.unique(texts, return_inverse=True)
        if self.upper and self.unmoved(weights):  # episodes share most of their texts
            if len(new := np.array([text for text in distinct.tolist() if text not in self.known])):
                self.known |= zip(new.tolist(), self._vectors(weights, new))
            vectors = torch.stack([self.known[text] for text in distinct.tolist()])
        else:
            vectors = self._vectors(weights, distinct)
        features = vectors[self.send(places.reshape(texts.shape))]
        return Scored(features[..., :0], features)

    def _vectors(self, weights: Weights, texts: Ints) -> Tensor:
        if self.upper is None:
            return self._finish(self.send(np.stack(self._frozen(texts))).to(self.anchor.dtype))
        order = np.argsort(self.tokens.lengths(texts), kind="stable")
        found = []
        for batch in np.array_split(texts[order], -(-len(texts) // BATCH)):
            run = functools.partial(functional_call, self, weights, (batch,))
            recomputed = torch.is_grad_enabled() and len(texts) > MOST_IN_GRAPH
            found.append(checkpoint(run, use_reentrant=False) if recomputed else run())
        return torch.cat(found)[self.send(np.argsort(order))]

    def forward(self, texts: Ints) -> Tensor:
        assert self.upper is not None
        ids, mask = self.tokens.padded(texts)
        rows = np.concatenate(self._frozen(texts))
        entering = np.zeros((*ids.shape, rows.shape[1]), rows.dtype)
        entering[mask] = rows
        hidden = self.upper(self.send(ids), self.send(mask * 1), self.send(entering).to(self.anchor.dtype))
        return self._finish(self._pool(hidden, ids, mask))

    def _pool(self, hidden: Tensor, ids: Ints, mask: np.ndarray) -> Tensor:
        """A text with a `[MASK]` is read there."""
        modes, blanks = self.config.model.pooling, (ids == pretrained.tokenizer(self.folder).mask_token_id) & mask
        counted = np.where(blanks.any(1, keepdims=True), blanks, mask)
        return pool(hidden, self.send(counted).to(hidden.dtype), modes)

    def _finish(self, pooled: Tensor) -> Tensor:
        vectors = self.dense(pooled).to(self.anchor.dtype)
        unit = F.normalize(vectors, dim=-1) if self.config.model.normalize else vectors * self.width**-0.5
        scaled: Tensor = unit * self.config.model.temperature**-0.5
        return scaled

    @property
    def _kept(self) -> Blocks | None:
        if self.upper and 4 * self.shape.width * len(self.tokens.ids) > MOST_KEPT:
            return None
        blocks: Blocks = _blocks(self.shape.name, (*self._identity, self.device.type), self.texts)
        return blocks

    @functools.cached_property
    def _identity(self) -> tuple[Any, ...]:
        model = self.config.model
        read = "tokens" if self.upper else model.pooling
        return 1, hub.identity(self.folder, model.revision), model.max_tokens, self.cut, model.heads, read

    def _frozen(self, texts: Ints) -> list[np.ndarray]:
        if blocks := self._kept:
            return blocks.rows(texts, self._encode, self.notify)
        return self._encode([self.texts.texts[text] for text in texts])

    @functools.cached_property
    def _whole(self) -> list[Any]:
        """In a list, so that it is no part of this module: it stays in fp32 and without dropout."""
        return [pretrained.borrowed(self.config.model).to(self.device)]

    def _encode(self, texts: list[str]) -> list[np.ndarray]:
        """For each text, the vectors of its tokens at the cut; its pooled vector where nothing trains."""
        tokens = pretrained.sentences(self.folder, texts, self.config.model.max_tokens)
        order = np.argsort(np.diff(tokens.starts), kind="stable")
        found: dict[int, np.ndarray] = {}
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            for batch in np.array_split(order, -(-len(texts) // BATCH)):
                ids, mask = tokens.padded(batch)
                inputs = self.send(ids), self.send(mask * 1)
                if self.upper:
                    hidden = halves.below(self._whole[0], self.cut, *inputs).cpu().numpy()
                    found |= {text: rows[present] for text, rows, present in zip(batch.tolist(), hidden, mask)}
                else:
                    found |= zip(batch.tolist(), self._pool(self._whole[0](*inputs)[0], ids, mask).cpu().numpy())
        return [found[text] for text in range(len(texts))]

    def export(self, folder: Path) -> dict[str, Any]:
        return pretrained.export(self.config.model, folder, self.modules_after.folders)
