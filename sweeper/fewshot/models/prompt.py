"""Hu et al.'s BERT(p), after Gao et al., reads `[CLS] reference ? [MASK] , candidate`."""

import numpy as np
from torch import nn
from torch.nn import functional as F

from sweeper.errors import Refusal
from sweeper.fewshot.data.corpus import Ints
from sweeper.fewshot.models import per_task
from sweeper.fewshot.models.base import WORDS, Pairs, Scored, Weights
from sweeper.fewshot.models.cross_encoder import CrossEncoder


class Prompt(CrossEncoder):
    """The pretrained masked-word head scores "no" against "yes"; its other words are never computed."""

    masked = True

    def add_head(self) -> None:
        """Add no layer, but find the names of the masked-word head's weights."""
        question, comma, no, yes = (
            self.tokenizer.encode(word, add_special_tokens=False)[0] for word in ("?", ",", " no", " yes")
        )
        self.between = [question, self.tokenizer.mask_token_id, comma]
        self.extra_rows = np.array([no, yes])
        decoder = self.network.get_output_embeddings()
        if decoder.weight is not self.table:
            raise Refusal("model=bert_prompt needs an encoder whose masked-word head shares its word table.")
        outside = {name: m for name, m in self.named_modules() if not name.startswith(self.prefix) and m is not decoder}
        self.transform = next(name for name, module in outside.items() if isinstance(module, nn.Linear))
        self.norm, self.epsilon = next((name, m.eps) for name, m in outside.items() if isinstance(m, nn.LayerNorm))
        self.word_bias = next(name for name, parameter in self.named_parameters() if parameter is decoder.bias)
        self.last_layer = (f"{self.transform}.", f"{self.norm}.", self.word_bias)

    def position(self, opening: Ints) -> Ints:
        """Read the mask, which stands two places before the candidate."""
        return opening - 2

    def score(self, weights: Weights, pairs: Pairs) -> Scored:
        dense, norm = self.transform, self.norm
        # ModernBERT's layers have no biases.
        x = per_task.linear(self.encode(weights, pairs), weights[f"{dense}.weight"], weights.get(f"{dense}.bias"))
        x = per_task.layer_norm(F.gelu(x), weights[f"{norm}.weight"], weights.get(f"{norm}.bias"), self.epsilon)
        answers = weights[WORDS].index_select(-2, self.send(pairs.cache["extra"]))
        bias = weights[self.word_bias].index_select(-1, self.send(self.extra_rows))
        # The answers are rows of the word table, which the tasks may share while each has a bias of its own.
        features = x.unflatten(0, pairs.ids.shape[:2])
        return Scored(features @ answers.mT + bias.unsqueeze(-2), features)
