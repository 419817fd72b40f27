"""Whether a higher or a lower score is better."""

import re
from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import TypeVar

T = TypeVar("T")

# Whole words of a name, or, after the bar with `\w*`, the end of one: `logloss`, `crossentropy`.
_LOWER = re.compile(
    r"err|ppl|r?msl?e|nrmse|s?mape|mae|[wcte]er|ter|der|nll|x?ent|b?ce|ece|bp[bcd]|kld?|fid|fpr|fnr|brier|cost|regret"
    r"|latency|time|seconds|runtime|duration|memory|dist|\w*(loss(es)?|errors?|entropy|perplexity|distance|divergence)"
)
_HIGHER = re.compile(
    r"acc|f|em|m?ap|mrr|mcc|m?iou|dice|ndcg|hits?|pass|match|success|corr|pearsonr?|spearmanr?|matthews|kappa|meteor"
    r"|chrf|cider|psnr|ssim|reward|return|throughput|auroc|\w*(accuracy|auc|precision|recall|bleu|likelihood)|rouge\w*"
)
_NEGATING = {"neg", "negative", "minus", "inverse", "inv", "delta", "gain", "drop", "reduction", "improvement", "gap"}


class Direction(StrEnum):
    MAX = "max"
    MIN = "min"
    NONE = "none"
    """No value is better than another. Where one must lead, the highest does."""

    @property
    def sign(self) -> int:
        """A score times this is the better the higher it is."""
        return -1 if self is Direction.MIN else 1

    @property
    def words(self) -> str:
        return {"max": "higher is better", "min": "lower is better", "none": "neither way is better"}[self]

    def ranked(self, items: Iterable[T], score: Callable[[T], float]) -> list[T]:
        """The best first; equals keep their order."""
        return sorted(items, key=lambda item: -self.sign * score(item))

    def best(self, scores: Iterable[float]) -> float:
        return self.sign * max(self.sign * score for score in scores)

    @classmethod
    def by_name(cls, name: str) -> "Direction | None":
        """None where the name does not say."""
        words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
        lower, higher = (any(map(pattern.fullmatch, words)) for pattern in (_LOWER, _HIGHER))
        if _NEGATING.intersection(words) or (lower and higher):
            return None
        return cls.MIN if lower else cls.MAX if higher or any(word.endswith("score") for word in words) else None
