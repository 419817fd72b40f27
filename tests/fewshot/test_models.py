import math

import numpy as np
import pytest
import torch

from sweeper.fewshot import kernels, scores
from sweeper.fewshot.data.words import Texts
from sweeper.fewshot.models import distances
from sweeper.fewshot.trainer import Trainer
from tests.fewshot.conftest import configured

EVERY_MODEL = [
    "sn",
    "owp",
    "ca",
    "bica",
    "distilbert",
    "bert",
    "bert/roberta",
    "bert/electra",
    "bert_prompt",
    "bert_prompt/distilbert",
    "bert/modernbert",
    "bert_prompt/modernbert",
    "encoder",
    "encoder/mpnet",
    "frozen/modernbert",
    "matching",
    "matching_published",
    "matching/bert",
    "frozen",
    "tfidf",
]
METRICS = ["cosine", "euclidean", "poincare", "minkowski1", "minkowski3", "minkowski1.5", "minkowski40", "minkowskiinf"]


@pytest.mark.parametrize(("model", "count"), [("sn", 5100), ("owp", 5100), ("ca", 43_352), ("bica", 43_852)])
def test_classical_parameter_counts(build, model, count):
    assert build(model)[0].model.size() == count


@pytest.mark.parametrize(
    ("model", "count"),
    # Hu et al.'s BERT(p) also counts a second copy of the tied word table, and a pooler that it does not use.
    [("distilbert", 66_364_418), ("bert", 109_483_778), ("bert_prompt", 133_545_786 - 30_522 * 768 - 590_592)],
)
def test_transformer_parameter_counts(tiny, model, count):
    config, _ = configured({"model": model, "data": str(tiny / "topics.csv")})
    assert Trainer(config, Texts(["a"]), 0).model.size() == count


@pytest.mark.parametrize("model", EVERY_MODEL)
def test_a_score_depends_neither_on_the_batch_nor_on_padding(build, model):
    trainer, episodes = build(model)
    how = trainer.config.eval
    together = trainer.scores(episodes, how)[0]
    for index in range(3):
        alone = episodes[index : index + 1]
        np.testing.assert_allclose(trainer.scores(alone, how)[0][0], together[index], atol=2e-5)
    one_query = type(alone)(
        alone.classes,
        alone.reference,
        alone.support,
        alone.support_labels,
        alone.query[:, :1],
        alone.query_labels[:, :1],
    )
    np.testing.assert_allclose(trainer.scores(one_query, how)[0][0], together[2, :1], atol=2e-5)
    assert together.std() > 1e-3


@pytest.mark.parametrize("model", ["distilbert", "bert", "bert/roberta", "bert_prompt"])
@pytest.mark.parametrize("heads", [1, 4, 8])
def test_the_packed_encoder_equals_transformers_own(build, model, heads):
    trainer, episodes = build(model, double=True, model__heads=heads)
    packed = trainer.scores(episodes, trainer.config.eval)[0]
    assert trainer.model.packs
    trainer.model.packs = False
    np.testing.assert_allclose(trainer.scores(episodes, trainer.config.eval)[0], packed, atol=1e-6)


@pytest.mark.parametrize("architecture", ["bert", "modernbert"])
def test_the_prompt_reads_yes_and_no_from_the_masked_word_head(build, architecture):
    trainer, episodes = build(f"bert_prompt/{architecture}", learner="naive")
    model, tokenizer = trainer.model, trainer.model.tokenizer
    reference, candidate = (
        tokenizer.decode(model.tokens[text]) for text in (episodes.reference[0], episodes.query[0, 0])
    )
    ids = tokenizer(f"{reference} ? [MASK] , {candidate}", return_tensors="pt").input_ids[:, :-1]
    expected = model.network(ids).logits[ids == tokenizer.mask_token_id][
        0, tokenizer.convert_tokens_to_ids(["no", "yes"])
    ]
    np.testing.assert_allclose(trainer.scores(episodes, trainer.config.eval)[0][0, 0], expected.detach(), atol=1e-5)


def test_layers_are_the_first_ones_and_heads_keep_their_weights(build):
    whole, cut = build("distilbert")[0].model, build("distilbert", model__layers=1, model__heads=2)[0].model
    assert len(cut.network.transformer.layer) == 1
    assert all(torch.equal(value, whole.network.state_dict()[name]) for name, value in cut.network.state_dict().items())


@pytest.mark.parametrize("settings", [{}, {"model__fce": False}, {"model__pooling": "max", "model__steps": 2}])
def test_the_matching_network_equals_a_plain_one(build, settings):
    trainer, episodes = build("matching", episode__shots=2, model__scale=1.0, **settings)
    net, config = trainer.model, trainer.config.model

    def embed(text):
        vectors = net.word_table[net.tokens[text]]
        return vectors.sum(0) if config.pooling == "sum" else vectors.amax(0)

    support, query = torch.stack([embed(text) for text in episodes.support[0]]), embed(episodes.query[0, 0])
    state = query
    if config.fce:
        forward, backward = net.across(support)[0].chunk(2, -1)
        support, state, memory = support + forward + backward, torch.zeros(64), torch.zeros(64)
        for _ in range(config.steps):
            state, memory = net.attend(query, (state + (support @ state).softmax(0) @ support, memory))
            state = state + query
    attention = (torch.cosine_similarity(support, state[None]) / config.temperature).softmax(0).detach()
    expected = np.bincount(episodes.support_labels[0], attention)
    np.testing.assert_allclose(np.exp(trainer.scores(episodes, trainer.config.eval)[0][0, 0]), expected, atol=1e-5)


@pytest.mark.parametrize("inspected", [0, 1, 3, 100])
def test_matching_scores_do_not_depend_on_how_episodes_are_grouped(build, inspected):
    trainer, episodes = build("matching", model__scale=1.0, eval__tasks=2)
    episodes, how = episodes[np.arange(7) % 3], trainer.config.eval
    alone = np.concatenate([trainer.scores(episode, how)[0] for episode in episodes.batches(1)])
    together, details = trainer.scores(episodes, how, inspected)
    np.testing.assert_allclose(together, alone, atol=1e-5)
    assert len(details.get("attention", ())) == {0: 0, 1: 2, 3: 4, 100: 7}[inspected]


def test_distances_that_can_be_checked_on_paper():
    u, v = torch.tensor([[[3.0, 0.0]]]), torch.tensor([[[0.0, 4.0]]])
    expected = {"cosine": 0, "euclidean": -5, "minkowski1": -7, "minkowski3": -(91 ** (1 / 3)), "minkowskiinf": -4}
    assert {name: distances.similarity(name, u, v, False).item() for name in expected} == pytest.approx(expected)
    assert distances.poincare(u / 6, v / 8).item() == pytest.approx(math.acosh(1 + 2 * 0.5 / 0.75**2))
    assert distances.poincare(u / 6, 0 * v).item() == pytest.approx(math.log(3))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("normalize", [False, True])
def test_gradients_are_finite_at_equal_points_and_at_the_edge(metric, normalize):
    points = torch.tensor([[[0.0, 0.0], [0.3, 0.1], [1.0, 0.0], [0.0, -50.0]]], requires_grad=True)
    found = distances.similarity(metric, points, points, normalize)
    found.sum().backward()
    assert found.isfinite().all()
    assert points.grad.isfinite().all()


def test_dropout_keeps_the_mean_and_follows_torchs_seed():
    masks = []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        masks.append(kernels.dropout(torch.ones(100_001), 0.1, True))
    assert ((masks[0] == 0).float().mean(), masks[0].mean()) == pytest.approx((0.1, 1), abs=0.005)
    assert torch.equal(masks[0], masks[1])
    assert not torch.equal(masks[0], masks[2])


@pytest.mark.parametrize(("name", "value"), [("bica_maml", 2.0979e-3), ("distilbert_maml", 1.3207e-2)])
def test_cov_score_of_the_authors_features(public_data, name, value):
    assert scores.cov_score(np.load(public_data / "cov_score" / f"{name}.npy")) == pytest.approx(value, rel=5e-5)


def test_scores_that_can_be_checked_on_paper():
    features = np.array([[0.0, 0, 7], [2, -4, 7]])
    assert (scores.cov_score(features), scores.correlation(features)) == pytest.approx(((2 + 4 + 4 + 8) / 9, 1))
    labels, predicted = np.array([[1, 1], [0, 0]]), np.array([[1, 0], [0, 0]])
    assert scores.batch_f1(labels, predicted, 2) == pytest.approx((2 / 3 + 4 / 5) / 2)
    assert scores.batch_f1(labels, predicted, 1) == pytest.approx((1 / 3 + 1) / 2)
