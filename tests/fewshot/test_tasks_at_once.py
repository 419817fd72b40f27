"""On a GPU a cross-encoder takes several tasks at once, each with weights of its own."""

import numpy as np
import pytest
import torch

from sweeper.fewshot.models import gpu_room
from tests.fewshot.conftest import gradients

PARTS = [{}, {"model__train_layers": 1}, {"model__lora_rank": 2}]


def with_gpu_memory(monkeypatch, memory):
    monkeypatch.setattr(gpu_room, "gpu_memory", lambda device: memory)


def assert_equal_at_once_and_one_by_one(monkeypatch, trainer, episodes):
    trainer.step(episodes)  # low-rank updates leave zero
    found = []
    for memory, at_once in ((0, 1), (80e9, len(episodes))):
        with_gpu_memory(monkeypatch, memory)
        assert trainer.model.tasks_at_once(len(episodes), own_weights=True) == at_once
        found.append((trainer.scores(episodes, trainer.config.eval)[0], gradients(trainer, episodes)))
    np.testing.assert_allclose(found[1][0], found[0][0], atol=1e-6)
    torch.testing.assert_close(found[1][1], found[0][1], atol=1e-9, rtol=1e-7)


@pytest.mark.parametrize("model", ["distilbert", "bert", "bert_prompt"])
@pytest.mark.parametrize("part", PARTS)
def test_maml_gives_the_scores_and_meta_gradients_of_one_task_at_a_time(build, monkeypatch, model, part):
    settings = {"train__inner_steps": 2, "train__inner_lr": 0.05, "eval__lr": 0.01}
    assert_equal_at_once_and_one_by_one(monkeypatch, *build(model, double=True, **settings, **part))


@pytest.mark.parametrize("learner", ["naive", "finetune", "fomaml", "anil", "proto", "protomaml"])
def test_so_does_every_other_learner(build, monkeypatch, learner):
    trainer, episodes = build("distilbert", double=True, learner=learner, episode__support=2, episode__draw="paper")
    assert_equal_at_once_and_one_by_one(monkeypatch, trainer, episodes)


def test_a_smaller_gpu_takes_fewer_tasks_in_groups_of_about_one_size(build, monkeypatch):
    model = build("distilbert")[0].model
    sizes = []
    for memory in np.geomspace(1e5, 1e9, 200):
        with_gpu_memory(monkeypatch, memory)
        sizes.append(model.tasks_at_once(10, own_weights=True))
    assert sizes == sorted(sizes)
    assert set(sizes) == {1, 2, 3, 4, 5, 10}


def test_an_architecture_that_is_not_packed_takes_one_task(build, monkeypatch):
    with_gpu_memory(monkeypatch, 80e9)
    assert build("bert/electra")[0].model.tasks_at_once(5, own_weights=True) == 1
