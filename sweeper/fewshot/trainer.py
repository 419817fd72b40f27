"""A model with its learner on a device: training steps and scoring, whatever the family."""

import functools
import importlib
import os
from contextlib import AbstractContextManager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sweeper.errors import Refusal
from sweeper.fewshot import kernels, user_code
from sweeper.fewshot.compiled import adam
from sweeper.fewshot.config import AdaptConfig, Config, ModelConfig
from sweeper.fewshot.data.words import Texts
from sweeper.fewshot.defaults import chosen_learner
from sweeper.fewshot.episodes import Episodes
from sweeper.fewshot.learners.base import Details
from sweeper.fewshot.learners.metric import Metric
from sweeper.fewshot.learners.untrained import Untrained
from sweeper.fewshot.models.base import Adaptable, Model, to_array
from sweeper.fewshot.models.baseline import Baseline
from sweeper.fewshot.models.matching import MatchingNetwork
from sweeper.fewshot.models.word_model import WordModel

_MODELS = (Adaptable, MatchingNetwork, Baseline)


def _model_class(config: ModelConfig) -> type[Model]:
    found: Any
    if config.source:
        found = user_code.load(config.source, config.code, _MODELS, "sweeper.WordModel")
    else:
        path, _, name = config.code.partition(":")
        found = getattr(importlib.import_module(path), name, None)
    if not (isinstance(found, type) and issubclass(found, _MODELS)):
        raise Refusal(f"{config.code} is not a class that derives from sweeper.WordModel.")
    return found


def has_untrained_state(config: Config) -> bool:
    kind = _model_class(config.model)
    # A model that cannot be built fails in its trial, which keeps the traceback.
    with suppress(Exception), torch.random.fork_rng(devices=[]):
        return issubclass(kind, WordModel) and bool(kind(config, Texts(["a"])).untrained_state())
    return False


class Trainer:
    def __init__(self, config: Config, texts: Texts, seed: int, device: str = "cpu") -> None:
        kernels.keep_freed_memory()
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = config.precision != "fp32"
        if config.deterministic:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.backends.cudnn.benchmark = False
        if bool(config.deterministic) != torch.are_deterministic_algorithms_enabled():  # the call takes seconds
            torch.use_deterministic_algorithms(bool(config.deterministic))
        torch.manual_seed(seed)
        self.config = config
        self.model = model = _model_class(config.model)(config, texts).to(device)
        own = Metric if isinstance(model, MatchingNetwork) else Untrained if isinstance(model, Baseline) else None
        self.learner = (own or chosen_learner(config))(model, config)

    @functools.cached_property
    def optimizer(self) -> torch.optim.Optimizer:
        parameters = [p for p in self.model.parameters() if p.requires_grad]
        if isinstance(self.model, MatchingNetwork) and self.model.compiles(parameters[0]):
            return adam.Adam(parameters, self.config.train.lr, fused=True)
        for parameter in parameters:  # the word table's sparse gradients add into a dense one that stays
            parameter.grad = torch.zeros_like(parameter)
        return torch.optim.Adam(parameters, self.config.train.lr, fused=True)

    def _precision(self) -> AbstractContextManager[Any]:
        return torch.autocast(
            self.model.device.type, torch.bfloat16, self.config.precision == "bf16", cache_enabled=False
        )

    def backward(self, episodes: Episodes) -> Tensor:
        if not self.model.training:
            self.model.train()
        with self._precision(), kernels.one_numpy_thread():
            return self.learner.backward(episodes)

    def step(self, episodes: Episodes) -> Tensor:
        """One outer step. The loss stays on the device, so that the host need not wait for it."""
        self.optimizer.zero_grad(set_to_none=False)
        loss = self.backward(episodes)
        self.optimizer.step()
        return loss

    def scores(self, episodes: Episodes, how: AdaptConfig, inspected: int = 0) -> tuple[np.ndarray, Details]:
        """Scores `[E, Q, labels]`, and details of the batches that hold the first `inspected` episodes."""
        self.model.eval()
        self.model.expect(episodes.texts(self.config.episode.kind == "one_class"))
        scores, details = [], []
        inspected += -inspected % how.tasks
        with self._precision(), kernels.one_numpy_thread():
            for batch in episodes[:inspected].batches(how.tasks):
                found, detail = self.learner.inspect(batch, how)
                scores.append(found)
                details.append(detail)
            for batch in episodes[inspected:].batches(self.learner.at_once(how)):
                scores.append(self.learner.predict(batch, how))
        joined = {
            name: np.concatenate([detail[name] for detail in details]) for name in (details[0] if details else ())
        }
        return to_array(torch.cat(scores)), joined
