"""A trainer is a model with its learner on a device. It takes training steps and scores episodes."""

import functools
import os
from collections import deque
from contextlib import AbstractContextManager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sweeper.fewshot import kernels
from sweeper.fewshot.config import AdaptConfig, Config
from sweeper.fewshot.data.words import Texts
from sweeper.fewshot.defaults import chosen_learner
from sweeper.fewshot.episodes import Episodes, kind_of
from sweeper.fewshot.families import family_of
from sweeper.fewshot.learners.base import Details, Learner
from sweeper.fewshot.learners.metric import Metric
from sweeper.fewshot.learners.untrained import Untrained
from sweeper.fewshot.models import loading
from sweeper.fewshot.models.base import Adaptable, Model, Weights, to_array
from sweeper.fewshot.models.baseline import Baseline
from sweeper.fewshot.models.matching import MatchingNetwork
from sweeper.fewshot.models.word_model import WordModel
from sweeper.fewshot.tasks import Tasks


class Trainer:
    """This builds the model and the learner that a configuration names, with weights that follow from the seed."""

    def __init__(self, config: Config, texts: Texts, seed: int, device: str = "cpu") -> None:
        _set_up_torch(config)
        torch.manual_seed(seed)
        self.config = config
        self.kind = kind_of(config.episode)
        wrapper = family_of(config).wrapper
        model_class = loading.imported_class(wrapper) if wrapper else loading.model_class(config.model)
        self.model = model_class(config, texts).to(device)
        self.model.train()  # pretrained parts arrive in evaluation mode, without dropout
        self.learner = _learner_class(self.model, config)(self.model, config)

    @functools.cached_property
    def optimizer(self) -> torch.optim.Optimizer:
        """Return the outer loop's Adam, which is made on first use."""
        parameters = [p for p in self.model.parameters() if p.requires_grad]
        for parameter in parameters:  # the word table's sparse gradients add into a dense one that stays
            parameter.grad = torch.zeros_like(parameter)
        return torch.optim.Adam(parameters, self.config.train.lr, fused=True)

    def backward(self, episodes: Episodes) -> Tensor:
        """Add the gradient of a batch's mean loss to the model's, and return that loss."""
        if not self.model.training:
            self.model.train()
        with self._precision():
            return self.learner.backward(episodes)

    def step(self, episodes: Episodes) -> Tensor:
        """Take one outer step, and return the loss. It stays on the device, so that the host need not wait for it."""
        self.optimizer.zero_grad(set_to_none=False)
        loss = self.backward(episodes)
        self.optimizer.step()
        return loss

    def expect(self, episodes: Episodes) -> None:
        """Tell the model which texts are coming, so that it can encode them all at once."""
        self.model.expect(episodes.texts(self.kind.has_reference))

    def scores(self, episodes: Episodes, how: AdaptConfig, inspected: int = 0) -> tuple[np.ndarray, Details]:
        """Return the scores `[E, Q, labels]`, and details of the batches that hold the first `inspected` episodes."""
        self.model.eval()
        self.expect(episodes)
        inspected += -inspected % how.tasks  # up to a whole batch
        scores: list[Tensor] = []
        details: dict[str, list[np.ndarray]] = {}
        with self._precision():
            for batch in episodes[:inspected].batches(how.tasks):
                batch_scores, batch_details = self.learner.inspect(batch, how)
                scores.append(batch_scores)
                for name, array in batch_details.items():
                    details.setdefault(name, []).append(array)
            for batch in episodes[inspected:].batches(self.learner.at_once(how)):
                scores.append(self.learner.predict(batch, how))
        return to_array(torch.cat(scores)), {name: np.concatenate(arrays) for name, arrays in details.items()}

    def adapted(self, episode: Episodes) -> Weights:
        """Return the weights, with their head, after adapting to one episode's support set as testing does."""
        assert isinstance(self.model, Adaptable)
        self.model.eval()
        self.model.expect(np.unique(episode.support))
        with self._precision():
            steps = self.learner.adapt(Tasks(self.model, episode, testing=True), self.config.eval)
            (weights,) = deque(steps, maxlen=1)
        return {name: weight.detach() for name, weight in weights.items()}

    @torch.no_grad()
    def scores_under(self, adapted: Weights, episode: Episodes) -> np.ndarray:
        """Return the scores `[Q, labels]` of one episode's queries, under the weights that `adapted` returned."""
        assert isinstance(self.model, Adaptable)
        self.model.eval()
        tasks = Tasks(self.model, episode, testing=True)
        weights = {name: weight.to(self.model.device) for name, weight in adapted.items()}
        with self._precision():
            return to_array(tasks.score(weights, tasks.query).logits[0])

    def _precision(self) -> AbstractContextManager[Any]:
        """Return the context in which the model computes at the configured precision."""
        reduced = self.config.precision == "bf16"
        return torch.autocast(self.model.device.type, torch.bfloat16, enabled=reduced, cache_enabled=False)


def _set_up_torch(config: Config) -> None:
    """Set the process-wide switches that `precision` and `deterministic` ask for."""
    kernels.keep_freed_memory()
    torch.backends.cuda.matmul.allow_tf32 = config.precision != "fp32"
    torch.backends.cudnn.allow_tf32 = config.precision != "fp32"
    deterministic = bool(config.deterministic)
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.backends.cudnn.benchmark = False
    if deterministic != torch.are_deterministic_algorithms_enabled():  # the call takes seconds
        torch.use_deterministic_algorithms(deterministic)


def _learner_class(model: Model, config: Config) -> type[Learner]:
    """Return the learner that was chosen, or the fixed one of a model that takes none."""
    if isinstance(model, MatchingNetwork):
        return Metric
    if isinstance(model, Baseline):
        return Untrained
    return chosen_learner(config)


def has_untrained_state(config: Config) -> bool:
    """Return whether a user's model has buffers or other state that no gradient changes."""
    model_class = loading.model_class(config.model)
    # A model that cannot be built fails in its trial, which keeps the traceback.
    with suppress(Exception), torch.random.fork_rng(devices=[]):
        return issubclass(model_class, WordModel) and bool(model_class(config, Texts(["a"])).untrained_state())
    return False
