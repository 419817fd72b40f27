"""A head is meta-trained on the features of a frozen cross-encoder, which are computed once and cached."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sweeper.fewshot.config import Config, ModelConfig, Precision, TrainConfig
from sweeper.fewshot.data import hub
from sweeper.fewshot.data.corpus import Ints
from sweeper.fewshot.data.words import Texts
from sweeper.fewshot.models import loading, pretrained
from sweeper.fewshot.models.base import Adaptable, Scored, Weights

FEATURE_NORM = 4.0
"""Standardised features are scaled to about this length, at which the classical models' learning rates suit them."""
CANDIDATES_PER_REFERENCE = 4
"""The features' mean and spread are measured on each background text paired with this many others."""
MOST_KEPT_SETS = 8192


@dataclass(frozen=True)
class _Extractor:
    """This names a frozen cross-encoder and the texts that it reads, as the key of the caches in memory."""

    model: ModelConfig
    precision: Precision
    texts: Texts
    device: torch.device
    dtype: torch.dtype


@functools.lru_cache(maxsize=2)
def _network(extractor: _Extractor) -> Adaptable:
    """Build the frozen cross-encoder, without the trial's random numbers: a warm cache skips this step."""
    config = Config(model=extractor.model, train=TrainConfig(epochs=0), precision=extractor.precision)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        network = loading.model_class(config.model)(config, extractor.texts)
    assert isinstance(network, Adaptable)
    return network.to(extractor.device, extractor.dtype).eval()


@functools.lru_cache(maxsize=256)
def _size(extractor: _Extractor) -> int:
    """Return the cross-encoder's number of parameters, without building it for every trial."""
    return _network(extractor).size()


@functools.lru_cache(maxsize=MOST_KEPT_SETS)
def _features(extractor: _Extractor, reference: int, candidates: tuple[int, ...]) -> Tensor:
    """Return the features of one reference with each candidate, `[N, width]`, on the CPU."""
    network = _network(extractor)
    reduced = torch.autocast(extractor.device.type, torch.bfloat16, extractor.precision == "bf16", cache_enabled=False)
    with torch.no_grad(), reduced:
        rows, (pairs,) = network.read(np.array([reference]), np.array([candidates]))
        return network.score(network.weights(rows), pairs).features[0].to("cpu", extractor.dtype)


class FeatureHead(Adaptable):
    """The features are standardised and multiplied by a trained gain each, and a linear layer classifies them.

    Under a learner that starts from prototypes, those replace the linear layer, and the gains are all that trains.
    """

    reads_pairs = True
    batches_tasks = True
    last_layer = ("last.",)

    def __init__(self, config: Config, texts: Texts) -> None:
        super().__init__(config, texts)
        self.texts = texts
        self.width = hub.describe(str(config.model.encoder), config.model.revision).width
        self.gain = nn.Parameter(torch.ones(self.width))
        self.last = nn.Linear(self.width, 2)
        self.mean: Tensor
        self.scale: Tensor
        self.register_buffer("mean", torch.zeros(self.width))
        self.register_buffer("scale", torch.full((self.width,), FEATURE_NORM * self.width**-0.5))
        self._needs_statistics = config.train.epochs > 0  # an untrained model is read out as it is

    @property
    def _extractor(self) -> _Extractor:
        """Return the key of the frozen cross-encoder."""
        model = replace(self.config.model, train_layers=None, lora_rank=None)
        return _Extractor(model, self.config.precision, self.texts, self.device, self.anchor.dtype)

    def _raw_features(self, reference: Ints, candidates: Ints) -> Tensor:
        """Return the cross-encoder's features of `[T, N]` candidates, `[T, N, width]`."""
        extractor = self._extractor
        tasks = zip(reference.tolist(), candidates.tolist())
        return torch.stack([_features(extractor, text, tuple(others)) for text, others in tasks]).to(self.device)

    def _measure_statistics(self) -> None:
        """Set the features' mean and scale from pairs of training texts, unless they are set already."""
        if not self._needs_statistics:
            return
        self._needs_statistics = False
        shifts = range(1, 1 + CANDIDATES_PER_REFERENCE)
        candidates = np.column_stack([np.roll(self.background, shift) for shift in shifts])
        features = self._raw_features(self.background, candidates).flatten(0, 1)
        spread = features.std(0)
        self.mean = features.mean(0)
        self.scale = self.scale / torch.where(spread > 0, spread, 1.0)

    def read(self, reference: Ints, *sets: Ints) -> tuple[Ints, list[Tensor]]:
        self._measure_statistics()
        no_rows = reference[:0]
        return no_rows, [(self._raw_features(reference, candidates) - self.mean) * self.scale for candidates in sets]

    def weights(self, rows: Ints, copies: int = 1) -> Weights:
        return {name: weight.expand(copies, *weight.shape) for name, weight in self.named_parameters()}

    def score(self, weights: Weights, standardised: Tensor) -> Scored:
        features = standardised * weights["gain"][:, None]
        return Scored(features @ weights["last.weight"].mT + weights["last.bias"][:, None], features)

    def size(self) -> int:
        return _size(self._extractor) + self.gain.numel()

    def changing(self) -> dict[str, Tensor]:
        self._measure_statistics()
        return super().changing() | {"mean": self.mean, "scale": self.scale}

    def load(self, snapshot: dict[str, Any]) -> None:
        super().load(snapshot)
        self._needs_statistics = False

    def export(self, folder: Path) -> dict[str, Any]:
        return pretrained.export(self.config.model, folder)
