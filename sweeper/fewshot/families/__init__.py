"""A model's family states its defaults, search ranges and costs. Importing a family does not import torch."""

from sweeper.fewshot.config import Config
from sweeper.fewshot.families.base import Family
from sweeper.fewshot.families.baselines import Frozen, Tfidf
from sweeper.fewshot.families.classical import Classical
from sweeper.fewshot.families.encoder import Encoder
from sweeper.fewshot.families.matching import Matching
from sweeper.fewshot.families.transformer import Transformer

__all__ = ["FAMILIES", "Family", "family_of"]

FAMILIES: dict[str, type[Family]] = {
    "classical": Classical,
    "transformer": Transformer,
    "encoder": Encoder,
    "matching": Matching,
    "frozen": Frozen,
    "tfidf": Tfidf,
}


def family_of(config: Config) -> Family:
    """Return the object that answers for `model.family` with these settings."""
    return FAMILIES[config.model.family].of(config)
