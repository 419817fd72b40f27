"""The fast paths against a plain version: one task at a time, fixed padding, ordinary modules and model copies."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.func import functional_call

from tests.fewshot.conftest import gradients

PADDING = 20


class Plain(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tasks, part):
        model, found = self.model, []
        for reference, candidates in zip(tasks.reference, getattr(tasks, part)):
            if hasattr(model, "word_table"):
                sides = [
                    model.tokens.padded(texts, PADDING) for texts in (np.full_like(candidates, reference), candidates)
                ]
                found.append(model(*(x for ids, mask in sides for x in (model.word_table[ids], torch.tensor(mask))))[0])
            else:
                rows = [[2, *model.tokens[reference], 3, *model.tokens[text]] for text in candidates]
                ids = torch.tensor([row + [0] * (2 * PADDING - len(row)) for row in rows])
                found.append(model.last(model.network(ids, ids > 0)[0][:, 0]))
        logits = torch.stack(found)
        return logits, model.loss(logits, torch.tensor(getattr(tasks, f"{part}_labels"))).mean()


def adapted_names(plain, learner):
    head = tuple(f"model.{start}" for start in plain.model.last_layer)
    return [n for n, p in plain.named_parameters() if p.requires_grad and (learner != "anil" or n.startswith(head))]


def plain_training_loss(trainer, episodes):
    plain, config, losses = Plain(trainer.model), trainer.config, []
    for task in episodes.batches(1):
        weights = dict(plain.named_parameters())
        if config.learner == "naive":
            losses.append((plain(task, "support")[1] + plain(task, "query")[1]) / 2)
            continue
        names = adapted_names(plain, config.learner)
        for _ in range(config.train.inner_steps):
            loss = functional_call(plain, weights, (task, "support"))[1]
            grads = torch.autograd.grad(loss, [weights[n] for n in names], create_graph=config.learner != "fomaml")
            weights |= {name: weights[name] - config.train.inner_lr * grad for name, grad in zip(names, grads)}
        losses.append(functional_call(plain, weights, (task, "query"))[1])
    return torch.stack(losses).mean()


@pytest.mark.parametrize("learner", ["naive", "maml", "fomaml", "anil"])
@pytest.mark.parametrize("model", ["sn", "owp", "ca", "bica", "distilbert"])
@pytest.mark.parametrize("double", [True, False])
def test_gradients_equal_the_plain_version(build, model, learner, double):
    words = {} if model == "distilbert" else {"model__train_words": double}
    trainer, episodes = build(model, double, learner=learner, train__inner_steps=2, train__inner_lr=0.05, **words)
    trainable = [p for p in trainer.model.parameters() if p.requires_grad]
    expected = torch.autograd.grad(plain_training_loss(trainer, episodes), trainable)
    tolerance = {"atol": 1e-9, "rtol": 0} if double else {"atol": 2e-5, "rtol": 1e-3}
    torch.testing.assert_close(gradients(trainer, episodes), list(expected), **tolerance)


@pytest.mark.parametrize("model", ["bica", "owp", "distilbert", "bert_prompt"])
def test_a_step_never_reads_from_the_device(build, model):
    """Tensors on the meta device have no values, so anything that would make a host wait for a GPU raises."""
    trainer, episodes = build(model, device="meta")
    trainer.model.train()
    assert trainer.learner.backward(episodes).device.type == "meta"
    assert trainer.learner.predict(episodes, replace(trainer.config.eval, optimizer="sgd")).shape == (
        3,
        10,
        2,
    )


@pytest.mark.parametrize("steps", [1, 3])
@pytest.mark.parametrize("model", ["bica", "distilbert", "bert_prompt", "bert/electra"])
def test_the_meta_gradient_matches_finite_differences(build, model, steps):
    settings = {"double": True, "train__inner_steps": steps, "train__inner_lr": 0.1}
    trainer, episodes = build(model, **settings)
    trainable = [p for p in trainer.model.parameters() if p.requires_grad]
    torch.manual_seed(1)
    direction, size = [torch.randn_like(p) for p in trainable], 1e-7

    def slope(of):
        return sum((grad * part).sum() for grad, part in zip(gradients(of, episodes), direction)).item()

    def moved(by):
        for parameter, part in zip(trainable, direction):
            parameter.data += by * part
        return trainer.learner.backward(episodes).item()

    exact, first_order = slope(trainer), slope(build(model, learner="fomaml", **settings)[0])
    numeric = (moved(size) - moved(-2 * size)) / (2 * size)
    assert exact == pytest.approx(numeric, rel=1e-5)
    assert first_order != pytest.approx(numeric, rel=1e-3)


@pytest.mark.parametrize("adapt", ["task", "batch"])
@pytest.mark.parametrize(
    ("model", "learner"),
    [("bica", "finetune"), ("bica", "maml"), ("bica", "anil"), ("sn", "finetune"), ("distilbert", "maml")],
)
def test_adaptation_equals_tuning_a_copy_and_leaves_the_model_alone(build, model, learner, adapt):
    trainer, episodes = build(model, double=True, learner=learner, eval__adapt=adapt, eval__lr=0.01)
    how, before, expected = trainer.config.eval, copy.deepcopy(trainer.model.state_dict()), []
    for tasks in episodes.batches(1 if adapt == "task" else 3):
        plain = Plain(copy.deepcopy(trainer.model))
        kind = torch.optim.SGD if how.optimizer == "sgd" else torch.optim.Adam
        optimizer = kind([plain.get_parameter(name) for name in adapted_names(plain, learner)], how.lr)
        for _ in range(3):
            optimizer.zero_grad()
            plain(tasks, "support")[1].backward()
            optimizer.step()
        expected.append(plain(tasks, "query")[0])
    torch.testing.assert_close(trainer.learner.predict(episodes, how), torch.cat(expected), atol=1e-6, rtol=0)
    torch.testing.assert_close(trainer.model.state_dict(), before, atol=0, rtol=0)
    assert all(parameter.grad is None for parameter in trainer.model.parameters())


def test_a_matching_step_never_reads_from_the_device(build):
    trainer, episodes = build("matching", device="meta")
    trainer.model.word_table.requires_grad_(False)  # the meta device has no sparse gradients
    assert trainer.learner.backward(episodes).device.type == "meta"
    assert trainer.learner.predict(episodes, trainer.config.eval).shape == (3, 3, 3)


@pytest.mark.parametrize("model", ["bica", "distilbert", "matching"])
def test_bf16_trains_close_to_fp32(build, model):
    losses = []
    for precision in ("fp32", "bf16"):
        trainer, episodes = build(model, precision=precision, **({} if model == "matching" else {"model__dropout": 0}))
        losses.append([trainer.step(episodes).item() for _ in range(2)])
        assert np.isfinite(trainer.scores(episodes, trainer.config.eval)[0]).all()
    assert losses[1] == pytest.approx(losses[0], rel=0.05)
    assert losses[1] != losses[0]
