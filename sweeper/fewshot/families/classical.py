"""Hu et al.'s classical sequence-match models, and users' own models on word vectors."""

from collections.abc import Mapping
from typing import Any, ClassVar

from sweeper.errors import Refusal
from sweeper.fewshot.families.base import DROPOUT, WORD_VECTORS, Family


class Classical(Family):
    """These are small networks on pretrained word vectors. The defaults in `config.py` are theirs."""

    only_kind = "one_class"
    reads = (WORD_VECTORS, DROPOUT)
    supervised_defaults: ClassVar[Mapping[str, Any]] = {"model.train_words": True}

    def check(self) -> None:
        if self.model.vectors == "scratch":
            raise Refusal(
                f"model.vectors=scratch is for matching networks; model={self.model.name} needs glove, a file or a "
                "hub model."
            )
