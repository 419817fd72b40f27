"""Training less of a transformer: its top layers, low-rank updates, or a head on cached features."""

import numpy as np
import pytest
import torch

from sweeper.fewshot import stages
from sweeper.fewshot.data import corpus as corpora
from sweeper.fewshot.models import depths, feature_head, lora
from sweeper.fewshot.models.packed import PackedEncoder
from sweeper.planning import plan_sweep
from tests.fewshot.conftest import gradients, tiny_params

WIDTH, FEED_FORWARD = 16, 24
HEAD = 2 * WIDTH + 2
LAYER = 4 * (WIDTH * WIDTH + WIDTH) + 2 * WIDTH * FEED_FORWARD + FEED_FORWARD + WIDTH + 2 * 2 * WIDTH
LOW_RANK_LAYER = 2 * (4 * 2 * WIDTH + 2 * (WIDTH + FEED_FORWARD))  # at rank 2
TOP = {"model__train_layers": 1}
LOW_RANK = {"model__lora_rank": 2}
HEAD_ONLY = {"model__train_layers": 0}


def scores_of(trainer, episodes):
    return trainer.scores(episodes, trainer.config.eval)[0]


@pytest.fixture
def layer_calls(monkeypatch):
    """Collect the index of every packed layer that runs."""
    calls = []
    for name in ("layer", "last_layer"):
        real = getattr(PackedEncoder, name)

        def counted(self, states, index, real=real):
            calls.append(index)
            return real(self, states, index)

        monkeypatch.setattr(PackedEncoder, name, counted)
    return calls


@pytest.mark.parametrize(
    ("settings", "trained"),
    [
        (TOP, LAYER + HEAD),
        (LOW_RANK, 2 * LOW_RANK_LAYER + HEAD),
        (TOP | LOW_RANK, LOW_RANK_LAYER + HEAD),
        (HEAD_ONLY, WIDTH + HEAD),
    ],
)
def test_only_the_chosen_part_trains_and_the_next_trial_starts_as_pretrained(build, settings, trained):
    trainer, episodes = build("distilbert", train__lr=0.01, **settings)
    first = scores_of(trainer, episodes)
    frozen = {name: p.clone() for name, p in trainer.model.named_parameters() if not p.requires_grad}
    trainer.step(episodes)
    assert sum(p.numel() for p in trainer.model.parameters() if p.requires_grad) == trained
    assert all(torch.equal(trainer.model.get_parameter(name), before) for name, before in frozen.items())
    assert np.abs(scores_of(trainer, episodes) - first).max() > 1e-3
    np.testing.assert_array_equal(scores_of(*build("distilbert", train__lr=0.01, **settings)), first)


def test_low_rank_updates_start_as_no_change(build):
    plain, low_rank = (scores_of(*build("distilbert", learner="naive", **more)) for more in ({}, LOW_RANK))
    np.testing.assert_allclose(low_rank, plain, atol=1e-6)


@pytest.mark.parametrize("model", ["distilbert", "bert", "bert_prompt"])
@pytest.mark.parametrize("settings", [TOP, LOW_RANK, TOP | LOW_RANK])
def test_meta_gradients_equal_those_through_transformers_own_layers(build, model, settings):
    trainer, episodes = build(model, double=True, train__inner_steps=2, train__inner_lr=0.05, **settings)
    trainer.step(episodes)  # low-rank updates leave zero
    trainer.model.eval()
    packed = gradients(trainer, episodes)
    trainer.model.packs = False
    torch.testing.assert_close(gradients(trainer, episodes), packed, atol=1e-7, rtol=1e-6)


@pytest.mark.parametrize("settings", [{}, TOP])
def test_the_tokens_that_bf16_repeats_change_no_meta_gradient(build, settings):
    found = []
    for precision in ("fp32", "bf16"):  # autocast leaves doubles alone, so only the packing differs
        trainer, episodes = build("distilbert", double=True, precision=precision, **settings)
        trainer.model.eval()
        found.append(gradients(trainer, episodes))
    torch.testing.assert_close(found[1], found[0], atol=1e-12, rtol=1e-9)


def test_bf16_packs_tasks_into_few_shapes(build, monkeypatch):
    tokens, layer = [], PackedEncoder.layer

    def counting(encoder, states, index):
        tokens.append(len(states))
        return layer(encoder, states, index)

    monkeypatch.setattr(PackedEncoder, "layer", counting)
    trainer, episodes = build("distilbert", precision="bf16")
    trainer.step(episodes)
    assert {count % 32 for count in tokens} == {0}


@pytest.mark.parametrize(("shared", "passes"), [(None, 2), (3, 1)])
def test_frozen_layers_run_once_a_step_and_once_in_all_on_shared_tasks(build, layer_calls, shared, passes):
    trainer, episodes = build("distilbert", train__inner_steps=3, train__shared_tasks=shared, **TOP)
    trainer.step(episodes)
    trainer.step(episodes)
    assert layer_calls.count(0) == passes * 2 * len(episodes)  # a support set and the queries of each task


def test_keeping_the_frozen_layers_output_changes_no_result(build):
    losses = []
    for shared in (None, 3):
        trainer, episodes = build("distilbert", train__lr=0.01, train__shared_tasks=shared, **TOP)
        losses.append([trainer.step(episodes).item() for _ in range(3)])
    assert losses[0] == losses[1]


@pytest.mark.parametrize("model", ["distilbert", "bert", "bert_prompt", "bert/electra"])
def test_an_untrained_head_answers_as_prototypes_on_the_whole_model_do(build, model):
    untrained = {"learner": "proto", "train__epochs": 0}
    whole, head = (scores_of(*build(model, double=True, **untrained, **more)) for more in ({}, HEAD_ONLY))
    squared_scale = feature_head.FEATURE_NORM**2 / WIDTH
    np.testing.assert_allclose(head, squared_scale * whole, atol=1e-5)


def test_the_heads_features_are_standardised_on_training_texts(build):
    model = build("distilbert", **HEAD_ONLY)[0].model
    candidates = np.column_stack([np.roll(model.background, shift) for shift in (1, 2, 3, 4)])
    _, (features,) = model.read(model.background, candidates)
    features = features.flatten(0, 1)
    torch.testing.assert_close(features.mean(0), torch.zeros(WIDTH), atol=1e-4, rtol=0)
    torch.testing.assert_close(features.std(0), torch.full((WIDTH,), feature_head.FEATURE_NORM / WIDTH**0.5))


def test_each_frozen_layer_runs_once_whichever_depth_comes_first(build, layer_calls, monkeypatch, here):
    def loss(layers, cache):
        monkeypatch.setenv("SWEEPER_CACHE", str(here / cache))
        trainer, episodes = build("distilbert", learner="protomaml", model__layers=layers, **HEAD_ONLY)
        return [trainer.step(episodes).item() for _ in range(2)]

    shallow_first = [loss(1, "a"), loss(2, "a")]
    sets = 16 + 2 * 3  # the background texts' pairs, and each task's support set and queries
    assert sorted(layer_calls) == [0] * sets + [1] * sets
    deep_first = [loss(2, "b"), loss(1, "b")]
    assert len(layer_calls) == 4 * sets
    assert shallow_first == deep_first[::-1]


def test_the_cache_tells_head_counts_apart_and_stays_within_its_bound(build, monkeypatch, here):
    monkeypatch.setenv("SWEEPER_CACHE", str(here))
    untrained = {"learner": "proto", "model__layers": 1, "train__epochs": 0}
    cached = scores_of(*build("distilbert", **untrained))
    np.testing.assert_allclose(scores_of(*build("distilbert", **untrained | {"train__epochs": 1})), cached, atol=1e-4)
    assert not np.allclose(scores_of(*build("distilbert", model__heads=2, **untrained)), cached, atol=1e-3)
    monkeypatch.setattr(depths, "MOST_BYTES", 30_000)
    depths.trim()
    assert 0 < sum(path.stat().st_size for path in here.glob("depths/*.pack")) <= 30_000


def test_seeds_share_training_and_validation_tasks_but_not_test_tasks(build):
    trainer, _ = build("sn", train__shared_tasks=6, train__batches=3, train__tasks=4, eval__batches=1)
    corpus, config = corpora.load(trainer.config.data.name), trainer.config

    def queries(split, seed):
        return stages.measure(trainer, corpus, split, config.eval, seed).episodes.query.tolist()

    first, second = (stages.training_episodes(corpus, config, seed, epoch=1).query.tolist() for seed in (1, 2))
    assert first != second
    assert sorted(first) == sorted(second)
    assert len({tuple(task) for task in first}) == 6
    assert queries("val", 1) == queries("val", 2)
    assert queries("test", 1) != queries("test", 2)


@pytest.mark.parametrize("model", ["bert/electra", "encoder"])
def test_the_first_step_has_dropout_like_every_later_one(build, model):
    def loss(scored_before):
        trainer, episodes = build(model, evaluating=False, model__dropout=0.5)
        if scored_before:
            scores_of(trainer, episodes)
        torch.manual_seed(0)
        return trainer.backward(episodes).item()

    assert loss(scored_before=False) == loss(scored_before=True)


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("model.train_layers=0", "only a head on the standardised features"),
        ("model.train_layers=1", "only the head and the top layer"),
        ("model.lora_rank=2", "only the head and updates of rank 2"),
    ],
)
def test_the_table_says_what_was_trained_and_the_export_repeats_its_score(train, cli, setting, said):
    answer = train("distilbert", setting, "learner=protomaml", "train.shared_tasks=4")
    assert said in (answer.dir / "table.md").read_text()
    cli("export", "--to", "away")
    assert cli("predict", "away", "--test").json["test/acc"] == answer.json["cells"][0]["metrics"]["test/acc"]["mean"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("model.train_layers=3", "has 2 layers"),
        ("model.lora_rank=17", "at most the width 16"),
        ("model.train_layers=0 model.lora_rank=2", "no layer of the encoder trains"),
    ],
)
def test_a_part_that_does_not_exist_is_refused(train, words, message):
    assert message in train("distilbert", *words.split(), expect=2).text


@pytest.mark.parametrize(("rank", "rate", "searched"), [("null", 2e-5, (5e-6, 2e-4)), (2, 2e-4, (2e-5, 5e-4))])
def test_low_rank_updates_get_ten_times_the_rates_of_adam_unless_one_is_typed(tiny, rank, rate, searched):
    words = [f"{key}={value}" for key, value in tiny_params(tiny, "distilbert").items()]
    words += ["preset=full", "learner=maml", f"model.lora_rank={rank}"]
    params = plan_sweep(words).cells[0].base.params
    assert (params["train.lr"], params["eval.lr"], params["train.inner_lr"]) == (rate, rate, 2e-3)
    assert plan_sweep([*words, "train.lr=3e-5"]).cells[0].base.params["train.lr"] == 3e-5
    ends = plan_sweep([*words, "search=lr_steps"]).manifest.cells[0].space["train.lr"]
    assert (ends["low"], ends["high"]) == searched


@pytest.mark.parametrize(("trained_layers", "rate"), [("null", 2e-5), (1, 2e-4)])
def test_maml_gets_the_test_time_rate_and_range_that_fine_tuning_gets(tiny, trained_layers, rate):
    words = [f"{key}={value}" for key, value in tiny_params(tiny, "distilbert").items()]
    words += ["preset=full", "learner=finetune,maml", f"model.train_layers={trained_layers}", "search=lr_steps"]
    finetune, maml = (cell.space for cell in plan_sweep(words).cells)
    assert finetune.configured["eval.lr"] == maml.configured["eval.lr"] == rate
    assert finetune.dimensions["eval.lr"] == maml.dimensions["eval.lr"]


def test_a_gradient_step_on_a_low_rank_update_is_on_average_that_on_the_whole_weight():
    whole, inputs, target = torch.nn.Linear(48, 3), torch.randn(5, 48), torch.randn(5, 3)

    def change_of_outputs(layer, trained):
        before = layer(inputs)
        (gradient,) = torch.autograd.grad((before - target).square().mean(), trained)
        with torch.no_grad():
            trained -= 0.01 * gradient
            return layer(inputs) - before

    updates = [lora.LowRankLinear(whole, rank=4) for _ in range(1000)]
    mean_change = torch.stack([change_of_outputs(layer, layer.up) for layer in updates]).mean(0)
    expected = change_of_outputs(whole, whole.weight)
    assert (mean_change - expected).norm() < 0.1 * expected.norm()
