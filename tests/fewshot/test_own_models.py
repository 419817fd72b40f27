"""A user's own `WordModel`, with buffers and other state that no gradient moves."""

import json
import math
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from sweeper.planning import plan_sweep
from tests.conftest import write
from tests.fewshot.conftest import mean

MODELS = """
import torch
from sweeper import WordModel

class Plain(WordModel):
    def build(self, width):
        self.head = torch.nn.Linear(width, 2)

    def features(self, reference, reference_mask, candidate, mask):
        return reference.sum(1) / reference_mask.sum(1, True) * candidate.sum(1) / mask.sum(1, True)

    def forward(self, *inputs):
        features = self.features(*inputs)
        return self.head(features), features

class Stateful(Plain):
    def build(self, width):
        super().build(width)
        self.norm = torch.nn.BatchNorm1d(width)
        self.register_buffer("seen", torch.zeros(0), persistent=False)
        self.passes = torch.nn.Parameter(torch.zeros(()), requires_grad=False)

    def features(self, *inputs):
        if self.training:
            self.seen = torch.ones(3)
            self.passes.data += 1
        return self.norm(super().features(*inputs) + 5) * self.seen.sum() * self.passes.sign()

class Late(Plain):
    def build(self, width):
        super().build(width)
        self.register_buffer("passes", torch.zeros(()))

    def features(self, *inputs):
        self.passes += self.training
        return super().features(*inputs) * (1 if self.training or self.passes > 150 else torch.nan)
"""
SETTINGS = (
    "learner=naive",
    "train.lr=0.03",
    "train.batches=20",
    "train.epochs=3",
    "select.batches=10",
    "eval.batches=10",
    "model.max_tokens=2",  # the first two words give the topic away
)


@pytest.fixture(autouse=True)
def models(here):
    """Write the user's file of models."""
    write("mine.py", MODELS)


def test_buffers_and_untrained_parameters_reach_the_test_and_the_export(train, cli):
    answer = train("mine.py:Stateful", *SETTINGS)
    assert min(mean(answer), mean(answer, "val/acc")) > 0.75
    cli("export", "--to", "away")
    kept = load_file("away/model.safetensors")
    assert kept["passes"] == kept["norm.num_batches_tracked"] == 100 * mean(answer, "epochs")
    torch.testing.assert_close(kept["norm.running_mean"].mean(), torch.tensor(5.0), atol=0.2, rtol=0)
    assert cli("predict", "away", "--test").json["test/acc"] == mean(answer)


@pytest.mark.parametrize("learner", ["maml", "protomaml"])
def test_batch_norm_works_under_an_inner_loop(train, learner):
    answer = train("mine.py:Stateful", *SETTINGS, f"learner={learner}", "train.inner_lr=0.001")
    assert abs(mean(answer) - mean(answer, "val/acc")) < 0.15
    assert mean(answer) > 0.65


def test_only_a_model_with_such_state_has_it_in_its_key(tiny):
    inputs = [f"data={tiny / 'topics.csv'}", f"model.vectors={tiny / 'vectors.txt'}"]
    cells = plan_sweep(["model=mine.py:Plain,mine.py:Stateful", *inputs]).cells
    assert [bool(cell.base.checked.fingerprint) for cell in cells] == [False, True]


def test_an_epoch_that_scores_nan_is_not_the_best(train):
    answer = train("mine.py:Late", *SETTINGS)
    (record,) = Path("sweeps/ledger/0/trials").glob("*/*.json")
    curve = json.loads(record.read_text())["content"]["outcome"]["curve"]
    first, *later = (metrics["val/f1"] for _, metrics, *_ in curve)
    assert math.isnan(first)
    assert mean(answer, "val/f1") == max(later) > 0.7
