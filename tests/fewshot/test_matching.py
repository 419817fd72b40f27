"""The matching network's training, against a loop over queries with torch's own LSTMs."""

import copy

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from sweeper.fewshot.models.matching import MatchingNetwork

pytestmark = pytest.mark.integration


def embed(network, text):
    """Return one text's vector."""
    pool = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax}[network.config.model.pooling]
    return network.project(pool(network.word_table[network.tokens[text]], 0))


def read_with_attention(network, query, support):
    """Return the query's full context embedding, as Vinyals et al. write it."""
    state = torch.zeros_like(query)
    memory = torch.zeros_like(query)
    for _ in range(network.config.model.steps):
        attended = (support @ state).softmax(0) @ support
        output, memory = network.attend(query, (state + attended, memory))
        state = output + query
    return state


def loss_query_by_query(network, episodes):
    """Return the mean negative log-probability of the queries' classes."""
    config = network.config.model
    losses = []
    for episode in episodes.batches(1):
        support = torch.stack([embed(network, text) for text in episode.support[0]])
        if config.fce:
            forward, backward = network.across(support)[0].chunk(2, -1)
            support = support + forward + backward
        for text, label in zip(episode.query[0], episode.query_labels[0]):
            query = embed(network, text)
            if config.fce:
                query = read_with_attention(network, query, support)
            attention = (F.cosine_similarity(support, query[None]) / config.temperature).softmax(0)
            losses.append(-attention[episode.support_labels[0] == label].sum().log())
    return torch.stack(losses).mean()


@pytest.mark.parametrize(
    "settings",
    [
        {"episode__shots": 2},
        {"episode__shots": 2, "model__scale": 1.0, "model__pooling": "mean"},
        {"episode__query": 1, "model__scale": 3.0, "model__steps": 1},  # saturates the gates
        {"model__pooling": "max", "model__steps": 3},
        {"model__fce": False},
        {"model__vectors": "vectors.txt", "model__train_words": True},
        {"model__vectors": "vectors.txt"},
    ],
)
def test_the_loss_and_gradients_equal_a_loop_over_queries(build, tiny, monkeypatch, settings):
    monkeypatch.chdir(tiny)
    trainer, episodes = build("matching", **settings)
    plain = copy.deepcopy(trainer.model).double()
    expected_loss = loss_query_by_query(plain, episodes)
    expected_loss.backward()

    assert trainer.learner.backward(episodes).item() == pytest.approx(expected_loss.item(), rel=1e-4)
    for (name, found), expected in zip(trainer.model.named_parameters(), plain.parameters()):
        if found.requires_grad:
            largest_error = (found.grad.to_dense() - expected.grad).abs().max()
            assert largest_error < 1e-3 * expected.grad.abs().max() + 1e-9, name


def test_a_subclass_trains_through_its_own_layers_and_forward(build):
    class Deeper(MatchingNetwork):
        def forward(self, *arguments):
            matched = super().forward(*arguments)
            return matched._replace(log_probabilities=matched.log_probabilities - 100)

    trainer, episodes = build("matching")
    trainer.model.__class__ = Deeper
    trainer.model.across = torch.nn.LSTM(64, 64, 2, batch_first=True, bidirectional=True)
    assert trainer.step(episodes) > 100
    assert trainer.model.across.weight_hh_l1.grad.any()


@pytest.mark.filterwarnings("error")
def test_a_diverged_model_scores_nan_without_warnings(build):
    trainer, episodes = build("matching")
    trainer.model.word_table.data[:] = 3e37
    assert trainer.step(episodes).isnan()
    scores, _ = trainer.scores(episodes, trainer.config.eval)
    assert np.isnan(scores).any()
