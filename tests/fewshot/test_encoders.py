"""Hub encoders: their own pooling, their training, what is cached, prototypes on them, and what is refused."""

import functools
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
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

from sweeper.fewshot.check import as_pretrained
from sweeper.fewshot.data.words import Texts
from sweeper.fewshot.models import blocks, encoder
from sweeper.fewshot.stages import configure
from sweeper.fewshot.trainer import Trainer
from tests.conftest import topic_rows, write
from tests.fewshot.conftest import configured, gradients, mean, tiny_params

ARCHITECTURES = ["bert", "distilbert", "roberta", "mpnet", "modernbert", "electra"]
UNTRAINED = {"frozen": {}, "encoder": {"model__train_layers": 0}}
"""These settings leave all layers of each model frozen."""


@functools.cache
def load_with_transformers(folder, **changes):
    """Return a folder's tokenizer and network."""
    return hf.AutoTokenizer.from_pretrained(folder), hf.AutoModel.from_pretrained(folder, **changes).requires_grad_(
        False
    )


def token_vectors(folder, texts, layers=None, **changes):
    """Return the token vectors of each text after so many layers, computed by transformers alone."""
    tokenizer, network = load_with_transformers(folder, **changes)
    vectors = []
    for text in texts:
        output = network(tokenizer(text, return_tensors="pt").input_ids, output_hidden_states=True)
        hidden = output.hidden_states[layers] if layers else output.last_hidden_state
        vectors.append(hidden[0])
    return vectors


def strings(trainer, texts):
    """Return the texts that have these indices."""
    return [trainer.model.texts.texts[text] for text in texts]


def features(trainer, texts):
    """Return the model's features of the texts, without the factor that the temperature brings."""
    model = trainer.model
    return model.score(model.weights(texts), texts).features.detach() * model.config.model.temperature**0.5


def scores(trainer, episodes):
    """Return the scores of the episodes' queries."""
    return trainer.scores(episodes, trainer.config.eval)[0]


def sentence_model(source, pooling, dense=False):
    """Copy an encoder into a folder as sentence-transformers saves one, and return that folder."""
    folder = Path(shutil.copytree(source, "sentences")).resolve()
    modules = {"": "Transformer", "1_Pooling": "Pooling"}
    write(folder / "1_Pooling/config.json", json.dumps({"word_embedding_dimension": 16, **pooling}))
    if dense:
        modules["2_Dense"] = "Dense"
        tanh = "torch.nn.modules.activation.Tanh"
        config = {"in_features": 16, "out_features": 6, "bias": True, "activation_function": tanh}
        write(folder / "2_Dense/config.json", json.dumps(config))
        weights = {"linear.weight": torch.randn(6, 16), "linear.bias": torch.randn(6)}
        save_file(weights, folder / "2_Dense/model.safetensors")
    modules["3_Normalize"] = "Normalize"
    listing = [
        {"name": kind, "path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in modules.items()
    ]
    write(folder / "modules.json", json.dumps(listing))
    return folder


@pytest.mark.parametrize("trained", [0, 1, 2])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_features_are_the_mean_of_transformers_own_vectors(build, tiny, architecture, trained):
    trainer, episodes = build(f"encoder/{architecture}", model__train_layers=trained)
    texts = episodes.query[0]
    expected = [vectors.mean(0) for vectors in token_vectors(tiny / architecture, strings(trainer, texts))]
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
    texts = episodes.query[0]
    expected = torch.stack([pool(vectors) for vectors in token_vectors(folder, strings(trainer, texts))])
    torch.testing.assert_close(features(trainer, texts), expected / expected.norm(dim=1, keepdim=True))


def test_its_dense_layer_is_used_trained_and_exported(build, train, cli, tiny):
    folder = sentence_model(tiny / "bert", {"pooling_mode_cls_token": True}, dense=True)
    trainer, episodes = build("encoder", model__encoder=str(folder))
    dense = load_file(folder / "2_Dense/model.safetensors")
    (vectors,) = token_vectors(folder, strings(trainer, episodes.query[0, :1]))
    expected = torch.tanh(dense["linear.weight"] @ vectors[0] + dense["linear.bias"])
    torch.testing.assert_close(features(trainer, episodes.query[0])[0], expected / expected.norm())
    answer = train("encoder", f"model.encoder={folder}", "train.lr=0.01")
    cli("export", "--to", "away")
    shutil.rmtree(folder)
    assert not torch.equal(load_file("away/model.safetensors")["dense.0.weight"], dense["linear.weight"])
    assert cli("predict", "away", "--test").json["test/acc"] == mean(answer)


@pytest.mark.integration
def test_minilm_gives_the_similarities_in_the_quickstart_of_sentence_transformers():
    texts = Texts(["The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."])
    trainer = Trainer(configure(as_pretrained("sentence-transformers/all-MiniLM-L6-v2")), texts, 0)
    found = features(trainer, np.arange(3))
    assert (found @ found.T)[np.triu_indices(3)].tolist() == pytest.approx([1, 0.6660, 0.1046, 1, 0.1411, 1], abs=1e-4)


@pytest.mark.parametrize("model", ["frozen", "encoder"])
def test_layers_and_heads_apply(build, tiny, model):
    trainer, episodes = build(model, model__layers=1, model__heads=2, **UNTRAINED[model])
    text = episodes.query[0, :1]
    if model == "encoder":
        (found,) = features(trainer, text) * 16**0.5
    else:
        (found,) = torch.from_numpy(trainer.model.vectors(text))
    _, corpus = configured(tiny_params(tiny, model))
    (with_two_heads,) = token_vectors(tiny / "bert", [corpus.texts[text[0]]], layers=1, num_attention_heads=2)
    (with_four_heads,) = token_vectors(tiny / "bert", [corpus.texts[text[0]]], layers=1)
    torch.testing.assert_close(found, with_two_heads.mean(0))
    assert not torch.allclose(found, with_four_heads.mean(0), atol=1e-3)


@pytest.mark.parametrize("model", ["frozen", "encoder"])
@pytest.mark.parametrize(
    "episode", [{"episode__ways": 3, "episode__shots": 4}, {"episode__draw": "paper"}, {"episode__kind": "classify"}]
)
def test_proto_on_a_frozen_encoder_is_scikit_learns_nearest_centroid(build, tiny, model, episode):
    trainer, episodes = build(model, learner="proto", **episode, **UNTRAINED[model])

    def mean_vectors(texts):
        return np.stack([vectors.mean(0) for vectors in token_vectors(tiny / "bert", strings(trainer, texts))])

    supports, support_labels = episodes.support, episodes.support_labels
    if "episode__draw" in episode:
        supports, support_labels = episodes.support_with_reference()
    expected = []
    for support, labels, query in zip(supports, support_labels, episodes.query):
        expected.append(NearestCentroid().fit(mean_vectors(support), labels).predict(mean_vectors(query)))
    np.testing.assert_array_equal(scores(trainer, episodes).argmax(-1), expected)


def test_unbiased_prototypes_favour_neither_class_and_so_gain_nothing_from_the_papers_draw(train):
    write("many.csv", "text,label\n" + "".join(f"{text},{label}\n" for text, label in topic_rows(12, 200)))
    words = ("data=many.csv", "data.shuffle_labels=true", "episode.draw=paper", "eval.batches=200", "learner=proto")
    cells = train("frozen", *words, "learner.unbiased=false,true").json["cells"]
    plain, unbiased = (cell["metrics"]["test/acc"]["mean"] for cell in cells)
    assert plain < 0.485
    assert unbiased == pytest.approx(0.5, abs=0.012)


def test_a_missing_negative_prototype_is_the_mean_of_the_background(build):
    trainer, episodes = build("encoder", model__train_layers=0, episode__support=1)
    episodes = replace(episodes[:1], support_labels=np.array([[1]]))
    negative = features(trainer, trainer.model.background).mean(0)
    positive = features(trainer, np.append(episodes.support, episodes.reference)).mean(0)
    queries = features(trainer, episodes.query[0])
    distances = torch.cdist(queries, torch.stack([negative, positive])).square() / trainer.config.model.temperature
    np.testing.assert_allclose(np.diff(scores(trainer, episodes)[0]), -np.diff(distances), atol=1e-4)


def test_only_the_top_layers_train_and_the_others_run_once_a_text(build, monkeypatch):
    def new_model():
        return build("encoder", model__train_layers=1, model__max_tokens=31)

    trainer, episodes = new_model()
    names = set(trainer.model.snapshot()["weights"])
    assert len(names) == 16
    assert all(".layer.0." in name for name in names)
    expected = gradients(trainer, episodes)

    with monkeypatch.context() as patch:
        patch.setattr(encoder.Encoder, "_run_frozen_layers", lambda *_: pytest.fail("The frozen layers ran again."))
        encoder._blocks.cache_clear()
        torch.testing.assert_close(gradients(*new_model()), expected, atol=0, rtol=0)

    # A file, and then a support set too, are too large for memory.
    for limit in ("MOST_CACHED_BYTES", "MOST_TEXTS_IN_GRAPH"):
        monkeypatch.setattr(encoder, limit, 0)
        torch.testing.assert_close(gradients(*new_model()), expected, atol=1e-5, rtol=1e-3)


def test_a_new_encoder_has_dropout_from_its_first_step(build):
    """A trial builds a new model both when it starts and when it resumes."""
    built, episodes = build("encoder", model__dropout=0.3)
    trainer = Trainer(built.config, built.model.texts, 0)
    assert all(module.training for module in trainer.model.modules())

    def loss(seed):
        torch.manual_seed(seed)
        return trainer.backward(episodes).item()

    first = loss(0)
    assert loss(1) != first
    scores(trainer, episodes)  # validation comes between two epochs
    assert loss(0) == first


def test_recomputed_activations_get_the_same_dropout_on_any_device(build, monkeypatch):
    trainer, episodes = build("encoder", double=True, model__dropout=0.3)
    trainer.model.train()
    torch.manual_seed(0)
    expected = gradients(trainer, episodes)
    devices = []

    def watched_checkpoint(function, *arguments, **options):
        # Torch saves a GPU's random state only if it finds one of that GPU's tensors among the arguments.
        devices.append({leaf.device for leaf in tree_leaves(arguments) if torch.is_tensor(leaf)})
        return checkpoint(function, *arguments, **options)

    monkeypatch.setattr(encoder, "checkpoint", watched_checkpoint)
    monkeypatch.setattr(encoder, "MOST_TEXTS_IN_GRAPH", 0)
    torch.manual_seed(0)
    torch.testing.assert_close(gradients(trainer, episodes), expected)
    assert devices
    assert all(found == {trainer.model.device} for found in devices)


def test_training_one_model_leaves_the_next_as_pretrained(build):
    trainer, episodes = build("encoder", train__lr=0.01)
    before = scores(trainer, episodes)
    trainer.step(episodes)
    assert np.abs(scores(trainer, episodes) - before).max() > 0.01
    next_trainer, _ = build("encoder")
    np.testing.assert_array_equal(scores(next_trainer, episodes), before)


def test_with_a_lora_rank_only_low_rank_updates_train(build):
    whole, episodes = build("encoder", model__train_layers=1)
    trainer, _ = build("encoder", model__train_layers=1, model__lora_rank=2, train__lr=0.01)
    pretrained_scores = scores(whole, episodes)
    np.testing.assert_allclose(scores(trainer, episodes), pretrained_scores, atol=1e-5)

    weights = trainer.model.snapshot()["weights"]
    assert {name.rpartition(".")[2] for name in weights} == {"down", "up"}
    # Four layers of 16 × 16, and two of 16 × 24.
    assert sum(weight.numel() for weight in weights.values()) == 2 * (4 * (16 + 16) + 2 * (16 + 24))
    trainer.step(episodes)
    assert np.abs(scores(trainer, episodes) - pretrained_scores).max() > 0.01
    np.testing.assert_array_equal(scores(build("encoder", model__train_layers=1)[0], episodes), pretrained_scores)


@pytest.mark.usefixtures("trials_in_this_process")
@pytest.mark.parametrize("model", ["frozen", "encoder", "matching/bert"])
def test_encoding_a_large_file_shows_progress(train, monkeypatch, model):
    monkeypatch.setattr(blocks, "PROGRESS_SECONDS", 0)
    monkeypatch.setattr(blocks, "BLOCK", 16)
    # Each case gets texts of its own, which are not in the cache yet.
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
        for name in ("tokenizer.json", "vocab.txt"):
            (folder / name).unlink(missing_ok=True)
    elif fault == "empty tokenizer":
        vocabulary = write("empty/vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]")
        hf.BertTokenizerFast.from_pretrained(vocabulary.parent).save_pretrained(folder)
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


@pytest.mark.parametrize(("model", "mentioned"), [("bert/roberta", True), ("bert", False), ("encoder/roberta", False)])
def test_a_pooler_that_starts_at_random_is_mentioned(train, model, mentioned):
    assert ("without a pooler" in train(model, "--dry-run").text) == mentioned


@pytest.mark.parametrize(
    ("model", "more"),
    [
        ("bert", ["model.layers=1,2"]),
        ("bert_prompt", ["model.layers=1,2"]),
        ("encoder", ["model.layers=1,2"]),
        ("matching", []),
    ],
)
def test_modernbert_runs(train, model, more):
    assert 0.1 < mean(train(f"{model}/modernbert", *more)) < 1


def test_prototypes_tell_apart_features_that_differ_in_their_last_digits(build, monkeypatch):
    trainer, episodes = build("encoder", model__train_layers=0, episode__ways=3, episode__shots=2)
    expected = scores(trainer, episodes).argmax(-1)
    finish = trainer.model._finish
    monkeypatch.setattr(trainer.model, "_finish", lambda pooled: 3 + 1e-3 * finish(pooled))
    np.testing.assert_array_equal(scores(trainer, episodes).argmax(-1), expected)
