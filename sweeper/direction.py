"""What a score's name says: whether higher or lower is better, and whether it is measured on test data."""

import re
from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import TypeVar

T = TypeVar("T")

# Each pattern matches one word of a score's name. The parts with `\w*` also match `logloss` and `crossentropy`.
_LOWER = re.compile(
    r"err|ppl|r?msl?e|nrmse|s?mape|mae|[wcte]er|ter|der|nll|x?ent|b?ce|ece|bp[bcd]|kld?|fid|fpr|fnr|brier|cost|regret"
    r"|latency|time|seconds|runtime|duration|memory|dist|\w*(loss(es)?|errors?|entropy|perplexity|distance|divergence)"
)
_HIGHER = re.compile(
    r"acc|f|em|m?ap|mrr|mcc|m?iou|dice|ndcg|hits?|pass|match|success|corr|pearsonr?|spearmanr?|matthews|kappa|meteor"
    r"|chrf|cider|psnr|ssim|reward|return|throughput|auroc|\w*(accuracy|auc|precision|recall|bleu|likelihood)|rouge\w*"
)
_NEGATING = {"neg", "negative", "minus", "inverse", "inv", "delta", "gain", "drop", "reduction", "improvement", "gap"}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")  # It splits both `val_loss` and `valLoss`.


class Direction(StrEnum):
    """The direction in which a score improves."""

    MAX = "max"
    MIN = "min"
    NONE = "none"
    """No value is better than another. Where one must lead, the highest does."""

    @property
    def sign(self) -> int:
        """Return the factor, 1 or -1, that turns a score into one where higher is better."""
        return -1 if self is Direction.MIN else 1

    @property
    def words(self) -> str:
        """Return the direction as a phrase, such as "lower is better"."""
        return {"max": "higher is better", "min": "lower is better", "none": "neither way is better"}[self]

    def ranked(self, items: Iterable[T], score: Callable[[T], float]) -> list[T]:
        """Return `items` sorted from the best score to the worst. Items with equal scores keep their order."""
        return sorted(items, key=lambda item: -self.sign * score(item))

    def best(self, scores: Iterable[float]) -> float:
        """Return the best of `scores`."""
        return min(scores) if self is Direction.MIN else max(scores)

    @classmethod
    def by_name(cls, name: str) -> "Direction | None":
        """Guess a score's direction from its name, or return None if the name leaves it open."""
        words = [word.lower() for word in _WORD.findall(name)]
        says_lower = any(_LOWER.fullmatch(word) for word in words)
        says_higher = any(_HIGHER.fullmatch(word) for word in words)
        if _NEGATING.intersection(words) or (says_lower and says_higher):
            return None
        if says_lower:
            return cls.MIN
        if says_higher or any(word.endswith("score") for word in words):
            return cls.MAX
        return None


def is_test_score(name: str) -> bool:
    """Return whether a score's name says that it is measured on test data, as `test_acc` and `accTest` do."""
    return any(
        re.fullmatch(r"te?st(ing|set|acc\w*|loss|err\w*|auc|f|score)?", word.lower()) for word in _WORD.findall(name)
    )
