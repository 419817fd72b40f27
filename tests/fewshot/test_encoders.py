"""Hub encoders: their own pooling, what is cached, prototypes on them, and what is refused."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from sklearn.neighbors import NearestCentroid

from sweeper.fewshot.models import blocks, depths, encoder, packed
from tests.conftest import topic_rows, write
from tests.fewshot.conftest import configured, gradients, mean, tiny_params

ARCHITECTURES = ["bert", "distilbert", "roberta", "mpnet", "modernbert", "electra"]


def token_vectors(folder, text, layers=None, **changes):
    """By transformers alone."""
    inputs = hf.AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt").input_ids
    found = hf.AutoModel.from_pretrained(folder, **changes)(inputs, output_hidden_states=True)
    return (found.hidden_states[layers] if layers else found.last_hidden_state)[0].detach()


def features(trainer, texts):
    """Without the factor that the temperature brings."""
    model = trainer.model
    return model.score(model.weights(texts), texts).features.detach() * model.config.model.temperature**0.5


def sentence_model(source, pooling, dense=False):
    """A folder as sentence-transformers saves one."""
    folder = Path(shutil.copytree(source, "sentences")).resolve()
    write(folder / "1_Pooling/config.json", json.dumps(pooling))
    if dense:
        shape = {"in_features": 16, "out_features": 6, "bias": True}
        write(
            folder / "2_Dense/config.json",
            json.dumps(shape | {"activation_function": "torch.nn.modules.activation.Tanh"}),
        )
        save_file(
            {"linear.weight": torch.randn(6, 16), "linear.bias": torch.randn(6)}, folder / "2_Dense/model.safetensors"
        )
    parts = [
        ("", "Transformer"),
        ("1_Pooling", "Pooling"),
        *[("2_Dense", "Dense")] * dense,
        ("3_Normalize", "Normalize"),
    ]
    write(
        folder / "modules.json",
        json.dumps([{"path": p, "type": f"sentence_transformers.models.{t}"} for p, t in parts]),
    )
    return folder


@pytest.mark.parametrize("trained", [0, 1, 2])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_features_are_the_mean_of_transformers_own_vectors(build, tiny, architecture, trained):
    trainer, episodes = build(f"encoder/{architecture}", model__train_layers=trained)
    texts = episodes.query[0]
    expected = [token_vectors(tiny / architecture, trainer.model.texts.texts[text]).mean(0) for text in texts]
    torch.testing.assert_close(features(trainer, texts) * 16**0.5, torch.stack(expected), atol=2e-5, rtol=0)


@pytest.mark.parametrize("trained", [0, 1])
@pytest.mark.parametrize(
    ("config", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda x: x[0]),
        ({"pooling_mode": "max"}, lambda x: x.amax(0)),
        ({"pooling_mode": "lasttoken"}, lambda x: x[-1]),
        ({"pooling_mode_weightedmean_tokens": True}, lambda x: torch.arange(1.0, len(x) + 1) @ x),
        (
            {"pooling_mode_mean_sqrt_len_tokens": True, "pooling_mode_mean_tokens": True},
            lambda x: torch.cat([x.mean(0), x.sum(0) / len(x) ** 0.5]),
        ),
    ],
)
def test_a_sentence_encoder_pools_its_own_way(build, tiny, config, pool, trained):
    folder = sentence_model(tiny / "bert", config)
    trainer, episodes = build("encoder", model__encoder=str(folder), model__train_layers=trained)
    expected = torch.stack([pool(token_vectors(folder, trainer.model.texts.texts[text])) for text in episodes.query[0]])
    torch.testing.assert_close(features(trainer, episodes.query[0]), expected / expected.norm(dim=1, keepdim=True))


def test_its_dense_layer_is_used_trained_and_exported(build, train, cli, tiny):
    folder = sentence_model(tiny / "bert", {"pooling_mode_cls_token": True}, dense=True)
    trainer, episodes = build("encoder", model__encoder=str(folder))
    dense = load_file(folder / "2_Dense/model.safetensors")
    first = token_vectors(folder, trainer.model.texts.texts[episodes.query[0, 0]])[0]
    expected = torch.tanh(dense["linear.weight"] @ first + dense["linear.bias"])
    torch.testing.assert_close(features(trainer, episodes.query[0])[0], expected / expected.norm())
    answer = train("encoder", f"model.encoder={folder}", "train.lr=0.01")
    cli("export", "--to", "away")
    shutil.rmtree(folder)
    assert not torch.equal(load_file("away/model.safetensors")["dense.0.weight"], dense["linear.weight"])
    assert cli("predict", "away", "--test").json["test/acc"] == mean(answer)


def test_minilm_gives_the_similarities_that_its_makers_publish(build):
    """The example of Sentence Transformers' quickstart."""
    from sweeper.fewshot.check import as_pretrained
    from sweeper.fewshot.data.words import Texts
    from sweeper.fewshot.stages import configure
    from sweeper.fewshot.trainer import Trainer

    texts = Texts(["The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."])
    found = features(
        Trainer(configure(as_pretrained("sentence-transformers/all-MiniLM-L6-v2")), texts, 0), np.arange(3)
    )
    assert (found @ found.T)[np.triu_indices(3)].tolist() == pytest.approx([1, 0.6660, 0.1046, 1, 0.1411, 1], abs=1e-4)


@pytest.mark.parametrize("model", ["frozen", "encoder"])
def test_layers_and_heads_apply(build, tiny, model):
    more = {"model__train_layers": 0} if model == "encoder" else {}
    trainer, episodes = build(model, model__layers=1, model__heads=2, **more)
    text = episodes.query[0, :1]
    found = features(trainer, text) * 4 if more else torch.from_numpy(trainer.model.vectors(text))
    words = configured(tiny_params(tiny, model))[1].texts[text[0]]
    torch.testing.assert_close(found[0], token_vectors(tiny / "bert", words, 1, num_attention_heads=2).mean(0))
    assert not torch.allclose(found[0], token_vectors(tiny / "bert", words, 1).mean(0), atol=1e-3)


@pytest.mark.parametrize("model", ["frozen", "encoder"])
@pytest.mark.parametrize(
    "episode", [{"episode__ways": 3, "episode__shots": 4}, {"episode__draw": "paper"}, {"episode__kind": "classify"}]
)
def test_proto_on_a_frozen_encoder_is_scikit_learns_nearest_centroid(build, tiny, model, episode):
    trainer, episodes = build(
        model, learner="proto", **episode, **({"model__train_layers": 0} if model == "encoder" else {})
    )
    tokenizer, network = hf.AutoTokenizer.from_pretrained(tiny / "bert"), hf.AutoModel.from_pretrained(tiny / "bert")

    def vectors(texts):
        inputs = (tokenizer(trainer.model.texts.texts[text], return_tensors="pt") for text in texts)
        return np.stack([network(**one)[0][0].mean(0).detach() for one in inputs])

    known = (
        episodes.support_with_reference() if "episode__draw" in episode else (episodes.support, episodes.support_labels)
    )
    expected = [NearestCentroid().fit(vectors(s), y).predict(vectors(q)) for s, y, q in zip(*known, episodes.query)]
    np.testing.assert_array_equal(trainer.scores(episodes, trainer.config.eval)[0].argmax(-1), expected)


def test_unbiased_prototypes_favour_neither_class_and_so_gain_nothing_from_the_papers_draw(train):
    write("many.csv", "text,label\n" + "".join(f"{text},{label}\n" for text, label in topic_rows(12, 200)))
    words = ("data=many.csv", "data.shuffle_labels=true", "episode.draw=paper", "eval.batches=200", "learner=proto")
    plain, unbiased = (
        cell["metrics"]["test/acc"]["mean"]
        for cell in train("frozen", *words, "learner.unbiased=false,true").json["cells"]
    )
    assert plain < 0.485
    assert unbiased == pytest.approx(0.5, abs=0.012)


def test_a_missing_negative_prototype_is_the_mean_of_the_background(build):
    trainer, episodes = build("encoder", model__train_layers=0, episode__support=1)
    episodes = replace(episodes[:1], support_labels=np.array([[1]]))
    groups = [trainer.model.background, np.append(episodes.support, episodes.reference)]
    means, queries = torch.stack([features(trainer, g).mean(0) for g in groups]), features(trainer, episodes.query[0])
    distances = torch.cdist(queries, means).square() / trainer.config.model.temperature
    np.testing.assert_allclose(
        np.diff(trainer.scores(episodes, trainer.config.eval)[0][0]), -np.diff(distances), atol=1e-4
    )


def test_only_the_top_layers_train_and_the_others_run_once_a_text(build, monkeypatch):
    trainer, episodes = build("encoder", model__train_layers=1, model__max_tokens=31)
    names = set(trainer.model.snapshot()["weights"])
    assert len(names) == 16
    assert all(".layer.0." in name for name in names)
    expected = gradients(trainer, episodes)
    monkeypatch.setattr(encoder.Encoder, "_encode", None)
    encoder._blocks.cache_clear()
    torch.testing.assert_close(
        gradients(*build("encoder", model__train_layers=1, model__max_tokens=31)), expected, atol=0, rtol=0
    )
    monkeypatch.undo()
    for limit in ("MOST_KEPT", "MOST_IN_GRAPH"):  # the ways of a file, and of a support set, too large for memory
        monkeypatch.setattr(encoder, limit, 0)
        torch.testing.assert_close(
            gradients(*build("encoder", model__train_layers=1, model__max_tokens=31)), expected, atol=1e-5, rtol=1e-3
        )


def test_training_one_model_leaves_the_next_as_pretrained(build):
    trainer, episodes = build("encoder", train__lr=0.01)
    before = trainer.scores(episodes, trainer.config.eval)[0]
    trainer.step(episodes)
    assert np.abs(trainer.scores(episodes, trainer.config.eval)[0] - before).max() > 0.01
    np.testing.assert_array_equal(build("encoder")[0].scores(episodes, trainer.config.eval)[0], before)


def test_one_pass_serves_every_depth_with_the_digits_that_each_gives_alone(build, monkeypatch, here):
    def scores(layers, cache, **more):
        monkeypatch.setenv("SWEEPER_CACHE", str(here / cache))
        trainer, episodes = build("distilbert", learner="proto", model__layers=layers, **({"train__epochs": 0} | more))
        return trainer.scores(episodes, trainer.config.eval)[0]

    alone, deep = scores(1, "a"), scores(2, "b")
    np.testing.assert_array_equal(scores(2, "a"), deep)
    np.testing.assert_allclose(scores(1, "a", train__epochs=1), alone, atol=1e-4)
    assert not np.allclose(scores(1, "a", model__heads=2), alone, atol=1e-3)
    monkeypatch.setattr(packed, "_layers", None)
    np.testing.assert_array_equal(scores(1, "b"), alone)
    monkeypatch.setattr(depths, "MOST_BYTES", 5000)
    depths._trim()
    assert 0 < sum(path.stat().st_size for path in here.glob("b/depths/*.pack")) <= 5000


@pytest.mark.parametrize("model", ["frozen", "encoder", "matching/bert"])
def test_encoding_a_large_file_shows_progress(train, monkeypatch, model):
    monkeypatch.setattr(blocks, "PROGRESS_SECONDS", 0)
    monkeypatch.setattr(blocks, "BLOCK", 16)
    write("own.csv", "text,label\n" + "".join(f"{text} {len(model)},{label}\n" for text, label in topic_rows()))
    lines = [line for line in train(model, "data=own.csv").text.splitlines() if line.startswith("Encoding")]
    assert len(lines) > 3
    assert lines[0].endswith(": 0% done.")


@pytest.mark.parametrize("model", ["frozen", "encoder", "bert", "matching/bert"])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("no tokenizer", "has no tokenizer files"),
        ("empty tokenizer", "its tokenizer has 0 words"),
        ("layer.1.", "16 weights are missing"),
        ("word_embeddings", "1 weights are missing"),
        ("cut short", "does not load"),
        ("decoder", "is a decoder"),
    ],
)
def test_an_encoder_that_would_score_wrongly_is_refused_before_any_work(train, tiny, model, fault, message):
    folder = Path(shutil.copytree(tiny / ("llama" if fault == "decoder" else "bert"), "faulty"))
    weights = folder / "model.safetensors"
    if fault == "no tokenizer":
        (folder / "tokenizer.json").unlink()
    elif fault == "empty tokenizer":
        hf.BertTokenizer().save_pretrained(folder)
    elif fault == "cut short":
        weights.write_bytes(weights.read_bytes()[:-100])
    else:
        kept = {name: value.clone() for name, value in load_file(weights).items() if fault not in name}
        save_file(kept, weights, {"format": "pt"})
    assert message in train(model, "model.encoder=faulty", expect=2).text
    assert not Path("sweeps").exists()


@pytest.mark.parametrize(
    ("model", "more", "message"),
    [
        ("bert_prompt/mpnet", [], "a checkpoint that has its masked-word head"),
        ("encoder/albert", [], "Use model.train_layers=0"),
        ("encoder", ["model.train_layers=3"], "has 2 layers"),
        ("encoder", ["model.train_layers=0"], "no layer of the encoder trains"),
        ("encoder/mpnet", ["model.heads=2"], "can be re-split"),
    ],
)
def test_what_an_encoder_cannot_do_is_refused(train, model, more, message):
    assert message in train(model, *more, expect=2).text


def test_a_pooler_that_starts_at_random_is_mentioned(train):
    assert [
        "without a pooler" in train(model, "--dry-run").text for model in ("bert/roberta", "bert", "encoder/roberta")
    ] == [True, False, False]


@pytest.mark.parametrize("model", ["bert", "bert_prompt", "encoder", "matching"])
def test_modernbert_runs(train, model):
    layers = ["model.layers=1,2"] * (model != "matching")
    assert 0.1 < mean(train(f"{model}/modernbert", *layers)) < 1


def test_prototypes_tell_apart_features_that_differ_in_their_last_digits(build, monkeypatch):
    trainer, episodes = build("encoder", model__train_layers=0, episode__ways=3, episode__shots=2)
    expected = trainer.scores(episodes, trainer.config.eval)[0].argmax(-1)
    finish = trainer.model._finish
    monkeypatch.setattr(trainer.model, "_finish", lambda pooled: 3 + 1e-3 * finish(pooled))
    np.testing.assert_array_equal(trainer.scores(episodes, trainer.config.eval)[0].argmax(-1), expected)
