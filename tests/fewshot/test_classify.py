"""Classifying with the same classes in training and test, splitting classes by name, and `predict`'s scores."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, f1_score

import sweeper
from sweeper.fewshot import objective
from sweeper.fewshot.episodes import draw
from sweeper.fewshot.episodes.classify import held_out_by_fold
from sweeper.trial import Context, Params, items_attachment
from tests.conftest import topic_rows, write
from tests.fewshot.conftest import MemoryTrial, configured, mean

ROWS = topic_rows(4, 40)
FEW = ROWS[0:8] + ROWS[40:48] + ROWS[80:88] + ROWS[120:128]
"""Each class has eight training examples."""
TEST = ROWS[20:40] + ROWS[62:80] + ROWS[108:120] + ROWS[154:160] + [ROWS[39]]
"""The classes are of unequal size, and one row comes twice."""


def save(name, rows, header="text,label"):
    """Write the rows as a CSV file."""
    return write(name, header + "\n" + "".join(",".join(row) + "\n" for row in rows))


@pytest.fixture
def files(here):
    """Write a training and a test file, and return the settings that name them."""
    save("few.csv", FEW)
    save("test.csv", TEST)
    return "data=few.csv", "data.test=test.csv"


def episodes(split, seed=0, data="few.csv", test="test.csv", shots=None, folds=None):
    """Return the support sets and the query sets of a split's episodes, each as sorted `(text, label)` pairs."""
    settings = {"model": "tfidf", "data": data, "episode.kind": "classify", "data.test": test, "episode.shots": shots}
    settings["episode.folds"] = folds
    config, corpus = configured({key: value for key, value in settings.items() if value is not None})
    drawn = draw(corpus, config.episode, split, 99, seed)

    def examples(texts, labels):
        return sorted((corpus.texts[text], corpus.classes[label]) for text, label in zip(texts, labels))

    supports = list(map(examples, drawn.support, drawn.support_labels))
    queries = list(map(examples, drawn.query, drawn.query_labels))
    return supports, queries


def test_a_seed_draws_its_shots_and_scores_the_whole_test_file(files):
    (support,), (query,) = episodes("test", shots=3)
    assert query == sorted(TEST)
    assert [label for _, label in support] == [f"topic{n}" for n in range(4) for _ in range(3)]
    assert set(support) < set(episodes("test", shots=5)[0][0]) < set(FEW)
    assert support != episodes("test", 1, shots=3)[0][0]
    assert episodes("val", shots=3) == ([support], [sorted(set(FEW) - set(support))])


def test_with_every_example_drawn_validation_is_by_folds(files):
    assert episodes("test")[0] == [sorted(FEW)]
    supports, queries = episodes("val")
    assert sorted(row for fold in queries for row in fold) == sorted(FEW)
    assert [sorted(support + query) for support, query in zip(supports, queries)] == [sorted(FEW)] * 4


def test_a_folders_own_splits_are_kept_and_a_lone_file_gives_up_a_fifth(files):
    for name, rows in {"train": FEW, "dev": ROWS[10:12], "test": TEST}.items():
        save(f"set/{name}.csv", rows)
    assert episodes("val", data="set", test=None)[1] == [sorted(ROWS[10:12])]
    assert episodes("test", data="set", test=None)[1] == [sorted(TEST)]
    save("all.csv", ROWS)
    (support,), (query,) = episodes("test", data="all.csv", test=None, shots=32)
    assert len(query) == 32
    assert sorted(support + query) == sorted(ROWS)


def test_four_classes_of_eight_examples_from_launch_to_labels(files, launch, cli, tiny):
    words = ("model=encoder,frozen,tfidf", "learner=proto,finetune,protomaml,anil", f"model.encoder={tiny / 'bert'}")
    answer = launch(*files, *words, "seeds=1", "eval.lr=0.003", "resources.cpus=1")
    scores = {tuple(cell["axes"].values()): cell["metrics"]["test/acc"]["mean"] for cell in answer.json["cells"]}
    assert len(scores) == 7
    assert scores["tfidf",] > 0.95
    assert scores["encoder", "protomaml"] > scores["encoder", "proto"] == scores["frozen", "proto"] > 0.3
    assert "every seed has the same examples" in answer.text
    about = cli("export", "--cell", "model=encoder,learner=finetune", "--to", "away").json["metrics"]
    shutil.rmtree("sweeps")
    assert cli("predict", "away", "--test").json["test/acc"] == about["test/acc"]
    found = cli("predict", "away", "test.csv").json
    truth = [label for _, label in TEST]
    labels = [row["label"] for row in found["predictions"]]
    assert found["accuracy"] == accuracy_score(truth, labels) == about["test/acc"]
    assert found["f1"] == pytest.approx(f1_score(truth, labels, average="macro")) == about["test/f1"]


def test_the_test_file_is_keyed_by_its_rows(files, launch):
    words = ("model=tfidf", "episode.shots=2,4", "seeds=2")
    assert launch(*files, *words).counts == (4, 0)
    save("moved.csv", TEST[::-1])
    assert launch(files[0], "data.test=moved.csv", *words).counts == (0, 4)
    save("test.csv", [*TEST, FEW[0]])
    answer = launch(*files, *words)
    assert answer.counts == (4, 0)
    assert "1 test texts are among the training texts" in answer.text
    assert launch(*files, *words, "seeds=3", "--estimate").json["estimate"]["seconds_low"] > 0


def test_shuffled_labels_are_classified_at_chance(launch):
    save("many.csv", topic_rows(4, 500))
    words = ("model=tfidf", "data=many.csv", "episode.kind=classify", "data.shuffle_labels=true")
    assert mean(launch(*words)) == pytest.approx(0.25, abs=0.05)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("episode.shots=9", "has 8 training examples; use 8 or fewer"),
        ("data.test=typo.csv", 'label "Topic1" has no training example. Did you mean topic1?'),
        ("data.test=both.csv", "several labels"),
        ("data.test=none.csv", "there is no file"),
        ("data=typo.csv", '"Topic1" and "topic1"'),
        ("data=ones.csv", "none is left to validate on"),
        ("model=bica", "Use model=encoder, frozen or tfidf"),
        ("model=matching", "Use model=encoder, frozen or tfidf"),
        ("episode.ways=2", "among all classes"),
        ("data.test_classes=[topic0,topic1]", "on the same classes"),
    ],
)
def test_what_cannot_be_classified_is_refused(files, launch, more, message):
    save("typo.csv", [*TEST, ("a text", "Topic1")])
    save("both.csv", [*TEST, ("a text", "topic1|topic2")])
    save("ones.csv", FEW[::8])
    assert message in launch(*files, "model=tfidf", more, expect=2).text


def test_classes_are_split_by_name(cli, tiny):
    def splits(*words):
        return cli("data", tiny / "topics.csv", *words).json["splits"]

    named = splits("data.test_classes=[topic3,topic11]", "data.val_classes=[topic0,topic1,topic2]")
    assert named["test"] == ["topic11", "topic3"]
    assert named["val"] == ["topic0", "topic1", "topic2"]
    assert named["train"] == sorted(f"topic{n}" for n in range(4, 11))
    named = splits("data.test_classes=[topic3,topic11]")
    assert named["test"] == ["topic11", "topic3"]
    assert len(named["val"]) == 2
    assert len({*named["train"], *named["val"], *named["test"]}) == 12


def test_a_named_data_set_keeps_the_split_that_is_not_named(cli, public_data):
    splits = cli("data", "huffpost", "data.test_classes=[politics,'style & beauty']").json["splits"]
    assert splits["test"] == ["politics", "style & beauty"]
    assert splits["val"] == ["crime", "green", "media", "weird news", "worldpost"]
    assert len(splits["train"]) == 34


def test_only_the_named_classes_are_tested(train):
    train("tfidf", "data.test_classes=[topic3,topic11]")
    assert sorted(sweeper.load().classes["class"]) == ["topic11", "topic3"]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("data.test_classes=[topic3,topik4]", "Did you mean topic4?"),
        ("data.test_classes=topic3,topic4", "Write it as data.test_classes=[a,b"),
        ("data.test_classes=[topic3,topic4] data.val_classes=[topic4,topic5]", '"topic4" is in both'),
        (f"data.test_classes=[{','.join(f'topic{n}' for n in range(9))}]", "the train split"),
    ],
)
def test_a_class_split_that_cannot_work_is_refused(train, more, message):
    assert message in train("tfidf", *more.split(), expect=2).text


@pytest.mark.integration
def test_predict_takes_a_hub_name_and_scores_labelled_texts(cli):
    support = [("I was charged twice", "billing"), ("refund my order", "billing"), ("I forgot my password", "login")]
    save("support.csv", support, "message,team")
    save(
        "texts.csv",
        [
            ("cannot sign in", "login"),
            ("my invoice is too high", "billing"),
            ("give my money back", "login"),
            ("hello", ""),
        ],
        "message,team",
    )
    answer = cli("predict", "sentence-transformers/all-MiniLM-L6-v2", "--support", "support.csv", "texts.csv")
    assert [row["label"] for row in answer.json["predictions"][:3]] == ["login", "billing", "billing"]
    assert [answer.json[name] for name in ("accuracy", "f1", "labelled")] == pytest.approx([2 / 3, 2 / 3, 3])
    assert "Accuracy 66.67% and macro-F1 66.67%" in answer.text


def test_predict_takes_an_encoders_folder_and_says_what_is_neither(files, cli, tiny):
    found = sweeper.predict(tiny / "bert", FEW, pd.DataFrame(TEST, columns=["text", "label"]))
    assert np.mean([[p.label] == p.expected for p in found]) > 0.3
    write("plain.txt", "t0w1 t0w2\n")
    assert cli("predict", tiny / "bert", "--support", "few.csv", "plain.txt").json.keys() == {"predictions"}
    assert "holds no examples" in cli("predict", tiny / "bert", "plain.txt", expect=2).text
    Path("empty").mkdir()
    for name in ("empty", "./missing", "empty/missing"):
        assert "not a whole exported model" in cli("predict", name, "--support", "few.csv", "plain.txt", expect=2).text


@pytest.mark.parametrize(("model", "learner"), [("encoder", "proto"), ("encoder", "naive"), ("bica", "protomaml")])
def test_an_export_weighs_a_lone_class_against_training_texts(train, cli, model, learner):
    answer = train(model, f"learner={learner}", "episode.support=1")
    cli("export", "--to", "away")
    assert cli("predict", "away", "--test").json["test/acc"] == mean(answer)
    own, other = sweeper.predict("away", {"only": ["t1w0 t1w1"]}, ["t1w0 t1w1", "w1 w2 w3 w4 w5"])
    assert own.label == "only"
    assert own.score > other.score


def test_a_small_class_takes_no_examples_from_the_others(files):
    save("uneven.csv", ROWS[0:12] + ROWS[40:48] + ROWS[80:83] + ROWS[120:121])
    (support,), _ = episodes("test", data="uneven.csv")
    assert Counter(label for _, label in support) == {"topic0": 8, "topic1": 8, "topic2": 3, "topic3": 1}
    supports, queries = episodes("val", data="uneven.csv")
    assert [sorted(kept + held) for kept, held in zip(supports, queries)] == [support] * 4
    assert all(len({label for _, label in kept}) == 4 for kept in supports)


def test_with_folds_validation_reads_only_the_drawn_examples(files):
    save("all.csv", ROWS[:20] + ROWS[40:60] + ROWS[80:100] + ROWS[120:140])
    (drawn,), _ = episodes("test", data="all.csv", shots=5, folds=5)
    supports, queries = episodes("val", data="all.csv", shots=5, folds=5)
    assert sorted(row for fold in queries for row in fold) == drawn
    assert [sorted(kept + held) for kept, held in zip(supports, queries)] == [drawn] * 5
    assert len(episodes("test", data="all.csv", folds=5)[0][0]) == 80


def test_labels_spelt_alike_are_merged_or_kept_on_request(files, cli):
    save("typed.csv", [*FEW, ("one more", "Topic1"), ("and another", "TOPIC1")])
    save("test.csv", [*TEST, ("a last one", "Topic1")])
    words = ("typed.csv", "data.test=test.csv")
    assert "4 classes; examples: 34 train" in str(cli("data", *words, "data.alike_labels=merge").json["notes"])
    assert "6 classes; examples: 34 train" in str(cli("data", *words, "data.alike_labels=keep").json["notes"])


def test_each_test_text_is_an_item(files, tiny):
    checked = objective.check(Params({"model": "tfidf", "data": "few.csv", "data.test": "test.csv"}), Context())
    params = Params({**checked.params, **{name: str(path) for name, path in checked.files.items()}})
    trial = MemoryTrial()
    metrics = objective.evaluate(params, objective.fit(params, trial), trial)
    items = trial.attached[items_attachment("test/acc")]
    right = dict(zip(json.loads(items["ids"]), items["scores"]))
    assert right.keys() == {text for text, _ in TEST}
    assert np.mean([right[text] for text, _ in TEST]) == pytest.approx(metrics["test/acc"])


def test_one_command_picks_a_recipe_whose_export_predicts_the_same_in_a_new_process(files, launch, cli, tiny):
    for name, rows in {"few.csv": FEW, "test.csv": TEST}.items():
        save(name, [(text, ["billing", "login", "outage", "refund"][int(label[-1])]) for text, label in rows])
    answer = launch("ablation=classify", *files, f"model.encoder={tiny / 'bert'}", "seeds=1", "eval.lr=0.003")
    cells = {tuple(cell["axes"].values()): cell["metrics"] for cell in answer.json["cells"]}
    assert len(cells) == 6
    assert cells["encoder", False]["test/acc"]["mean"] > cells["frozen", False]["test/acc"]["mean"]
    winner = cli("export", "--to", "best").json
    assert winner["metrics"]["val/acc"] == max(metrics["val/acc"]["mean"] for metrics in cells.values())
    assert cli("predict", "best", "test.csv").json["accuracy"] == winner["metrics"]["test/acc"]

    about = cli("export", "--cell", "model=encoder,model.label_names=true", "--to", "away").json["metrics"]
    shutil.rmtree("sweeps")
    command = [sys.executable, "-m", "sweeper", "predict", "away", "test.csv", "--json"]
    found = json.loads(
        subprocess.run(command, capture_output=True, check=True, env=os.environ | {"SWEEPER_CACHE": "new"}).stdout
    )
    assert (found["accuracy"], found["f1"]) == (about["test/acc"], pytest.approx(about["test/f1"]))
    adapted_again = cli("predict", "away", "test.csv", "--support", "few.csv").json["predictions"]
    assert [row["label"] for row in adapted_again] == [row["label"] for row in found["predictions"]]


def test_no_small_class_is_left_out_of_cross_validation():
    labels = np.repeat([0, 1, 2], [8, 8, 3])
    folds = held_out_by_fold(labels, 4)
    assert np.bincount(labels[folds.ravel()]).tolist() == [6, 7, 3]
    assert len(np.unique(folds)) == folds.size


def test_the_built_in_ablation_can_be_narrowed_to_a_model_without_a_learner(files, launch):
    assert len(launch("ablation=classify", "data=few.csv", "data.test=test.csv", "model=tfidf").json["cells"]) == 2
