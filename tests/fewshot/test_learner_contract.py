"""What every learner must do, built in or a user's, on every kind of episode that it does not decline."""

import copy
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import sweeper
from sweeper.fewshot import learners
from sweeper.planning import plan_sweep
from tests.conftest import REPOSITORY, write
from tests.fewshot.conftest import configured, gradients, mean, tiny_params

OWN = f"{Path(__file__).with_name('own_learner.py')}:Blend"
RECURRENT = f"{REPOSITORY / 'scripts/checking/recurrent.py'}:Recurrent"
EVERY = [*learners.built_in(), OWN]
SETUPS = [
    ("bica", "one_class"),
    ("distilbert", "one_class"),
    *(("encoder", k) for k in ("one_class", "nway", "classify")),
]


def suits(learner, kind):
    return learner == OWN or kind not in learners.find(learner).unsuited


def cases(*kinds):
    found = [(m, k, learner) for m, k in SETUPS for learner in EVERY if k in kinds and suits(learner, k)]
    return pytest.mark.parametrize(("model", "kind", "learner"), found, ids=lambda value: value.rpartition(":")[2])


def settings(kind, learner):
    """Few steps, large enough to be seen."""
    shape = {"one_class": {}, "nway": {"episode__ways": 3, "episode__shots": 2}, "classify": {"eval__steps": 2}}[kind]
    return {"episode__kind": kind, "learner": learner, **shape}


def test_the_built_in_learners():
    names = ["anil", "contrastive", "finetune", "fomaml", "maml", "naive", "proto", "protomaml"]
    assert sorted(learners.built_in()) == names


@cases("one_class", "nway")
def test_training_lowers_the_loss(build, model, kind, learner):
    trainer, episodes = build(model, train__lr=2e-3, model__dropout=0, **settings(kind, learner))
    losses = [trainer.step(episodes).item() for _ in range(6)]
    assert losses[-1] < losses[0]


@cases("one_class", "nway", "classify")
def test_testing_leaves_the_model_alone_and_sees_neither_query_labels_nor_other_queries(build, model, kind, learner):
    trainer, episodes = build(model, double=True, **settings(kind, learner))
    how, before = trainer.config.eval, copy.deepcopy(trainer.model.state_dict())
    scores = trainer.scores(episodes, how)[0]
    assert scores.shape == (*episodes.query.shape, episodes.classes.shape[1])
    assert np.ptp(scores - scores.mean(-1, keepdims=True), axis=1).min() > 0
    last = episodes[-1:]
    alone = replace(last, query=last.query[:, 1:2], query_labels=0 * last.query_labels[:, 1:2])
    np.testing.assert_allclose(trainer.scores(alone, how)[0][0, 0], scores[-1, 1], atol=1e-5)
    np.testing.assert_allclose(trainer.scores(episodes, how, inspected=1)[0], scores, atol=1e-5)
    torch.testing.assert_close(trainer.model.state_dict(), before, atol=0, rtol=0)
    assert all(parameter.grad is None for parameter in trainer.model.parameters())


@cases("nway", "classify")
def test_renumbering_the_classes_renumbers_the_scores(build, model, kind, learner):
    trainer, episodes = build(model, double=True, **settings(kind, learner))
    renumbered = replace(episodes, support_labels=(episodes.support_labels + 1) % episodes.classes.shape[1])
    scores, moved = (trainer.scores(batch, trainer.config.eval)[0] for batch in (episodes, renumbered))
    np.testing.assert_allclose(np.roll(scores, 1, -1), moved, atol=1e-4)


@cases("one_class")
def test_a_support_set_of_one_class_gives_finite_scores_and_gradients(build, model, kind, learner):
    trainer, episodes = build(model, episode__support=1, **settings(kind, learner))
    episodes = replace(episodes, support_labels=np.array([[0], [1], [1]]))
    assert np.isfinite(trainer.scores(episodes, trainer.config.eval)[0]).all()
    assert all(gradient.isfinite().all() for gradient in gradients(trainer, episodes))


@cases("one_class", "nway", "classify")
def test_its_defaults_lie_in_its_search_ranges_and_each_range_has_an_effect(tiny, model, kind, learner):
    params = tiny_params(tiny, model, **settings(kind, learner))
    params.pop("eval.steps", None)
    config, _ = configured(params)
    ranges = learners.find(config.learner, config.own.get("source")).ranges(config)
    expected = {name for name in ranges if kind != "classify" or not name.startswith("train.")}
    if expected:
        (cell,) = plan_sweep([*(f"{key}={value}" for key, value in params.items()), "search=lr_steps"]).cells
        assert cell.space.dimensions.keys() == expected
        assert all(
            ranges[name]["low"] <= value <= ranges[name]["high"] for name, value in cell.space.configured.items()
        )
    else:
        assert kind == "classify"
        assert learner == OWN or not learners.find(learner).adapts


@pytest.mark.parametrize("steps", [1, 2])
@pytest.mark.parametrize(
    ("model", "kind", "learner", "more"),
    [
        *((model, kind, "protomaml", {}) for model, kind in SETUPS[:-1]),
        ("bica", "one_class", "protomaml", {"episode__support": 1, "model__train_words": True}),
        ("encoder/electra", "one_class", "protomaml", {"learner__unbiased": True, "model__train_layers": 1}),
        ("encoder/mpnet", "nway", "maml", {}),
        ("encoder", "nway", "anil", {}),
        ("encoder", "one_class", "maml", {}),
        (RECURRENT, "one_class", "maml", {}),
    ],
    ids=lambda value: str(value).rpartition(":")[2],
)
def test_meta_gradients_match_finite_differences(build, model, kind, learner, more, steps):
    trainer, episodes = build(
        model, True, train__inner_steps=steps, train__inner_lr=0.01, **settings(kind, learner), **more
    )
    trainable = [p for p in trainer.model.parameters() if p.requires_grad]
    torch.manual_seed(1)
    direction = [torch.randn_like(p) for p in trainable]
    size, tolerance = 1e-8, 1e-5  # a longer stride crosses the kinks of ReLU and max

    def slope():
        return sum((grad * part).sum() for grad, part in zip(gradients(trainer, episodes), direction)).item()

    def moved(by):
        for parameter, part in zip(trainable, direction):
            parameter.data += by * part
        return trainer.learner.backward(episodes).item()

    exact = slope()
    trainer.learner.second_order = False
    first_order = slope()
    numeric = (moved(size) - moved(-2 * size)) / (2 * size)
    assert exact == pytest.approx(numeric, rel=tolerance)
    assert first_order != pytest.approx(numeric, rel=tolerance)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("learner=naive episode.ways=3", "never reads the support set"),
        ("learner=maml episode.kind=classify", "Use finetune or protomaml"),
        ("learner=proto learner.unbiasd=true", "Did you mean learner.unbiased?"),
        ("learner=maml learner.unbiased=true", "learner=maml has no such setting"),
        ("learner=proto learner.unbiased=3", "like its default"),
        ("learner=none.py:Mine", "there is no file"),
        (f"learner={OWN}d", "Did you mean Blend?"),
        ("learner=broken.py:Mine", "fails to import (line 2): ZeroDivisionError"),
        ("learner=proto model=bica episode.kind=nway", "runs one_class episodes alone"),
    ],
    ids=lambda value: value[:12],
)
def test_what_has_no_meaning_is_refused(launch, tiny, more, message):
    write("broken.py", "import sweeper\n1 / 0\n")
    words = [f"{key}={value}" for key, value in tiny_params(tiny, "encoder").items()]
    assert message in launch(*words, *more.split(), expect=2).text


def test_a_folder_named_as_a_learner_is_not_taken_for_it():
    Path("maml").mkdir()
    assert plan_sweep(["model=sn", "learner=maml"]).cells[0].base.params["learner"] == "maml"


def test_a_users_learner_is_swept_keyed_by_its_code_and_exported(train, cli, monkeypatch, here):
    write("shares.py", "HALF = 0.5\n")
    write("mine.py", "import shares\n" + Path(OWN.rpartition(":")[0]).read_text())
    monkeypatch.syspath_prepend(here)
    words = ("learner=mine.py:Blend,proto", "learner.share=0,0.5", "episode.ways=3", "train.lr=0.01", "model.dropout=0")
    answer = train("encoder", *words)
    assert [cell["axes"] for cell in answer.json["cells"]] == [
        {"learner": "mine.py:Blend", "learner.share": 0},
        {"learner": "mine.py:Blend", "learner.share": 0.5},
        {"learner": "proto"},
    ]
    assert (
        answer.json["cells"][0]["metrics"] == answer.json["cells"][2]["metrics"] != answer.json["cells"][1]["metrics"]
    )
    assert train("encoder", *words).counts == (0, 3)
    write("shares.py", "HALF = 0.25\n")
    assert train("encoder", *words).counts == (2, 1)
    write("mine.py", Path(OWN.rpartition(":")[0]).read_text())
    answer = train("encoder", "learner=mine.py:Blend", "episode.ways=3", "search=lr_steps", "search.trials=2")
    assert answer.json["cells"][0]["params"].keys() == {"train.lr", "learner.share"}
    sweeper.export(answer.dir, "away")
    shutil.rmtree("sweeps")
    Path("mine.py").unlink()
    assert cli("predict", "away", "--test").json["test/acc"] == mean(answer)
