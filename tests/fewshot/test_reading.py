"""Reading a user's table: the ways in which people save one, what is refused, and what is dropped."""

import csv
import gzip
import io
import json
from pathlib import Path

import pandas as pd
import pytest

from sweeper.errors import Refusal
from sweeper.fewshot.config import DataConfig
from sweeper.fewshot.data import alike, files, given, tables, user_data
from sweeper.fewshot.data.words import split_words
from tests.conftest import topic_rows, write
from tests.fewshot.conftest import configured

ROWS = [
    ('Café "noir", twice; hot', "NA"),
    ("two\nlines here", "None"),
    ("third text", "007"),
    ("fourth text", "007"),
    ("fifth text", "NA"),
]
MEANT = {
    "NA": {'Café "noir", twice; hot', "fifth text"},
    "None": {"two lines here"},
    "007": {"third text", "fourth text"},
}
RECORDS = [{"text": text, "label": label} for text, label in ROWS]


def delimited(header=("text", "label"), rows=ROWS, lineterminator="\n", **options):
    """Return the rows as CSV text. The options go to `csv.writer`."""
    text = io.StringIO()
    csv.writer(text, lineterminator=lineterminator, **options).writerows([header, *rows])
    return text.getvalue()


def through_pandas(method, **options):
    """Return the bytes that a method of DataFrame writes for the records."""
    content = io.BytesIO()
    getattr(pd.DataFrame(RECORDS), method)(content, **options)
    return content.getvalue()


FILES = {
    "clean.csv": delimited(),
    "bom.csv": delimited().encode("utf-8-sig"),
    "utf16.csv": delimited(delimiter="\t").encode("utf-16"),
    "utf16_without_bom.csv": delimited().encode("utf-16-le"),
    "windows.csv": delimited(lineterminator="\r\n").encode("cp1252"),
    "semicolons.csv": delimited(delimiter=";"),
    "declared.csv": "sep=;\n" + delimited(delimiter=";"),
    "title.csv": "Tickets, by text\n\n" + delimited(),
    "padded_title.csv": "Export of May,2024\n,\n" + delimited(("what was said", "kind")),
    "blank_rows.csv": delimited(rows=[ROWS[0], (), ("", ""), *ROWS[1:]]) + "\n\n",
    "headers.csv": delimited((" TEXT ", "Label\u00a0")),
    "headerless.csv": delimited(ROWS[0], ROWS[1:]),
    "reordered.csv": delimited(
        ("id", "Category", "Sentence"), [(i, label, text) for i, (text, label) in enumerate(ROWS[::-1])]
    ),
    "decomposed.csv": delimited().replace("é", "e\u0301"),
    "nul_padded.csv": delimited().replace("third text", "third text\0\0"),
    "index.json": pd.DataFrame(RECORDS).to_json(orient="index"),
    "tabs.tsv": delimited(delimiter="\t"),
    "zipped.csv.gz": gzip.compress(delimited().encode()),
    "lines.jsonl": "\n\n".join(map(json.dumps, RECORDS)),
    "records.json": json.dumps(RECORDS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "columns.json": pd.DataFrame(RECORDS).to_json(),
    "bao.json": "\n".join(json.dumps({"text": text.split(), "label": label}) for text, label in ROWS),
    "fewasp.json": json.dumps({label: [[text.split(), [label]] for text in texts] for label, texts in MEANT.items()}),
    "table.parquet": through_pandas("to_parquet"),
    "sheet.xlsx": through_pandas("to_excel", index=False, startrow=2),
    "sheet_misnamed.csv": through_pandas("to_excel", index=False),
}
SETTINGS = {
    "utf16.csv": {"encoding": "utf-16"},
    "utf16_without_bom.csv": {"encoding": "utf-16-le"},
    "windows.csv": {"encoding": "cp1252"},
    "padded_title.csv": {"text": "What was said", "label": "kind"},
    "headerless.csv": {"text": "1"},
}
"""These files need the user to say something about them."""


def read(name, content, **settings):
    """Save the content under a name, and read it with these `data.*` settings."""
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return user_data.read(Path(name), DataConfig(**settings))


@pytest.mark.parametrize("name", FILES)
def test_a_file_as_people_save_it_gives_the_same_data(name):
    assert read(name, FILES[name], **SETTINGS.get(name, {})).members == MEANT


def test_a_new_reader_needs_only_its_entry(monkeypatch):
    def read_arrows(file):
        texts, labels = zip(*(line.split(" -> ") for line in file.text.splitlines()))
        return {"text": list(texts), "label": list(labels)}

    monkeypatch.setitem(tables.READERS, ".arrows", read_arrows)
    write("folder/train.arrows", "one text -> a\nanother text -> b\n")
    for path in (Path("folder/train.arrows"), Path("folder")):
        assert user_data.read(path, DataConfig()).members == {"a": {"one text"}, "b": {"another text"}}


def test_columns_are_found_by_their_contents():
    data = read("f.csv", delimited(("n", "a", "b"), [(i, label, text) for i, (text, label) in enumerate(topic_rows())]))
    assert data.columns == {"text": "b", "label": "a"}


@pytest.mark.parametrize("labels", ["a|b", "['a', 'b']", '["a","b"]'])
def test_several_labels_a_row(labels):
    data = read("f.csv", delimited(rows=[("x", "a"), ("y", "b"), ("z", labels)]))
    assert data.members == {"a": {"x", "z"}, "b": {"y", "z"}}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("f.csv", "text,topic,intent\na,b,c\n", "could be topic or intent. Its columns are: text, topic, intent"),
        ("f.csv", "text,label\nhello, world,a\n", "row 2: 3 values under 2 columns"),
        ("f.csv", 'text,label\nfine,a\n"open,a\nmore,b\n', "line 3: a quote is not closed"),
        ("f.csv", "text,label,Label\na,b,c\n", "two columns named"),
        ("f.csv", "", "is empty"),
        ("f.csv", "text,label\n", "no row with both"),
        ("f.csv", "text,label\n" + "x" * 100_001 + ",a\n", "the limit is 100,000"),
        ("f.csv", bytes(range(256)), "is not text"),
        ("f.jsonl", '{"text": "a", "label": 1}\n{"text": \n', "line 3: not valid JSON"),
        ("f.json", "[" * 100_000, "nested too deeply"),
        ("f.json", "[1, 2]", "should hold records"),
        ("f.pkl", b"\x80\x04", "are not read"),
        ("f.xlsx", b"PK\x03\x04 broken", "not a readable"),
        ("f.parquet", b"PAR1 broken", "not a readable"),
        ("f.csv.gz", gzip.compress(b"text,label\n" * 99)[:30], "Cannot read"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else None,
)
def test_what_cannot_be_read_is_refused(name, content, message):
    with pytest.raises(Refusal, match=message):
        read(name, content)


def test_a_file_that_unpacks_beyond_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 10_000)
    with pytest.raises(Refusal, match="the limit"):
        read("f.csv.gz", gzip.compress(b"text,label\n" * 5000))


def test_what_is_dropped_is_counted_aloud(cli):
    rows = topic_rows(6)
    write("my data [é].csv", delimited(rows=[*rows, rows[0], ("", "topic1"), ("rare one", "rare")]))
    found = cli("data", "my data [é].csv").json
    assert (found["examples"], found["classes"]["topic0"], found["classes"]["rare"]) == (181, 30, 1)
    assert found["notes"] == [
        "Dropped 1 row: repeated.",
        "Dropped 1 row: without a text or a label.",
        'Dropped 1 of 7 classes with fewer than 11 examples: "rare" (1).',
    ]
    assert [len(names) for names in found["splits"].values()] == [2, 2, 2]


def test_labels_that_differ_in_case_are_pointed_out():
    assert "stay different classes: Bug, bug." in read("f.csv", "text,label\na,Bug\nb,bug\nc,idea\n").notes[0]
    rows = "text,label\na,bug.\nb,bug\nc,ｂｕｇ\nd,C\ne,C++\n"
    assert read("g.csv", rows).notes[0].endswith("classes: bug, bug., ｂｕｇ.")


def test_no_row_is_taken_for_a_header():
    rows = [(text, label.replace("topic0", "question")) for text, label in topic_rows(2)]
    assert [len(texts) for texts in read("f.csv", delimited(rows[0], rows[1:])).members.values()] == [30, 30]
    assert user_data.read_texts(write("a.csv", "help me\nrefund\n"), DataConfig()) == ["help me", "refund"]
    assert user_data.read_texts(write("b.csv", "text\nhelp; fast, now\n"), DataConfig()) == ["help; fast, now"]


def test_too_few_classes_says_how_many_are_needed(cli):
    write("f.csv", delimited(rows=topic_rows(5)))
    assert "6 classes are needed" in cli("launch", "model=tfidf", "data=f.csv", expect=2).text


def test_row_order_leaves_no_trace():
    write("a.csv", delimited(rows=topic_rows()))
    write("b.csv", delimited(rows=topic_rows()[::-1]))
    _, in_order = configured({"model": "tfidf", "data": "a.csv"})
    _, in_reverse = configured({"model": "tfidf", "data": "b.csv"})
    assert in_order.to_bytes() == in_reverse.to_bytes()


def test_splits_are_kept_if_disjoint_and_pooled_if_not(cli):
    rows = topic_rows(6)
    for name, part in (("train", rows[:60]), ("dev", rows[60:120]), ("test", rows[120:])):
        write(f"given/{name}.csv", delimited(rows=part))
    assert cli("data", "given").json["splits"] == {
        "train": ["topic0", "topic1"],
        "val": ["topic2", "topic3"],
        "test": ["topic4", "topic5"],
    }
    for name, part in (("train", rows[::2]), ("test", rows[1::2])):
        write(f"usual/{name}.csv", delimited(rows=part))
    found = cli("data", "usual").json
    assert found["examples"] == 180
    assert found["notes"] == ["The given splits share classes, so they are pooled and split by class."]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don’t stop, it's [MASK]!", ["do", "n't", "stop", ",", "it", "'s", "[mask]", "!"]),
        ("Привет, МИР", ["привет", ",", "мир"]),
        ("我爱NLP。", ["我", "爱", "nlp", "。"]),
        ("नमस्ते दुनिया", ["नमस्ते", "दुनिया"]),
        ("ok 👍🏽", ["ok", "👍🏽"]),
    ],
)
def test_words_in_any_script(text, words):
    assert split_words(text) == words


def test_rows_of_an_unknown_split_do_not_pass_for_training_rows():
    header = "text,label,split\none text,a,train\n"
    rows = user_data.read_rows(write("a.csv", header + "another,b,test_matched"), DataConfig()).rows
    assert [row.split for row in rows] == ["train", "test"]
    with pytest.raises(Refusal, match='split has "holdout"'):
        user_data.read_rows(write("b.csv", header + "another,b,holdout"), DataConfig())


def test_no_text_to_label_is_lost_in_silence(capsys):
    lines = ["refund please", "question", "log in"]
    assert given.read_queries(write("a.csv", "\n".join(lines)), DataConfig(), None).texts == lines
    path = write("b.csv", "A1,refund invoice\nA2,reset password\nA3,late parcel")
    given.read_queries(path, DataConfig(), None)
    assert "data.text=2" in capsys.readouterr().err
    assert len(given.read_queries(path, DataConfig(text="2"), None).texts) == 3


def test_a_whole_label_with_and_without_a_decimal_point_is_spelt_alike():
    assert alike.groups(["1", "1.0", "10", "1.5"]) == [["1", "1.0"]]
