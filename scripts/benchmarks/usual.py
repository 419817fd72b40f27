"""These are the trainers as people write them: a loop with `higher`, a model copy a test task, fixed padding.

They are given every fair advantage: texts are tokenised beforehand, frozen word vectors are never copied, each
task's graph is freed before the next, and Adam is fused.
"""

import copy

import higher
import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from sweeper.fewshot.episodes import Episodes
from sweeper.fewshot.trainer import Trainer

WORDS, WORD_PIECES = 44, 100  # the released code's padding


class Maml:
    def __init__(self, trainer: Trainer) -> None:
        self.config, self.source = trainer.config, trainer.model
        self.network = self.build()
        self.outer = torch.optim.Adam(self.network.parameters(), self.config.train.lr, fused=True)

    def build(self) -> nn.Module:
        self.table = self.source.table.detach()
        network = copy.deepcopy(self.source)
        del network.word_table, network.vocabulary, network.tokens
        return network

    def logits(self, network: nn.Module, reference: int, candidates: np.ndarray) -> torch.Tensor:
        inputs = []
        for texts in (np.full_like(candidates, reference), candidates):
            ids, mask = map(self.source.send, self.source.tokens.padded(texts, WORDS))
            inputs += [self.table[ids], mask]
        return network(*inputs)[0]

    def loss(self, network: nn.Module, task: Episodes, part: str) -> torch.Tensor:
        logits = self.logits(network, task.reference[0], getattr(task, part)[0])
        return F.cross_entropy(logits, self.source.send(getattr(task, f"{part}_labels")[0]))

    def train(self, episodes: Episodes) -> None:
        self.network.train()
        self.outer.zero_grad()
        inner = torch.optim.SGD(self.network.parameters(), self.config.train.inner_lr)
        for task in episodes.batches(1):
            with higher.innerloop_ctx(self.network, inner, copy_initial_weights=False) as (fast, optimizer):
                for _ in range(self.config.train.inner_steps):
                    optimizer.step(self.loss(fast, task, "support"))
                (self.loss(fast, task, "query") / len(episodes)).backward()
        self.outer.step()

    def evaluate(self, episodes: Episodes) -> torch.Tensor:
        how, found = self.config.eval, []
        self.outer.zero_grad()
        for task in episodes.batches(1):
            network = copy.deepcopy(self.network).eval()
            kind = torch.optim.SGD if how.optimizer == "sgd" else torch.optim.Adam
            optimizer = kind(network.parameters(), how.lr, fused=True)
            for _ in range(how.steps):
                optimizer.zero_grad()
                self.loss(network, task, "support").backward()
                optimizer.step()
            with torch.no_grad():
                found.append(self.logits(network, task.reference[0], task.query[0]))
        return torch.stack(found)


class _Classifier(nn.Module):
    def __init__(self, encoder: nn.Module, last: nn.Module) -> None:
        super().__init__()
        self.encoder, self.drop, self.last = encoder, nn.Dropout(0.1), last

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self.last(self.drop(self.encoder(ids, mask)[0][:, 0]))


class TransformerMaml(Maml):
    def build(self) -> nn.Module:
        return copy.deepcopy(_Classifier(self.source.network, self.source.last))

    def logits(self, network: nn.Module, reference: int, candidates: np.ndarray) -> torch.Tensor:
        tokens, tokenizer = self.source.tokens, self.source.tokenizer
        ids = np.zeros((len(candidates), WORD_PIECES), np.int64)
        for row, text in zip(ids, candidates):
            joined = [tokenizer.cls_token_id, *tokens[reference], tokenizer.sep_token_id, *tokens[text]][:WORD_PIECES]
            row[: len(joined)] = joined
        return network(self.source.send(ids), self.source.send((ids > 0).astype(np.int64)))


class Matching:
    """Episodes are batched; queries, and pairs of a query and a support sentence, are looped over."""

    def __init__(self, trainer: Trainer) -> None:
        self.config, self.network = trainer.config, copy.deepcopy(trainer.model)
        self.outer = torch.optim.Adam(self.network.parameters(), self.config.train.lr, fused=True)
        self.longest = int(np.diff(self.network.tokens.starts).max())

    def embed(self, texts: np.ndarray) -> torch.Tensor:
        ids, mask = map(self.network.send, self.network.tokens.padded(texts, self.longest))
        return (F.embedding(ids, self.network.word_table) * mask[..., None]).sum(-2)

    def evaluate(self, episodes: Episodes) -> torch.Tensor:
        network, model = self.network, self.config.model
        support, queries = self.embed(episodes.support), self.embed(episodes.query)
        support = support + sum(network.across(support)[0].chunk(2, -1))
        labels = F.one_hot(network.send(episodes.support_labels)).float()
        found = []
        for query in queries.unbind(1):
            state = memory = torch.zeros_like(query)
            for _ in range(model.steps):
                read = ((support @ state[..., None]).softmax(1) * support).sum(1)
                state, memory = network.attend(query, (state + read, memory))
                state = state + query
            similarities = torch.stack([F.cosine_similarity(state, example) for example in support.unbind(1)], 1)
            found.append(((similarities / model.temperature).softmax(1)[:, None] @ labels)[:, 0].log())
        return torch.stack(found, 1)

    def train(self, episodes: Episodes) -> None:
        self.outer.zero_grad()
        F.nll_loss(self.evaluate(episodes).flatten(0, 1), self.network.send(episodes.query_labels).flatten()).backward()
        self.outer.step()
