"""A trial on several GPUs, with gloo processes on the CPU in their place, and the settings for GPUs."""

import multiprocessing
from dataclasses import replace

import pytest
import torch

from sweeper.fewshot import adaptation, ranks, stages
from sweeper.fewshot.data.words import Texts
from sweeper.fewshot.episodes import draw
from sweeper.fewshot.trainer import Trainer
from tests.conftest import write
from tests.fewshot.conftest import configured, mean, tiny_params


def weights_and_gradients(trainer):
    """Return all trainable weights and their gradients as one vector."""
    parts = []
    for parameter in trainer.model.parameters():
        if parameter.requires_grad:
            parts += [parameter.detach().flatten(), parameter.grad.to_dense().flatten()]
    return torch.cat(parts)


@pytest.mark.parametrize(
    ("model", "settings", "gpus"),
    [("bica", {"model__dropout": 0, "model__train_words": True, "train__inner_steps": 2}, 3), ("matching", {}, 2)],
)
def test_steps_equal_those_of_a_single_process_in_float64(tiny, model, settings, gpus):
    config, corpus = configured(tiny_params(tiny, model, **settings))
    texts = Texts.of(corpus)
    alone = Trainer(config, texts, 0)
    leader = Trainer(config, texts, 0)
    alone.model.double()
    leader.model.double()
    episodes = draw(corpus, config.episode, "train", 11, 0)
    with ranks.distributed_step(leader, texts, 0, ["cpu"] * gpus) as step:
        for batch in episodes.batches(5):  # the shards are unequal, and the last batch leaves ranks without a task
            assert float(step(batch)) == pytest.approx(float(alone.step(batch)), rel=1e-10)
            expected = weights_and_gradients(alone)
            torch.testing.assert_close(weights_and_gradients(leader), expected, rtol=1e-7, atol=1e-9)
    assert not multiprocessing.active_children()


FAILING = """
import multiprocessing, os
from sweeper.fewshot.learners.maml import Maml

class Failing(Maml):
    settings = {"how": "not"}

    def loss(self, tasks):
        if multiprocessing.parent_process() and self.own["how"] == "dies":
            os.kill(os.getpid(), 9)
        if multiprocessing.parent_process() and self.own["how"] == "raises":
            raise RuntimeError("CUDA out of memory")
        return super().loss(tasks)
"""


@pytest.mark.usefixtures("trials_in_this_process")
def test_a_rank_that_dies_or_raises_ends_its_trial_alone(train, monkeypatch):
    write("failing.py", FAILING)
    words = ("learner=failing.py:Failing", "model.dropout=0")
    alone = train("bica", *words, "out=alone")
    monkeypatch.setattr(stages, "devices", lambda trial: ["cpu", "cpu"])
    answer = train("bica", *words, "learner.how=dies,raises,not", expect=1)
    errors = [(answer.dir / f"logs/cell{cell}-seed0.log").read_text().splitlines()[1] for cell in (0, 1)]
    assert "Rank 1 of this trial's 2 failed: its process ended with status -9" in errors[0]
    assert errors[1].startswith("Out of memory.")
    assert answer.json["cells"][2]["metrics"]["test/acc"]["mean"] == pytest.approx(mean(alone), abs=0.01)
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("model", ["sn", "bica", "distilbert", "bert_prompt", "encoder", "matching"])
def test_bf16_keeps_the_weights_the_inner_update_and_the_loss_in_fp32(build, monkeypatch, model):
    inner_dtypes = set()
    sgd_step = adaptation.sgd_step

    def watched(weights, names, loss, *more, **options):
        stepped = sgd_step(weights, names, loss, *more, **options)
        inner_dtypes.update({loss(weights).dtype, *(w.dtype for w in stepped.values())})
        return stepped

    monkeypatch.setattr(adaptation, "sgd_step", watched)
    has_inner_loop = model != "matching"
    settings = {"learner": "maml"} if has_inner_loop else {}
    trainer, episodes = build(model, precision="bf16", **settings)
    assert {trainer.step(episodes).dtype, weights_and_gradients(trainer).dtype, *inner_dtypes} == {torch.float32}
    assert bool(inner_dtypes) == has_inner_loop


def test_the_deterministic_mode_is_keyed_and_ends_with_its_trial(train, build):
    assert train("bica").counts == (1, 0)
    assert train("bica", "deterministic=true").counts == (1, 0)
    assert train("bica").counts == (0, 1)
    trainer, _ = build("bica", deterministic=True)
    assert torch.are_deterministic_algorithms_enabled()
    Trainer(replace(trainer.config, deterministic=None), Texts(["a"]), 0)
    assert not torch.are_deterministic_algorithms_enabled()
