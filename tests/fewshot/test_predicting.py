"""`predict` keeps the input's columns, abstains, and takes a recipe for an encoder."""

import csv
import io

import pytest

import sweeper
from sweeper.cli.main import main
from sweeper.errors import Refusal
from sweeper.fewshot.abstaining import Threshold, threshold
from tests.conftest import topic_rows, write

ROWS = topic_rows(3, 60)


@pytest.fixture
def files(here):
    """Write a few examples, and more labelled texts."""
    for name, rows in {"few.csv": ROWS[::6], "more.csv": ROWS[1::2]}.items():
        write(name, "text,label\n" + "".join(f"{text},{label}\n" for text, label in rows))


def test_the_other_columns_are_kept_as_they_were_written(files, tiny, capfd):
    write("new.csv", 'Ticket ID,Message,label,Score\n007,t0w1 t0w2,topic0,"1,5"\n008,,,\n009,t0w1 t0w2,topic1,2\n')
    assert main(["predict", str(tiny / "bert"), "--support", "few.csv", "new.csv"]) == 0
    rows = list(csv.DictReader(io.StringIO(capfd.readouterr().out)))
    assert [(row["Ticket ID"], row["input:label"], row["input:Score"], row["text"]) for row in rows] == [
        ("007", "topic0", "1,5", "t0w1 t0w2"),
        ("008", "", "", ""),
        ("009", "topic1", "2", "t0w1 t0w2"),
    ]


def test_the_threshold_is_the_lowest_that_reaches_the_accuracy_with_one_more_error():
    scores = [0.9, 0.8, 0.7, 0.6, 0.5, 0.5, 0.4]
    right = [True, True, True, True, True, False, False]
    assert threshold(scores, right, 0.8) == Threshold(0.6, 7, 4, 1.0)  # 4 of 4 + 1
    assert threshold(scores, right, 0.7) == Threshold(0.5, 7, 6, 5 / 6)  # 5 of 6 + 1
    with pytest.raises(Refusal, match=r"at most 80\.0%"):
        threshold(scores, right, 0.81)
    with pytest.raises(Refusal, match="between 0 and 1"):
        threshold(scores, right, 90)


def test_predict_abstains_below_a_score_that_is_set_on_held_out_texts(files, tiny, cli):
    words = ("predict", tiny / "bert", "--support", "few.csv", "more.csv")
    plain = cli(*words).json
    wanted = plain["accuracy"] + 0.05
    found = cli(*words, "--held-out", "more.csv", "--min-accuracy", wanted).json
    lowest = found["threshold"]["min_score"]
    assert found["accuracy"] == found["threshold"]["accuracy"] > wanted
    assert [row["label"] for row in found["predictions"]] == [
        row["label"] if row["score"] >= lowest else None for row in plain["predictions"]
    ]
    assert 0 < found["abstained"] == 90 - found["labelled"]
    assert cli(*words, "--min-score", lowest).json["predictions"] == found["predictions"]
    assert cli(*words, "--min-accuracy", 0.2).json["threshold"]["held_out"] == 28
    assert "not among the examples" in cli(*words, "--held-out", "few.csv", "--min-accuracy", 0.5, expect=2).text


def test_an_encoder_is_adapted_on_request(files, tiny, cli):
    words = ("predict", tiny / "bert", "--support", "few.csv", "more.csv")
    assert cli(*words, "learner=contrastive", "eval.lr=0.01").json["accuracy"] > cli(*words).json["accuracy"] + 0.1
    assert "does not adapt" in cli(*words, "eval.lr=0.01", expect=2).text


def test_examples_whose_labels_are_spelt_alike_are_refused(tiny):
    with pytest.raises(Refusal, match='"Billing" and "billing"'):
        sweeper.predict(tiny / "bert", {"billing": ["w1"], "Billing": ["w2"], "login": ["w3"]}, ["w1"])
