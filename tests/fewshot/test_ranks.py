"""A trial over several cards, with gloo processes on the CPU in their place."""

import multiprocessing
from dataclasses import replace

import pytest
import torch

from sweeper.fewshot import ranks, stages
from sweeper.fewshot.data.words import Texts
from sweeper.fewshot.episodes import draw
from sweeper.fewshot.trainer import Trainer
from tests.conftest import write
from tests.fewshot.conftest import configured, mean, tiny_params


def weights_and_gradients(trainer):
    trained = [p for p in trainer.model.parameters() if p.requires_grad]
    return torch.cat([part.detach().to_dense().flatten() for p in trained for part in (p, p.grad)])


@pytest.mark.parametrize(
    ("model", "settings", "cards"),
    [("bica", {"model__dropout": 0, "model__train_words": True, "train__inner_steps": 2}, 3), ("matching", {}, 2)],
)
def test_steps_equal_the_single_processs_in_float64(tiny, model, settings, cards):
    config, corpus = configured(tiny_params(tiny, model, **settings))
    alone, team = (Trainer(config, Texts.of(corpus), 0) for _ in range(2))
    for trainer in (alone, team):
        trainer.model.double()
    episodes = draw(corpus, config.episode, "train", 11, 0)
    with ranks.stepping(team, Texts.of(corpus), 0, ["cpu"] * cards) as step:
        for batch in episodes.batches(5):  # unequal parts, and at last ranks without a task
            assert float(step(batch)) == pytest.approx(float(alone.step(batch)), rel=1e-10)
            torch.testing.assert_close(weights_and_gradients(team), weights_and_gradients(alone), rtol=1e-7, atol=1e-9)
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
    from sweeper.fewshot import adaptation

    seen, step = set(), adaptation.sgd_step

    def watched(weights, names, loss, *more, **options):
        stepped = step(weights, names, loss, *more, **options)
        seen.update({loss(weights).dtype, *(w.dtype for w in stepped.values())})
        return stepped

    monkeypatch.setattr(adaptation, "sgd_step", watched)
    trainer, episodes = build(model, precision="bf16", **({} if model == "matching" else {"learner": "maml"}))
    assert {trainer.step(episodes).dtype, weights_and_gradients(trainer).dtype, *seen} == {torch.float32}
    assert bool(seen) == (model != "matching")


def test_the_deterministic_mode_is_keyed_and_ends_with_its_trial(train, build):
    assert [train("bica", *more).counts for more in ([], ["deterministic=true"], [])] == [(1, 0), (1, 0), (0, 1)]
    trainer, _ = build("bica", deterministic=True)
    assert torch.are_deterministic_algorithms_enabled()
    Trainer(replace(trainer.config, deterministic=None), Texts(["a"]), 0)
    assert not torch.are_deterministic_algorithms_enabled()
