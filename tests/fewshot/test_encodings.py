"""Data files are UTF-8, unless `data.encoding` says otherwise. Nothing is guessed."""

from pathlib import Path

import pytest

from sweeper.errors import Refusal
from sweeper.fewshot.config import DataConfig
from sweeper.fewshot.data import user_data
from sweeper.fewshot.data.describe import describe

REFUND = "возврат"
DELIVERY = "доставка"
ROWS = [(f"верните деньги номер {n}", REFUND) for n in range(12)]
ROWS += [(f"где посылка номер {n}", DELIVERY) for n in range(12)]
MEMBERS = {label: {text for text, other in ROWS if other == label} for label in (REFUND, DELIVERY)}
CSV = "text,label\r\n" + "".join(f"{text},{label}\r\n" for text, label in ROWS)
FILES = {
    "tickets.csv": CSV,
    "tickets.txt": CSV.replace(",", "\t"),
    "tickets.jsonl": "".join(f'{{"text": "{text}", "label": "{label}"}}\n' for text, label in ROWS),
    "tickets.train": "".join(f"__label__{label} {text}\n" for text, label in ROWS),
}


def save(name, text, encoding):
    """Write the text in an encoding, with its line ends as they are."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("encoding", ["cp1251", "koi8-r", "utf-16", "utf-16-le", "utf-32"])
def test_another_encoding_is_refused_until_it_is_named(name, encoding):
    path = save(name, FILES[name], encoding)
    with pytest.raises(Refusal, match=r"is not text in UTF-8.*data\.encoding="):
        user_data.read(path, DataConfig())
    assert user_data.read(path, DataConfig(encoding=encoding)).members == MEMBERS


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("encoding", [None, "utf-8"])
def test_a_byte_order_mark_of_utf8_is_dropped(name, encoding):
    assert user_data.read(save(name, FILES[name], "utf-8-sig"), DataConfig(encoding=encoding)).members == MEMBERS


def test_one_line_in_another_encoding_is_refused_with_its_number():
    Path("mixed.csv").write_bytes(CSV.encode() + b"caf\xe9,other\r\n")
    with pytest.raises(Refusal, match="line 26"):
        user_data.read(Path("mixed.csv"), DataConfig())


@pytest.mark.parametrize(
    ("encoding", "message"),
    [
        ("cp9999", "data.encoding=cp9999: unknown"),
        ("hex", "data.encoding=hex: unknown"),
        ("ascii", "not text in ascii"),
    ],
)
def test_an_encoding_that_cannot_be_right_is_refused(encoding, message):
    with pytest.raises(Refusal, match=message):
        user_data.read(save("tickets.csv", CSV, "cp1251"), DataConfig(encoding=encoding))


def test_the_encoding_holds_for_folders_of_splits_and_of_classes():
    save("splits/train.csv", CSV, "cp1251")
    for number, (text, label) in enumerate(ROWS):
        save(f"classes/{label}/{number}.txt", text, "cp1251")
    for folder in (Path("splits"), Path("classes")):
        with pytest.raises(Refusal, match=r"data\.encoding="):
            user_data.read(folder, DataConfig())
        assert user_data.read(folder, DataConfig(encoding="cp1251")).members == MEMBERS


@pytest.mark.parametrize("encoding", ["cp1251", "utf-16"])
def test_a_txt_file_with_labels_is_not_taken_for_prose(encoding):
    save("tickets.txt", FILES["tickets.txt"], encoding)
    with pytest.raises(Refusal, match=r"data\.encoding="):
        describe({"data": "tickets.txt"})
    assert describe({"data": "tickets.txt", "data.encoding": encoding})["classes"] == {REFUND: 12, DELIVERY: 12}


def test_a_launch_and_its_predictions_read_every_file_in_the_encoding(launch, cli):
    save("tickets.csv", CSV, "cp1251")
    save("test.csv", CSV.replace("номер", "заказ"), "cp1251")
    save("new.txt", "где моя посылка\r\nверните мои деньги\r\n", "cp1251")
    sweep = ("data=tickets.csv", "data.test=test.csv", "model=tfidf", "episode.shots=2", "seeds=1")
    assert "data.encoding" in launch(*sweep, expect=2).json["error"]
    assert f'"верните деньги заказ 0" is {REFUND}' in launch(*sweep, "data.encoding=cp1251").text

    cli("export", "--to", "away")
    predict = ("predict", "away", "new.txt")
    assert "data.encoding" in cli(*predict, expect=2).json["error"]
    predictions = cli(*predict, "data.encoding=cp1251", "--support", "tickets.csv").json["predictions"]
    assert [(row["text"], row["label"]) for row in predictions] == [
        ("где моя посылка", DELIVERY),
        ("верните мои деньги", REFUND),
    ]
