"""The compiled paths, against torch's own LSTMs, attention, autograd and Adam."""

import copy
import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from sweeper.fewshot import compiled
from sweeper.fewshot.compiled import adam, attention
from sweeper.fewshot.models.matching import MatchingNetwork


def plain_loss(net, episodes):
    """One query at a time, in float64, as Vinyals et al. write it."""
    config, losses = net.config.model, []

    def embed(text):
        return net.project(getattr(net.word_table[net.tokens[text]], config.pooling.replace("max", "amax"))(0))

    for task in episodes.batches(1):
        support = torch.stack([embed(text) for text in task.support[0]])
        if config.fce:
            support = support + sum(net.across(support)[0].chunk(2, -1))
        for text, label in zip(task.query[0], task.query_labels[0]):
            state = query = embed(text)
            if config.fce:
                state = memory = torch.zeros_like(query)
                for _ in range(config.steps):
                    state, memory = net.attend(query, (state + (support @ state).softmax(0) @ support, memory))
                    state = state + query
            attention = (F.cosine_similarity(support, state[None]) / config.temperature).softmax(0)
            losses.append(-attention[task.support_labels[0] == label].sum().log())
    return torch.stack(losses).mean()


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize(
    "settings",
    [
        {"episode__shots": 2},
        {"episode__shots": 2, "model__scale": 1.0, "model__pooling": "mean"},
        {"episode__query": 1, "model__scale": 3.0, "model__steps": 1},  # saturated gates
        {"model__pooling": "max", "model__steps": 3},
        {"model__fce": False},
        {"model__vectors": "vectors.txt", "model__train_words": True},
        {"model__vectors": "vectors.txt"},
    ],
)
def test_the_loss_and_gradients_equal_a_loop_over_queries(build, tiny, monkeypatch, settings, fast):
    monkeypatch.chdir(tiny)
    trainer, episodes = build("matching", **settings)
    assert compiled.serves(trainer.model.word_table)
    monkeypatch.setattr(compiled, "_installed", lambda: fast)
    plain = copy.deepcopy(trainer.model).double()
    (expected := plain_loss(plain, episodes)).backward()
    assert trainer.learner.backward(episodes).item() == pytest.approx(expected.item(), rel=1e-4)
    for (name, found), wanted in zip(trainer.model.named_parameters(), plain.parameters()):
        if found.requires_grad:
            assert (found.grad.to_dense() - wanted.grad).abs().max() < 1e-3 * wanted.grad.abs().max() + 1e-9, name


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


def test_adam_equals_torchs_and_either_resumes_the_other():
    torch.manual_seed(0)
    start = [torch.randn(40, 7), torch.randn(5, 3), torch.randn(3)]

    def gradients():
        rows = torch.randint(30, (1, 8))  # some twice, some seldom, and the last ten never
        table = torch.sparse_coo_tensor(rows, torch.randn(8, 7), (40, 7), check_invariants=True)
        return [table.coalesce() if rows[0, 0] % 2 else table, torch.randn(3, 5).T, 1e-8 * torch.randn(3)]

    steps = [gradients() for _ in range(30)]

    def trained(*kinds):
        parameters, state = [torch.nn.Parameter(x.clone()) for x in start], None
        for kind, part in zip(kinds, (steps[:12], steps[12:])):
            optimizer = kind(parameters, 0.01, fused=True)
            if state:
                optimizer.load_state_dict(state)
            for grads in part:
                for parameter, grad in zip(parameters, grads):
                    parameter.grad = grad.clone() if kind is adam.Adam else grad.to_dense().contiguous()
                optimizer.step()
            state = copy.deepcopy(optimizer.state_dict())
        return parameters, state["state"]

    ours, torchs = adam.Adam, torch.optim.Adam
    for kinds in ((ours, ours), (torchs, ours), (ours, torchs)):
        torch.testing.assert_close(trained(*kinds), trained(torchs, torchs), atol=2e-6, rtol=1e-5)


def test_tanh_is_good_to_rounding_and_keeps_nan():
    tanh = compiled.loops().tanh
    points = np.r_[np.linspace(-12, 12, 4001), np.geomspace(1e-30, 1e30, 121), np.inf, -np.inf].astype(np.float32)
    assert [tanh(x) for x in points] == pytest.approx([math.tanh(x) for x in points], rel=5e-7, abs=0)
    assert math.isnan(tanh(np.float32("nan")))


@pytest.mark.filterwarnings("error")
def test_a_diverged_model_scores_nan_without_warnings(build):
    trainer, episodes = build("matching")
    trainer.model.word_table.data[:] = 3e37
    assert trainer.step(episodes).isnan()
    assert np.isnan(trainer.scores(episodes, trainer.config.eval)[0]).any()


def test_other_models_do_not_import_numba_and_a_worker_may_lack_it():
    code = """
import sys, torch
from sweeper.fewshot import compiled, stages
assert "numba" not in sys.modules
sys.modules["numba"] = None
assert not compiled.serves(torch.zeros(1))
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("width", [1, 3, 16, 35, 300])
def test_packed_attention_equals_attending_text_by_text(width):
    torch.manual_seed(width)
    words = torch.randn(9, width, dtype=torch.float64, requires_grad=True)
    pairs = [((0, 1), (1, 5)), ((1, 5), (0, 1)), ((6, 3), (1, 5)), ((1, 5), (6, 3))]
    expected = []
    for texts in pairs:
        own, other = (words[start : start + length] for start, length in texts)
        expected.append((own @ other.T).softmax(1) @ other * own)
    found = attention.compare(words, attention.Spans(*np.array(pairs).reshape(-1, 4).T))

    def derivatives(compared):
        (first,) = torch.autograd.grad(compared.square().sum(), words, create_graph=True)
        return compared, first, *torch.autograd.grad(first.square().sum(), words)

    torch.testing.assert_close(derivatives(found), derivatives(torch.cat(expected)))


@pytest.mark.parametrize("model", ["ca", "bica"])
def test_leaving_out_the_padding_changes_no_dropout_mask(build, monkeypatch, model):
    trainer, episodes = build(model, double=True, model__dropout=0.3)

    def loss(seed):
        torch.manual_seed(seed)
        return trainer.backward(episodes).item()

    packed = loss(0)
    monkeypatch.setattr(compiled, "serves", lambda *_: False)
    assert loss(0) == pytest.approx(packed, abs=1e-10)
    assert loss(1) != pytest.approx(packed, abs=1e-4)
