"""Class names and descriptions as evidence."""

import json

import numpy as np
import pytest

import sweeper
from sweeper.errors import Refusal
from sweeper.fewshot.data import label_names
from sweeper.fewshot.episodes import draw
from tests.conftest import topic_rows, write
from tests.fewshot.conftest import configured, mean

DESCRIPTIONS = {f"topic{n}": " ".join(f"t{n}w{word}" for word in range(4)) for n in range(12)}


@pytest.mark.parametrize(
    "labels",
    [
        ["0", "1", "2"],
        ["LABEL_0", "LABEL_3"],
        ["class-1", "class-2", "other"],
        ["A", "B", "C"],
        ["c01", "c02"],
        ["AA", "AB", "AC"],
        ["Queue 1", "Queue 2"],
        ["team_a", "team_b"],
        ["I", "II", "III", "VII", "VIII"],
        ["xkqz", "bdfg", "qwrtp"],
        ["3fa85f64-5717-4562-b3fc-2c963f66afa6", "deadbeef01"],
        ["true", "false"],
        ["класс 1", "класс 2"],
    ],
)
def test_names_that_say_nothing_are_not_used(labels):
    assert label_names.texts_for(labels, {}) == {}


@pytest.mark.parametrize(
    "expected",
    [
        {"card_not_working": "card not working", "PlayMusic": "play music", "TV": "tv", "LABEL_3": None},
        {"food_food_sushi": "food sushi", "arts & culture": "arts & culture", "top-up": "top up"},
        {"cat": "cat", "dog": "dog"},
        {"возврат": "возврат", "доставка": "доставка"},
        {"退款": "退款", "物流": "物流"},
    ],
)
def test_names_are_put_in_words(expected):
    assert label_names.texts_for(list(expected), {}) == {label: text for label, text in expected.items() if text}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("d.csv", "label,description\n0,lost card\n1,top up\n"),
        ("d.csv", "Description;Intent\r\nlost card;0\r\n\r\ntop up;1\r\n"),
        ("d.csv", "id,name\n0,lost_card\n1,top_up\n"),
        ("d.txt", "0\tlost card\n1\ttop up\n"),
        ("d.txt", "lost_card\ntop_up\n"),
        ("d.json", '{"0": "lost card", "1": "top up"}'),
        ("d.json", '["lost card", "top up"]'),
        ("d.jsonl", '{"label": 0, "description": "lost card"}\n{"label": 1, "description": "top up"}'),
    ],
)
def test_descriptions_are_read(name, content):
    assert label_names.read_descriptions(write(name, content), None, ["0", "1"]) == {"0": "lost card", "1": "top up"}


def test_a_plain_list_gives_the_labels_where_they_are_no_numbers():
    path = write("d.txt", "lost_card\n\ntop up\n")
    assert label_names.read_descriptions(path, None) == {"lost_card": "lost card", "top up": "top up"}


@pytest.fixture
def described(here):
    """Write labelled texts, and descriptions that give each class away."""
    write("t.csv", "text,label\n" + "".join(f"{text},{label}\n" for text, label in topic_rows()))
    write("d.json", json.dumps(DESCRIPTIONS))


@pytest.mark.parametrize("shape", [{"episode.kind": "classify"}, {"episode.ways": 3}])
def test_a_name_joins_its_class_and_changes_nothing_else(described, shape):
    def drawn(**more):
        config, corpus = configured({"model": "tfidf", "data": "t.csv", "episode.shots": 2, **shape, **more})
        return draw(corpus, config.episode, "test", 4, 0), corpus

    plain, _ = drawn()
    named, corpus = drawn(**{"model.label_names": "d.json"})
    size = plain.support.shape[1]
    np.testing.assert_array_equal(named.query, plain.query)
    np.testing.assert_array_equal(named.support[:, :size], plain.support)
    for classes, texts, labels in zip(named.classes, named.support[:, size:], named.support_labels[:, size:]):
        assert [corpus.texts[text] for text in texts] == [DESCRIPTIONS[corpus.classes[c]] for c in classes[labels]]
    silent, _ = drawn(**{"model.label_names": True})
    np.testing.assert_array_equal(silent.support, plain.support)


@pytest.mark.parametrize("shape", ["episode.kind=classify", "episode.ways=3"])
def test_descriptions_work_from_zero_shots_and_are_keyed_by_their_content(described, launch, cli, shape):
    words = ("model=tfidf", "data=t.csv", shape, "episode.shots=0", "seeds=1")
    assert "set model.label_names=true" in launch(*words, expect=2).text
    assert '"topic0" says nothing' in launch(*words, "model.label_names=true", expect=2).text
    assert mean(launch(*words, "model.label_names=d.json")) == 1
    cli("export", "--to", "away")
    support = None if "classify" in shape else {"topic3": [], "topic4": []}
    assert sweeper.predict("away", support, ["t3w1 w5"])[0].label == "topic3"
    write("d.json", json.dumps(dict.fromkeys(DESCRIPTIONS, "all the same")))
    assert mean(launch(*words, "model.label_names=d.json")) < 0.5


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("model.label_names=none.csv", "there is no file"),
        ("model.label_names=typo.json", "Did you mean topic11?"),
        ("model.label_names=true episode.kind=one_class", "name no class"),
    ],
)
def test_names_that_cannot_work_are_refused(described, launch, more, message):
    write("typo.json", json.dumps(DESCRIPTIONS).replace("topic11", "topik11"))
    assert message in launch("model=tfidf", "data=t.csv", "episode.kind=classify", *more.split(), expect=2).text


@pytest.mark.integration
def test_an_encoder_labels_texts_by_names_alone():
    encoder = "sentence-transformers/all-MiniLM-L6-v2"
    classes = {"forgotten_password": [], "late_delivery": [], "refund": []}
    found = sweeper.load_model(encoder, {"model.label_names": True}).predict(
        classes, ["I want my money back", "my parcel has still not come", "I cannot sign in"]
    )
    assert [prediction.label for prediction in found] == ["refund", "late_delivery", "forgotten_password"]
    with pytest.raises(Refusal, match="has no example"):
        sweeper.predict(encoder, classes, ["a text"])
