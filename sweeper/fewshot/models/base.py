"""Learners use a model as a function of explicit weights, so that adapting it copies nothing."""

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
    """A model gives this for a set of texts."""

    logits: Tensor  # [..., classes]; in a one-class episode, "same class as the reference" is second
    features: Tensor  # [..., F], what enters the last layer


class Model(nn.Module):
    """Every model is built for a list of texts, and is then shown them by index."""

    def __init__(self, config: Config, texts: Texts) -> None:
        super().__init__()
        self.config = config
        self.background = texts.background
        self.notify: Callable[[str], None] = lambda _: None
        """This is called with messages on the progress of a long encoding."""
        self.anchor: Tensor
        """This scalar has the model's device and dtype, even where the model has no parameters."""
        self.register_buffer("anchor", torch.zeros(()), persistent=False)

    @property
    def device(self) -> torch.device:
        """Return the device that the model is on."""
        return self.anchor.device

    def send(self, array: np.ndarray) -> Tensor:
        """Move an array to the model's device."""
        return kernels.send(array, self.device)

    def size(self) -> int:
        """Return the number of parameters, as the papers count it."""
        return sum(p.numel() for p in self.parameters())

    def expect(self, texts: Ints) -> None:
        """Prepare for texts that are about to be read. A model may encode them all at once here."""

    def changing(self) -> dict[str, Tensor]:
        """Return the tensors that training can change, by name."""
        return {name: p for name, p in self.named_parameters() if p.requires_grad}

    def snapshot(self) -> dict[str, Any]:
        """Return a copy, on the CPU, of all that training has changed."""
        return {"weights": {name: value.detach().to("cpu", copy=True) for name, value in self.changing().items()}}

    def load(self, snapshot: dict[str, Any]) -> None:
        """Restore what `snapshot` returned."""
        parameters, buffers = dict(self.named_parameters()), dict(self.named_buffers())
        with torch.no_grad():
            for name, value in snapshot["weights"].items():
                if name in parameters:
                    parameters[name].copy_(value)
                elif name in buffers and buffers[name].shape == value.shape:
                    buffers[name].copy_(value)
                else:  # a buffer that training made, or gave another shape
                    owner, _, attribute = name.rpartition(".")
                    setattr(self.get_submodule(owner), attribute, value.to(self.device, copy=True))

    def export(self, folder: Path) -> dict[str, Any]:
        """Put what building this model needs into `folder`; return the settings that must point there."""
        return {}


@dataclass(frozen=True)
class Pairs:
    """T references each have N candidates. Token ids index the rows that `PairModel.read` returned."""

    ids: Ints  # [T, N, L]
    mask: np.ndarray
    reference_ids: Ints  # [T, R]
    reference_mask: np.ndarray
    cache: dict[str, Any]


class Adaptable(Model):
    """Any learner can train a model of this class."""

    reads_pairs = False
    """It judges a text beside the reference. If not, it gives features alone, and each task has a head."""
    last_layer: tuple[str, ...] = ("head.",)
    """ANIL adapts the weights whose names start with one of these."""
    batches_tasks = False
    """Its `score` takes weights with a leading axis, one copy a task, however many tasks there are."""
    head_gain = 1.0
    """This multiplies a task's own head, which then learns that much faster than the layers below it."""
    width: int
    class_rows: Tensor

    @property
    def trains_words(self) -> bool:
        """Return whether the word table trains."""
        return False

    def tasks_at_once(self, tasks: int, own_weights: bool) -> int:
        """Return how many of a batch's tasks it takes together, where each has `own_weights` or all share them."""
        if self.batches_tasks or not (own_weights or self.reads_pairs):
            return tasks
        return 1

    def read(self, reference: Ints, *sets: Ints) -> tuple[Ints, list[Any]]:
        """Return the rows of the word table that these texts use, and each `[T, N]` set as `score` takes it."""
        raise NotImplementedError

    def weights(self, rows: Ints, copies: int = 1) -> Weights:
        """Return the model's weights by name, for texts that use these rows of the word table."""
        raise NotImplementedError

    def score(self, weights: Weights, inputs: Any, /) -> Scored:
        """Return the logits and features, `[T, N, ...]`, of a set of texts that `read` returned."""
        raise NotImplementedError

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return each candidate's loss."""
        return F.cross_entropy(logits.flatten(0, -2), labels.flatten(), reduction="none").view_as(labels)

    def unmoved(self, weights: Weights) -> bool:
        """Return whether these are the model's own weights, used with no gradient and no dropout."""
        if self.training or (torch.is_grad_enabled() and any(w.requires_grad for w in weights.values())):
            return False
        own = dict(self.named_parameters())
        return all(w.data_ptr() == own[name].data_ptr() for name, w in weights.items() if name != WORDS)


class PairModel(Adaptable):
    """A pair model judges whether a candidate is of its reference's class. It reads `Pairs`."""

    reads_pairs = True

    @property
    def table(self) -> Tensor:
        """Return the word table."""
        raise NotImplementedError

    @property
    def trains_words(self) -> bool:
        return self.table.requires_grad

    def weights(self, rows: Ints, copies: int = 1) -> Weights:
        """Return the model's parameters, with the word table cut down to `rows`. They are views, not copies."""
        weights = self.dense_weights()
        weights[WORDS] = F.embedding(self.send(rows), self.table, sparse=True)
        if not self.batches_tasks:
            return weights
        expanded = {name: w.expand(copies, *w.shape) for name, w in weights.items()}
        if not self.table.requires_grad:  # all tasks share frozen words
            expanded[WORDS] = weights[WORDS][None]
        return expanded

    def dense_weights(self) -> Weights:
        """Return every parameter but the word table."""
        return {name: p for name, p in self.named_parameters() if p is not self.table}


def to_array(tensor: Tensor) -> np.ndarray:
    """Return a tensor as a float32 array."""
    return tensor.detach().float().cpu().numpy()


def renumber(*arrays: Ints) -> tuple[Ints, list[Ints]]:
    """Return the distinct ids in `arrays`, and the arrays as positions among them."""
    rows, inverse = np.unique(np.concatenate([array.ravel() for array in arrays]), return_inverse=True)
    parts = np.split(inverse, np.cumsum([array.size for array in arrays])[:-1])
    return rows, [part.reshape(array.shape) for part, array in zip(parts, arrays)]
