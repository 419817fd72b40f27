"""Sentence encoders, which read one text at a time and whose top layers train."""

from collections.abc import Mapping
from typing import Any, ClassVar

from sweeper.fewshot.episodes import kind_of
from sweeper.fewshot.families import base
from sweeper.fewshot.families.base import Family, SearchRanges, Unused


class Encoder(Family):
    """A sentence encoder runs any kind of episode. docs/methods.md says how its defaults were chosen."""

    reads = (base.LAYERS, base.TRAINED_PART, base.HUB_ENCODER, base.PROMPT, base.DROPOUT, base.POOLING)
    is_sentence_encoder = True
    defaults: ClassVar[Mapping[str, Any]] = {
        "learner": "proto",
        "model.train_layers": 2,
        "model.temperature": 0.1,
        "train.lr": 5e-5,
        "train.inner_lr": 0.01,
        "train.tasks": 5,
        "train.batches": 25,
        "train.epochs": 100,
        "train.patience": 3,
        "eval.lr": 0.01,
    }
    ranges = SearchRanges(lr=(1e-5, 1e-3), inner_lr=(1e-3, 1e-1), inner_steps=(1, 3), finetune_lr=(1e-3, 1e-1))
    most_adapted_val_tasks = 200

    @property
    def can_train(self) -> bool:
        return kind_of(self.config.episode).has_training_classes and self.model.train_layers != 0

    def model_defaults(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {"model.encoder": base.default_encoder(values)}

    def unused(self, given: Mapping[str, Any]) -> Unused:
        if self.model.train_layers == 0:
            yield ("train.", "model.lora_rank"), "no layer of the encoder trains"
        yield from super().unused(given)

    def forward_cost(self, resolved: Mapping[str, Any]) -> float:
        return float(10 + 20 * resolved["model.train_layers"])
