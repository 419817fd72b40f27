"""Matching networks, as Uçar et al. use them."""

from collections.abc import Mapping
from typing import Any

from sweeper.errors import Refusal
from sweeper.fewshot.families import base
from sweeper.fewshot.families.base import Family, Unused

# docs/methods.md says how these were chosen.
TEMPERATURES = {"minkowski1": 3.0, "euclidean": 0.3, "poincare": 0.3, "minkowski3": 0.3}


class Matching(Family):
    """A matching network attends over the support set, so it needs no learner to adapt it."""

    only_kind = "nway"
    reads = (base.HUB_ENCODER, base.PROMPT, base.WORD_VECTORS, base.MATCHING, base.POOLING)
    takes_learner = False

    def model_defaults(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {
            "model.vectors": "scratch",
            "model.train_words": values.get("model.vectors", "scratch") == "scratch",
            "model.temperature": TEMPERATURES.get(self.model.metric, self.model.temperature),
        }

    def check(self) -> None:
        if self.model.pooling not in ("sum", "mean", "max"):
            raise Refusal(f"model.pooling={self.model.pooling}: a matching network pools by sum, mean or max.")

    def unused(self, given: Mapping[str, Any]) -> Unused:
        learning = ("learner", "learner.", *base.INNER_LOOP, *base.SELECT_ADAPTATION, *base.EVAL_ADAPTATION)
        yield learning, f"model={self.model.name} has no learner that adapts it"
        yield from super().unused(given)
        if self.model.encoder is not None:
            yield (*base.WORD_VECTORS, "model.pooling"), "model.encoder takes the place of word vectors"
        else:
            yield base.PROMPT, "it needs model.encoder"
        if not self.model.fce:
            yield ("model.steps",), "model.fce=false has no processing steps"
        if self.model.metric == "cosine":
            yield ("model.normalize",), "the cosine metric normalises anyway"
