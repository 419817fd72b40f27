import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import sweeper
from sweeper.fewshot import stages
from tests.conftest import topic_rows, write
from tests.fewshot.conftest import mean

FAMILIES = ["bica", "distilbert", "encoder", "matching", "frozen", "tfidf"]


@pytest.mark.parametrize("model", FAMILIES)
def test_shuffled_labels_score_at_chance(train, model):
    write("many.csv", "text,label\n" + "".join(f"{text},{label}\n" for text, label in topic_rows(12, 300)))
    answer = train(model, "data=many.csv", "data.shuffle_labels=true", "eval.batches=20")
    assert mean(answer) == pytest.approx(1 / 3 if model == "matching" else 0.5, abs=0.05)


@pytest.mark.parametrize(
    ("model", "more", "least"),
    [
        ("bica", ["train.batches=40", "train.lr=0.01"], 0.75),
        ("matching", ["episode.shots=3", "model.fce=false"], 0.7),
        ("tfidf", ["episode.support=1"], 0.7),
        ("tfidf", ["episode.ways=3", "episode.shots=3", "model.head=ridge"], 0.9),
    ],
)
def test_real_labels_are_learnt(train, model, more, least):
    assert mean(train(model, *more)) > least


def test_a_frozen_encoder_encodes_each_text_once(train, monkeypatch, trials_in_this_process):
    first = train("frozen", "seeds=2")
    assert first.json["cells"][0]["metrics"]["test/acc"]["low"] < mean(first)
    monkeypatch.setattr("sweeper.fewshot.models.frozen.Encodings._encode", lambda *_, **__: pytest.fail("encoded"))
    sys.modules["sweeper.fewshot.models.frozen"]._blocks.cache_clear()
    assert train("frozen", "model.head=ridge").counts == (1, 0)


def test_training_stops_early_and_tests_its_best_epoch(train):
    answer = train("sn", "learner=naive", "train.epochs=100", "train.patience=2", "train.lr=0.05")
    (record,) = Path("sweeps/ledger/0/trials").glob("*/*.json")
    curve = [point[1]["val/f1"] for point in json.loads(record.read_text())["content"]["outcome"]["curve"]]
    assert mean(answer, "val/f1") == max(curve)
    assert mean(answer, "epochs") == curve.index(max(curve)) + 1 == len(curve) - 2


def test_a_search_trial_never_scores_the_test_classes(train):
    train("bica", "search=lr_steps", "search.trials=2")
    trials = sweeper.load().trials
    assert trials["test/acc"].notna().tolist() == [False, False, True]


def test_divergence_is_a_failure_not_chance(train, trials_in_this_process):
    assert "Diverged" in train("bica", "train.inner_lr=1e30", expect=1).text


@pytest.mark.parametrize(
    ("model", "more"),
    [
        *((model, "") for model in ("bica", "distilbert", "bert/electra", "encoder", "matching")),
        ("distilbert", "model.train_layers=0 train.shared_tasks=4"),
        ("distilbert", "model.train_layers=1 model.lora_rank=2"),
    ],
)
def test_resuming_from_a_checkpoint_changes_nothing(train, monkeypatch, trials_in_this_process, model, more):
    words = ["train.epochs=3", *more.split()]
    calm = train(model, *words, "out=calm")
    monkeypatch.setattr(stages, "CHECKPOINT_SECONDS", 0)
    epochs, real = [], stages.training_episodes

    def training_episodes(corpus, config, seed, epoch):
        epochs.append(epoch)
        if epochs == [1, 2]:
            raise OSError("power cut")
        return real(corpus, config, seed, epoch)

    monkeypatch.setattr(stages, "training_episodes", training_episodes)
    train(model, *words, expect=1)
    assert train(model, *words).json["cells"] == calm.json["cells"]
    assert epochs == [1, 2, 2, 3]


@pytest.mark.parametrize("model", [*FAMILIES, "sn", "bert_prompt", "matching/bert"])
def test_an_export_reproduces_its_score_and_labels_new_classes(train, cli, model):
    special = {"sn": ["learner=finetune"], "bica": ["keep.gb=0"]}
    answer = train(model, *special.get(model, []))
    exported = cli("export", "--to", "away")
    assert ("training them again" in exported.text) == (model == "bica")
    shutil.rmtree("sweeps")
    assert cli("predict", "away", "--test").json["test/acc"] == mean(answer)
    write(
        "support.csv",
        "text,label\nred apple pie,fruit\ngreen apple tart,fruit\nfast diesel car,=car\nslow diesel van,=car\n",
    )
    write("texts.txt", "apple pie\n\ndiesel van\n")
    found = cli("predict", "away", "--support", "support.csv", "texts.txt").json["predictions"]
    assert [row["text"] for row in found] == ["apple pie", "", "diesel van"]
    assert (found[1]["label"], sum(found[0]["scores"].values())) == (None, pytest.approx(1))
    if model in ("tfidf", "matching", "sn"):  # the others are too briefly trained to know anything
        assert [row["label"] for row in found] == ["fruit", None, "=car"]


def test_the_export_is_the_best_on_validation_and_runs_in_a_new_process(train, cli, tiny, monkeypatch):
    shutil.copy(tiny / "vectors.txt", "v.txt")
    train("bica", "model.vectors=v.txt", "learner=naive,maml", "episode.support=2,4", "seeds=2")
    assert "Choose one with --cell" in cli("export", expect=2).text
    cli("export", "--cell", "episode.support=2", "--to", "away")
    notes = write("away/notes.txt", "mine")
    about = cli("export", "--cell", "episode.support=4", "--to", "away").json
    assert notes.exists()
    trials = sweeper.load().trials.query("`episode.support` == 4")
    best = trials[trials.learner == trials.groupby("learner")["val/acc"].mean().idxmax()]
    assert (about["axes"]["learner"], about["metrics"]["val/acc"]) == (best.learner.iloc[0], best["val/acc"].max())
    shutil.rmtree("sweeps")
    Path("v.txt").unlink()
    monkeypatch.setenv("SWEEPER_CACHE", "empty")
    done = subprocess.run(
        [sys.executable, "-m", "sweeper", "predict", "away", "--test", "--json"], capture_output=True, check=True
    )
    assert json.loads(done.stdout)["test/acc"] == about["metrics"]["test/acc"]
    frame = pd.DataFrame(topic_rows(2, 3), columns=["Text", "Label"])
    assert [found.text for found in sweeper.predict("away", frame, frame)] == frame.Text.tolist()
    assert len(sweeper.predict("away", topic_rows(2, 3), iter(["a", "b"]))) == 2
    assert sweeper.predict("away", {"only": ["t1w0 t1w1"]}, ["t1w0"])[0].scores.keys() == {"only"}


@pytest.mark.parametrize(
    ("model", "axis", "figures"),
    [
        (
            "distilbert",
            ["model.heads=2,4", "episode.support=2,4"],
            {"cov_score", "f1_by_support", "adaptation", "features_distilbert_maml"},
        ),
        ("matching", [], {"attention", "embedding"}),
    ],
)
def test_the_papers_figures_are_drawn(train, cli, monkeypatch, model, axis, figures):
    folder = train(model, *axis).dir
    monkeypatch.undo()
    cli("report", folder)
    assert figures <= {path.stem for path in (folder / "figures").glob("*.pdf")}
    assert "could not be drawn" not in (folder / "report.html").read_text()
