"""Transformers that read the reference and a candidate as one text: DistilBERT, BERT and their like."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from sweeper.fewshot.config import Config
from sweeper.fewshot.families.base import DROPOUT, HUB_ENCODER, LAYERS, TRAINED_PART, Family, SearchRanges, Unused

LAYER_COST = 150.0
LAST_LAYER_SHARE = 0.25
"""The last layer computes one token of each text, at about this share of another layer's cost."""
FROZEN_LAYER_SHARE = 0.15
"""A frozen layer runs once a task, not once a pass, at about this share of a trained layer's cost."""


class Transformer(Family):
    """Some or all of the transformer's layers train. The defaults are Hu et al.'s."""

    only_kind = "one_class"
    reads = (LAYERS, TRAINED_PART, HUB_ENCODER, DROPOUT)
    uses_pooler = True
    defaults: ClassVar[Mapping[str, Any]] = {
        "train.lr": 2e-5,
        "train.inner_lr": 2e-3,
        "eval.lr": 2e-5,
        "eval.optimizer": "adam",
        "model.max_tokens": 128,
    }
    supervised_defaults: ClassVar[Mapping[str, Any]] = {"train.epochs": 5}
    ranges = SearchRanges(lr=(5e-6, 2e-4), inner_lr=(1e-4, 2e-2), inner_steps=(1, 3), finetune_lr=(5e-6, 1e-3))
    tests_with_inner_lr = False

    @classmethod
    def of(cls, config: Config) -> Family:
        if config.model.train_layers == 0:
            return TransformerHead(config)
        if config.model.lora_rank:
            return LowRankTransformer(config)
        if config.model.train_layers:
            return TopLayers(config)
        return cls(config)

    def trained_part(self) -> str | None:
        top, rank = self.model.train_layers, self.model.lora_rank
        if top is None and rank is None:
            return None
        if top is None:
            layers = "the layers"
        elif top == 1:
            layers = "the top layer"
        else:
            layers = f"the top {top} layers"
        if rank is None:
            return f"the head and {layers}"
        return f"the head and updates of rank {rank} to {layers}"

    def forward_cost(self, resolved: Mapping[str, Any]) -> float:
        layers = resolved["model.layers"]
        trained = resolved.get("model.train_layers") or layers
        return float(LAYER_COST * (LAST_LAYER_SHARE + trained - 1 + FROZEN_LAYER_SHARE * (layers - trained)))

    def shares_features_across_depths(self, adapts: bool) -> bool:
        return not (self.config.train.epochs or adapts or self.model.source)


class TopLayers(Transformer):
    """Only the top layers train. The paper's test-time rate is too low for so few weights, so theirs is tenfold."""

    defaults: ClassVar[Mapping[str, Any]] = {**Transformer.defaults, "eval.lr": 2e-4}
    ranges = replace(Transformer.ranges, finetune_lr=(2e-5, 2e-3))


class LowRankTransformer(TopLayers):
    """Low-rank updates train in place of the layers, at ten times the paper's outer rate too.

    An Adam step on an update of rank r lowers the loss about √(r / width) times as much as one on the whole weight,
    which is a tenth at rank 8. The inner loop's SGD step needs no such factor; see `lora._gain`. The search stops at
    5e-4, since at 1e-3 the loss stays at chance.
    """

    defaults: ClassVar[Mapping[str, Any]] = {**TopLayers.defaults, "train.lr": 2e-4}
    ranges = replace(TopLayers.ranges, lr=(2e-5, 5e-4))


class TransformerHead(Family):
    """The transformer is frozen, and only a head on its cached features trains. This is `model.train_layers=0`."""

    only_kind = "one_class"
    reads = (LAYERS, TRAINED_PART, HUB_ENCODER)
    uses_pooler = True
    wrapper = "sweeper.fewshot.models.feature_head:FeatureHead"
    defaults: ClassVar[Mapping[str, Any]] = {"train.lr": 3e-3, "model.max_tokens": 128}
    ranges = SearchRanges(lr=(3e-4, 5e-2), inner_steps=(1, 3))

    @property
    def preset_section(self) -> str:
        return "transformer_head"

    def unused(self, given: Mapping[str, Any]) -> Unused:
        yield ("model.lora_rank", "model.dropout"), "no layer of the encoder trains"
        yield from super().unused(given)

    def trained_part(self) -> str | None:
        return "a head on the standardised features of the frozen layers"

    def forward_cost(self, resolved: Mapping[str, Any]) -> float:
        """Count a tenth of the layers' cost, since most tasks' features come from the cache."""
        return float(LAYER_COST / 10 * resolved["model.layers"])

    def shares_features_across_depths(self, adapts: bool) -> bool:
        return not self.model.source
