"""The baselines that take no gradient steps: TF-IDF, and a frozen encoder."""

from collections.abc import Mapping
from typing import Any

from sweeper.fewshot.families import base
from sweeper.fewshot.families.base import Family, Unused


class Baseline(Family):
    """A baseline turns each text into a fixed vector, and classifies by class means or ridge regression."""

    takes_learner = False
    is_baseline = True

    def unused(self, given: Mapping[str, Any]) -> Unused:
        training = ("learner", "learner.", "train.", "select.", "precision", *base.EVAL_ADAPTATION)
        yield training, f"model={self.model.name} is not trained"
        yield from super().unused(given)
        if self.model.head != "ridge":
            yield ("model.ridge",), "it needs model.head=ridge"


class Tfidf(Baseline):
    """The vectors are TF-IDF weights."""

    reads = (base.BASELINE_HEAD,)
    uses_gpu = False


class Frozen(Baseline):
    """The vectors come from a pretrained encoder."""

    reads = (base.LAYERS, base.HUB_ENCODER, base.PROMPT, base.BASELINE_HEAD)
    with_learner = "encoder"

    def model_defaults(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {"model.encoder": base.default_encoder(values)}

    def unused(self, given: Mapping[str, Any]) -> Unused:
        yield from super().unused(given)
        yield tuple(key for key in base.LAYERS if key not in given), "it was not set"

    def forward_cost(self, resolved: Mapping[str, Any]) -> float:
        return 10.0
