"""What the learners need of a model: a function of explicit weights, so that adapting copies nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sweeper.fewshot import kernels
from sweeper.fewshot.config import Config
from sweeper.fewshot.data.corpus import Ints
from sweeper.fewshot.data.words import Texts

Weights = dict[str, Tensor]
WORDS = "words"


class Scored(NamedTuple):
    logits: Tensor  # [..., classes]; in a one-class episode, "same class as the reference" is second
    features: Tensor  # [..., F], what enters the last layer


class Model(nn.Module):
    """Any of the built-in models. It is built for a list of texts, and is then shown them by index."""

    def __init__(self, config: Config, texts: Texts) -> None:
        super().__init__()
        self.config, self.background = config, texts.background
        self.notify: Callable[[str], None] = lambda _: None
        """Told how a long encoding is getting on."""
        self.anchor: Tensor
        self.register_buffer("anchor", torch.zeros(()), persistent=False)

    @property
    def device(self) -> torch.device:
        return self.anchor.device

    def send(self, array: np.ndarray) -> Tensor:
        return kernels.send(array, self.device)

    def size(self) -> int:
        """The number of parameters, as the papers count it."""
        return sum(p.numel() for p in self.parameters())

    def expect(self, texts: Ints) -> None:
        """These texts are about to be read: a chance to encode them all at once."""

    def changing(self) -> dict[str, Tensor]:
        """The tensors that training can change."""
        return {name: p for name, p in self.named_parameters() if p.requires_grad}

    def snapshot(self) -> dict[str, Any]:
        return {"weights": {name: value.detach().to("cpu", copy=True) for name, value in self.changing().items()}}

    def load(self, snapshot: dict[str, Any]) -> None:
        parameters, buffers = dict(self.named_parameters()), dict(self.named_buffers())
        with torch.no_grad():
            for name, value in snapshot["weights"].items():
                if name in parameters or (name in buffers and buffers[name].shape == value.shape):
                    (parameters | buffers)[name].copy_(value)
                else:  # a buffer that training made, or gave another shape
                    owner, _, attribute = name.rpartition(".")
                    setattr(self.get_submodule(owner), attribute, value.to(self.device, copy=True))

    def export(self, folder: Path) -> dict[str, Any]:
        """Put what building this model needs into `folder`; return the settings that must point there."""
        return {}


@dataclass(frozen=True)
class Pairs:
    """T references, each with N candidates. Token ids index the rows that `PairModel.read` returned."""

    ids: Ints  # [T, N, L]
    mask: np.ndarray
    reference_ids: Ints  # [T, R]
    reference_mask: np.ndarray
    cache: dict[str, Any]


class Adaptable(Model):
    """A model that any learner can train."""

    reads_pairs = False
    """Whether it judges a text beside the reference. If not, it gives features alone, and each task has a head."""
    last_layer: tuple[str, ...] = ("head.",)
    """The weights that ANIL adapts, by the start of their names."""
    batches_tasks = False
    """Whether `score` takes weights with a leading axis, one copy a task. If not, tasks adapt one by one."""
    head_gain = 1.0
    """Multiplies a task's own head, which then learns that much faster than the layers below it."""
    width: int
    class_rows: Tensor

    @property
    def trains_words(self) -> bool:
        return False

    def read(self, reference: Ints, *sets: Ints) -> tuple[Ints, list[Any]]:
        """The rows of the word table that these texts use, and each `[T, N]` set of texts as `score` takes it."""
        raise NotImplementedError

    def weights(self, rows: Ints, copies: int = 1) -> Weights:
        raise NotImplementedError

    def score(self, weights: Weights, inputs: Any, /) -> Scored:
        """`[T, N, ...]`."""
        raise NotImplementedError

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Per candidate."""
        return F.cross_entropy(logits.flatten(0, -2), labels.flatten(), reduction="none").view_as(labels)

    def unmoved(self, weights: Weights) -> bool:
        """Whether scoring with these weights is scoring with the model as it stands, with no gradient or dropout."""
        if self.training or (torch.is_grad_enabled() and any(w.requires_grad for w in weights.values())):
            return False
        own = dict(self.named_parameters())
        return all(w.data_ptr() == own[name].data_ptr() for name, w in weights.items() if name != WORDS)


class PairModel(Adaptable):
    """Judges whether a candidate is of its reference's class. It reads `Pairs`."""

    reads_pairs = True

    @property
    def table(self) -> Tensor:
        raise NotImplementedError

    @property
    def trains_words(self) -> bool:
        return self.table.requires_grad

    def weights(self, rows: Ints, copies: int = 1) -> Weights:
        """The model's parameters, with the word table cut down to `rows`. They are views, not copies."""
        weights = self.dense_weights()
        weights[WORDS] = F.embedding(self.send(rows), self.table, sparse=True)
        if not self.batches_tasks:
            return weights
        return {
            name: w.expand(copies if self.table.requires_grad or name != WORDS else 1, *w.shape)
            for name, w in weights.items()
        }

    def dense_weights(self) -> Weights:
        return {name: p for name, p in self.named_parameters() if p is not self.table}


def to_array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().float().cpu().numpy()


def renumber(*arrays: Ints) -> tuple[Ints, list[Ints]]:
    """The distinct ids in `arrays`, and the arrays as positions among them."""
    rows, inverse = np.unique(np.concatenate([array.ravel() for array in arrays]), return_inverse=True)
    parts = np.split(inverse, np.cumsum([array.size for array in arrays])[:-1])
    return rows, [part.reshape(array.shape) for part, array in zip(parts, arrays)]
