"""Classifying with the same classes in training and test, splitting classes by name, and `predict`'s scores."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, f1_score

import sweeper
from sweeper.fewshot.episodes import draw
from tests.conftest import topic_rows, write
from tests.fewshot.conftest import configured, mean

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


def episodes(split, seed=0, data="few.csv", test="test.csv", shots=None):
    """Return the support sets and the query sets of a split's episodes, each as sorted `(text, label)` pairs."""
    settings = {"model": "tfidf", "data": data, "episode.kind": "classify", "data.test": test, "episode.shots": shots}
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
