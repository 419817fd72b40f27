"""Each learner as its paper states it: one task at a time, ordinary modules, padding, and no cache.

It shares only the parameters with the trainer's model, so that both can be held equal.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from sweeper.fewshot.episodes import Episodes
from sweeper.fewshot.models import pretrained
from sweeper.fewshot.models.cross_encoder import CrossEncoder
from sweeper.fewshot.models.encoder import Encoder
from sweeper.fewshot.models.matching import MatchingNetwork
from sweeper.fewshot.models.word_model import WordModel, differentiable_twice
from sweeper.fewshot.trainer import Trainer

Weights = dict[str, Tensor]


def _padded(rows: list[list[int]], device: torch.device) -> tuple[Tensor, Tensor]:
    ids = nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], batch_first=True).to(device)
    return ids, torch.arange(ids.shape[1], device=device) < torch.tensor([[len(row)] for row in rows], device=device)


class Reader(nn.Module):
    """The model's own logits, and the features, of one task's texts."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        if isinstance(model, Encoder):  # the whole network again, ending in the model's trained layers
            self.whole = [pretrained.borrowed(model.config.model).requires_grad_(False).to(model.anchor)]
            for index, layer in enumerate(model.upper.layers(), model.cut):
                self.whole[0].get_submodule(model.upper.stack)[index] = layer

    def forward(self, reference: int, texts: np.ndarray) -> tuple[Tensor | None, Tensor]:
        model, rows = self.model, [self.model.tokens[text].tolist() for text in texts]
        if isinstance(model, Encoder):
            ids, mask = _padded(rows, model.device)
            mean = (self.whole[0](ids, mask)[0] * mask[..., None]).sum(1) / mask.sum(1, True)
            return None, F.normalize(mean, dim=-1) / model.config.model.temperature**0.5
        opening = model.tokens[reference].tolist()
        if isinstance(model, WordModel):
            sides = [_padded(side, model.device) for side in ([opening] * len(rows), rows)]
            with differentiable_twice():
                return model(*(x for ids, mask in sides for x in (model.word_table[ids] * mask[..., None], mask)))
        opening = [model.tokenizer.cls_token_id, *opening, *model.between]
        ids, mask = _padded([opening + row for row in rows], model.device)
        if model.masked:  # BERT's, whose head has a transform and a decoder
            head = model.network.cls.predictions
            features = head.transform(model.network.bert(ids, mask)[0][:, len(opening) - 2])
            return head.decoder(features)[:, model.extra_rows], features
        if model.shape.model_type == "bert":
            segments = (torch.arange(ids.shape[1], device=model.device) >= len(opening)).long().expand_as(ids)
            features = model.network(ids, mask, token_type_ids=segments).pooler_output
        else:
            features = model.network(ids, mask)[0][:, 0]
        return model.last(features), features


class Task:
    def __init__(self, reader: Reader, episode: Episodes) -> None:
        self.reader, self.model, self.episode = reader, reader.model, episode
        self.one_class = self.model.config.episode.kind == "one_class"
        self.support, self.query = (
            (episode.support[0], episode.support_labels[0]),
            (episode.query[0], episode.query_labels[0]),
        )
        if self.one_class and not self.model.reads_pairs:
            self.support = np.append(self.support[0], episode.reference), np.append(self.support[1], 1)

    def read(self, weights: Weights, texts: np.ndarray) -> Any:
        body = {name: w for name, w in weights.items() if name.startswith("model.")}
        return functional_call(self.reader, body, (self.episode.reference[0], texts))

    def logits(self, weights: Weights, texts: np.ndarray) -> Tensor:
        own, features = self.read(weights, texts)
        return self.model.head_gain * F.linear(features, weights["W"], weights["b"]) if "W" in weights else own

    def loss(self, weights: Weights, texts: np.ndarray, labels: np.ndarray) -> Tensor:
        logits, targets = self.logits(weights, texts), self.model.send(labels)
        return F.cross_entropy(logits, targets) if "W" in weights else self.model.loss(logits, targets).mean()

    def start(self, prototypes: bool) -> Weights:
        weights = {
            name: p for name, p in self.reader.named_parameters() if p.requires_grad and "class_rows" not in name
        }
        texts, labels = self.support
        if prototypes:
            groups = [texts[labels == label] for label in range(self.episode.classes.shape[1])]
        elif self.model.reads_pairs:
            return weights
        elif self.one_class:
            groups = [self.model.background, self.episode.reference]
        else:
            zeros = self.model.anchor.new_zeros(self.episode.classes.shape[1], self.model.width)
            return weights | {"W": zeros.requires_grad_(), "b": zeros[:, 0].detach().clone().requires_grad_()}
        stand_ins = (self.model.background, self.episode.reference)
        means = torch.stack(
            [self.read(weights, g if len(g) else stand_ins[c])[1].mean(0) for c, g in enumerate(groups)]
        )
        head = {"W": 2 * means / self.model.head_gain, "b": -means.square().sum(1) / self.model.head_gain}
        return {name: w.clone() for name, w in weights.items()} | head


class Loop:
    def __init__(self, trainer: Trainer) -> None:
        self.trainer, self.config, self.learner = trainer, trainer.config, trainer.config.learner
        self.reader = Reader(trainer.model)

    def _adapted(self, weights: Weights) -> list[str]:
        last = ("W", "b") if "W" in weights else tuple(f"model.{start}" for start in self.trainer.model.last_layer)
        return [name for name in weights if self.learner != "anil" or name.startswith(last)]

    def _loss(self, task: Task) -> Tensor:
        weights, episode, train = task.start(self.learner.startswith("proto")), task.episode, self.config.train
        if self.learner in ("naive", "finetune"):
            if not task.one_class:
                weights["W"] = task.model.class_rows[episode.classes[0]]
            return task.loss(
                weights,
                np.append(episode.support, episode.query),
                np.append(episode.support_labels, episode.query_labels),
            )
        names = self._adapted(weights)
        for _ in range(0 if self.learner == "proto" else train.inner_steps):
            loss, inputs = task.loss(weights, *task.support), [weights[name] for name in names]
            grads = torch.autograd.grad(loss, inputs, create_graph=self.learner != "fomaml", allow_unused=True)
            weights |= {n: w - train.inner_lr * g for n, w, g in zip(names, inputs, grads) if g is not None}
        return task.loss(weights, *task.query)

    def backward(self, episodes: Episodes) -> Tensor:
        losses = []
        for episode in episodes.batches(1):
            losses.append(self._loss(Task(self.reader, episode)) / len(episodes))
            losses[-1].backward()
        return torch.stack(losses).detach().sum()

    def train(self, episodes: Episodes) -> None:
        self.trainer.model.train()
        self.trainer.optimizer.zero_grad(set_to_none=False)
        self.backward(episodes)
        self.trainer.optimizer.step()

    def evaluate(self, episodes: Episodes) -> Tensor:
        self.trainer.model.eval()
        how, found = self.config.eval, []
        for episode in episodes.batches(1):
            task = Task(self.reader, episode)
            weights = task.start(self.learner.startswith("proto"))
            if self.learner not in ("naive", "proto"):
                names = self._adapted(weights)
                weights = {name: w.detach().clone().requires_grad_(name in names) for name, w in weights.items()}
                kind = torch.optim.SGD if how.optimizer == "sgd" else torch.optim.Adam
                optimizer = kind([weights[name] for name in names], how.lr)
                for _ in range(how.steps):
                    optimizer.zero_grad()
                    task.loss(weights, *task.support).backward()
                    optimizer.step()
            with torch.no_grad():
                found.append(task.logits(weights, task.query[0]))
        return torch.stack(found)


class Contrastive(Loop):
    """Supervised contrastive learning, one episode and one text at a time."""

    def _contrast(self, task: Task, weights: Weights, texts: np.ndarray, labels: np.ndarray) -> Tensor:
        directions = F.normalize(task.read(weights, texts)[1], dim=-1)
        losses = []
        for text, label in enumerate(labels):
            others = np.delete(np.arange(len(texts)), text)
            cosines = directions[task.model.send(others)] @ directions[text]
            picked = (cosines / self.config.own["temperature"]).log_softmax(0)
            losses.append(-picked[task.model.send(labels[others] == label)].mean())
        return torch.stack(losses).mean()

    def _loss(self, task: Task) -> Tensor:
        texts, labels = map(np.concatenate, zip(task.support, task.query))
        return self._contrast(task, task.start(prototypes=False), texts, labels)

    def evaluate(self, episodes: Episodes) -> Tensor:
        self.trainer.model.eval()
        how, found = self.config.eval, []
        for episode in episodes.batches(1):
            task = Task(self.reader, episode)
            texts, labels = task.support
            weights = {name: w.detach().clone().requires_grad_() for name, w in task.start(prototypes=False).items()}
            optimizer = torch.optim.Adam(weights.values(), how.lr)
            for _ in range(how.steps if len(set(labels)) < len(labels) else 0):
                optimizer.zero_grad()
                self._contrast(task, weights, texts, labels).backward()
                optimizer.step()
            with torch.no_grad():
                means = [task.read(weights, texts[labels == label])[1].mean(0) for label in np.unique(labels)]
                cosines = F.cosine_similarity(task.read(weights, task.query[0])[1][:, None], torch.stack(means), dim=-1)
                found.append(cosines / self.config.model.temperature)
        return torch.stack(found)


class Matching(Loop):
    """The matching network, one episode at a time."""

    def backward(self, episodes: Episodes) -> Tensor:
        model = self.trainer.model
        loss = F.nll_loss(self._scores(episodes).flatten(0, 1), model.send(episodes.query_labels).flatten())
        loss.backward()
        return loss.detach()

    def _scores(self, episodes: Episodes) -> Tensor:
        ways = episodes.classes.shape[1]
        return torch.cat(
            [self.trainer.model(e.support, e.support_labels, e.query, ways)[0] for e in episodes.batches(1)]
        )

    @torch.no_grad()
    def evaluate(self, episodes: Episodes) -> Tensor:
        return self._scores(episodes)


def of(trainer: Trainer) -> Loop | None:
    """Return the trainer's plain loop, or None for a training-free baseline or a learner that has none here."""
    if isinstance(trainer.model, MatchingNetwork):
        return Matching(trainer)
    if not isinstance(trainer.model, WordModel | CrossEncoder | Encoder):
        return None
    if trainer.config.learner == "contrastive":
        return Contrastive(trainer)
    if trainer.config.learner in ("naive", "finetune", "maml", "fomaml", "anil", "proto", "protomaml"):
        return Loop(trainer)
    return None
