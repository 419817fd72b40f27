"""Reading data in the layouts that it is published in. Each layout holds the same rows."""

import gzip
import json
from pathlib import Path

import pytest

from tests.conftest import topic_rows, write

ROWS = [(f"{text}, really", label) for text, label in topic_rows(6, 12)]
CLASSES = {f"topic{n}": 12 for n in range(6)}


def lines(pattern, rows=ROWS):
    """Return a line for each row. The pattern may use `text`, `label` and the label's number `n`."""
    return "".join(pattern.format(text=text, label=label, n=label[-1]) + "\n" for text, label in rows)


def by_class(row):
    """Return a JSON object that lists `row(text)` for the texts of each class."""
    return json.dumps({name: [row(text) for text, label in ROWS if label == name] for name in CLASSES})


LAYOUTS = {
    "clinc.json": json.dumps({"train": ROWS[::3], "oos_val": ROWS[1::3], "test": ROWS[2::3]}),
    "reversed.json": json.dumps({"train": [row[::-1] for row in ROWS[::2]], "dev": [row[::-1] for row in ROWS[1::2]]}),
    "pairs.json": json.dumps(ROWS),
    "fewrel.json": by_class(lambda text: {"tokens": text.split(), "h": ["a", "Q1", [[0]]], "t": ["b", "Q2", [[1]]]}),
    "tagged.json": by_class(lambda text: {"tokens": text.split(), "tags": ["O", "B"]}),
    "columns.json": json.dumps(
        {split: dict(zip(("text", "label"), zip(*ROWS[n::2]))) for n, split in enumerate(("train", "test"))}
    ),
    "intents.json": json.dumps(
        {"intents": [{"tag": name, "patterns": texts} for name, texts in json.loads(by_class(str)).items()]}
    ),
    "fasttext.txt": lines("__label__{label} {text}"),
    "fasttext.train": lines("{text} __label__{label}"),
    "sms.txt": lines("{label}\t{text}"),
    "emotion.txt": lines("{text};{label}"),
    "label_first.txt": lines('{label};"{text}"'),
    "bars.txt": lines('"{text}"|{label}'),
    "export.txt": "Text\tLabel\r\n" + lines('"{text}"\t{label}'),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_gives_what_a_plain_table_gives(cli, name):
    write("plain.csv", "text,label\n" + lines('"{text}",{label}'))
    write(name, LAYOUTS[name])
    found = cli("data", name).json
    assert found["classes"] == CLASSES
    assert found["fingerprint"] == cli("data", "plain.csv").json["fingerprint"]


def test_trec_has_fine_and_coarse_classes(cli):
    trec_labels = dict(zip(CLASSES, ["A:u", "B:v", "A:w", "B:x", "A:y", "B:z"]))
    write("train.label", "".join(f"{trec_labels[label]} {text}\n" for text, label in ROWS))
    assert set(cli("data", "train.label").json["classes"].values()) == {12}
    assert cli("data", "train.label", "data.label=coarse").json["classes"] == {"A": 36, "B": 36}


@pytest.mark.parametrize("pattern", ["texts/{label}/{n}.txt", "texts/{split}/{label}/{n}"])
def test_a_folder_for_each_class(cli, pattern):
    for n, (text, label) in enumerate(ROWS):
        write(pattern.format(label=label, n=n, split=("train", "test")[n % 2]), text.replace(" ", "\n", 1))
    write("texts/README", "about")
    assert cli("data", "texts").json["classes"] == CLASSES


def test_a_first_row_with_a_rare_label_is_no_header_and_joined_labels_are_split(cli):
    write("train.tsv", "the very first text\t2,8\tid0\nboth of these\t0,1\tid1\n" + lines("{text}\t{n}\t"))
    found = cli("data", "train.tsv").json
    assert found["classes"] == {"0": 13, "1": 13, "2": 13, "3": 12, "4": 12, "5": 12, "8": 1}


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.ndjson", "rows.jsonl.gz"])
def test_json_is_suspected_neither_of_stray_quotes_nor_of_lacking_a_header(cli, name):
    rows = [*ROWS, ("It is about,topic1\nand says so twice", "topic0")]
    content = "\n".join(json.dumps({"foo": text, "bar": label}) for text, label in rows).encode()
    Path(name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    answer = cli("data", name)
    assert answer.json["classes"] == CLASSES | {"topic0": 13}
    assert "header" not in answer.text


@pytest.mark.parametrize("closing_row", [4, 33])
def test_stray_quotes_join_no_rows(cli, closing_row):
    rows = [[text.replace(",", ""), label] for text, label in ROWS]
    rows[3][0] = '"' + rows[3][0]
    rows[closing_row][0] += ' 12"'
    write("t.tsv", "text\tlabel\n" + lines("{text}\t{label}", rows))
    assert cli("data", "t.tsv").json["classes"] == CLASSES
    write("t.csv", "text,label\n" + lines("{text},{label}", rows))
    assert "A stray quote has joined them" in cli("data", "t.csv", expect=2).text


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("f.json", json.dumps({"train": [row[0] for row in ROWS], "test": ["a b"]}), "train, which are splits"),
        ("f.csv", "text,label\n" + lines("{n}.5,{label}"), "would be numbers"),
        ("f.csv", "text,label\n" + lines('{label},"{text}"'), "few and its labels many"),
    ],
)
def test_an_implausible_reading_is_refused_unless_it_is_insisted_on(cli, name, content, reason):
    write(name, content)
    assert reason in cli("data", name, expect=2).text
    assert cli("data", name, "data.text=text", "data.label=label").json["classes"]


def test_every_launch_says_what_it_understood(launch):
    write("f.txt", LAYOUTS["fasttext.txt"])
    for _ in ("reading the file", "from the cache"):
        said = launch("model=tfidf", "data=f.txt", "seeds=1", "eval.batches=1").text
        assert "Read f.txt as 72 rows in 6 classes" in said
        assert all(f'"{text}" is {label}' in said for text, label in (ROWS[0], ROWS[12]))


@pytest.mark.parametrize(
    ("first", "words"),
    [
        ("Great food\ttopic0|topic1", []),
        ("这家餐厅的菜非常好吃\trare", []),
        ("Yum\trare", ["data.text=1", "data.label=2"]),
    ],
)
def test_a_short_first_row_is_kept(cli, first, words):
    write("t.tsv", f"{first}\n" + lines("{text}\t{label}"))
    classes = cli("data", "t.tsv", *words).json["classes"]
    assert sum(classes.values()) == 72 + len(first.split("|"))


def test_a_first_row_that_may_be_either_is_pointed_out(cli):
    write("t.tsv", "Yum\trare\n" + lines("{text}\t{label}"))
    assert "is taken for the header" in str(cli("data", "t.tsv").json["notes"])


def test_rows_without_an_optional_column_are_kept(cli):
    write("t.tsv", lines("{text}\t{label}\t", ROWS[:20]) + lines("{text}\t{label}\tseen", ROWS[20:]))
    assert cli("data", "t.tsv", "data.text=1", "data.label=2").json["classes"] == CLASSES


@pytest.mark.parametrize("test", ["index\tsentence\n0\ta b\n1\tc d\n", "sentence\tlabel\na b\t-1\n"])
def test_a_test_file_without_labels_is_left_out(cli, test):
    write("glue/train.tsv", "sentence\tlabel\n" + lines("{text}\t{label}"))
    write("glue/test.tsv", test)
    found = cli("data", "glue").json
    assert found["classes"] == CLASSES
    assert "test.tsv has no labels" in str(found["notes"])


def test_a_class_named_like_a_split_hides_no_other(cli):
    for n, (text, label) in enumerate(ROWS):
        write(f"texts/{label.replace('topic5', 'dev_tools/git')}/{n}.txt", text)
    write("texts/unsup/0.txt", "no label")
    assert list(cli("data", "texts").json["classes"].values()) == [12] * 6


def parallel(texts, labels, rows):
    """Return two files, one with a text and one with a label a line."""
    return {texts: lines("{text}", rows), labels: lines("{label}", rows)}


def per_class(name, header, pattern):
    """Return a file for each class in each of two splits."""
    files = {}
    for n, split in enumerate(("train", "test")):
        for label in CLASSES:
            rows = [row for row in ROWS[n::2] if row[1] == label]
            files[name.format(split=split, label=label)] = header + lines(pattern, rows)
    return files


FOLDERS = {
    "a table for each class": per_class("{split}set/{label}.csv", "id;intent;utterance\n", "1;{label};{text}"),
    "with one label in many": per_class("{split}set/{label}.csv", "intent;utterance\n", "query;{text}"),
    "without a label column": per_class("{split}/{label}.csv", "text\n", '"{text}"'),
    "lines for each class": per_class("{split}/{label}.txt", "", "{text}"),
    "without splits": {f"{name}.txt": lines("{text}", [row for row in ROWS if row[1] == name]) for name in CLASSES},
    "shards": {
        f"{split}/part-{n}.csv": "text,queue\n" + lines('"{text}",{label}', ROWS[n::4])
        for n, split in enumerate(["train", "train", "test", "test"])
    },
    "seq.in": parallel("train/seq.in", "train/label", ROWS[::2])
    | parallel("valid/seq.in", "valid/label", ROWS[1::2])
    | {"train/seq.out": "O O\n", "intent_label.txt": "topic0\n"},
    "text and labels": parallel("train_text.txt", "train_labels.txt", ROWS[::2])
    | parallel("test_text.txt", "test_labels.txt", ROWS[1::2])
    | {"mapping.txt": "0\ttopic0\n"},
    "endings": parallel("tickets.text", "tickets.label", ROWS),
}


@pytest.mark.parametrize("name", FOLDERS)
def test_a_folder_gives_what_a_plain_table_gives(cli, name):
    write("plain.csv", "text,label\n" + lines('"{text}",{label}'))
    for path, content in (FOLDERS[name] | {"README.md": "about"}).items():
        write(f"set/{path}", content)
    assert cli("data", "set").json["fingerprint"] == cli("data", "plain.csv").json["fingerprint"]


def test_the_folders_of_splits_stay_the_splits(cli):
    for path, content in FOLDERS["a table for each class"].items():
        write(f"set/{path}", content)
    for words in (["set"], ["set/trainset", "data.test=set/testset"]):
        assert "36 train, 36 test" in str(cli("data", *words, "episode.kind=classify").json["notes"])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"seq.in": "a b\nc d\ne f\n", "label": "x\ny\n"}, "has 3 lines, but label has 2"),
        ({f"{language}/train.csv": "text,label\na b,x\n" for language in ("en", "de")}, "a table for each split"),
        ({f"fold{n}/trainset/a.csv": "text,label\na b,x\n" for n in (1, 2)}, "holds a table"),
        ({f"{n}.txt": f"document number {n}" for n in range(4)}, "nothing gives their labels"),
    ],
)
def test_a_folder_in_another_layout_is_refused(cli, files, message):
    for path, content in files.items():
        write(f"set/{path}", content)
    assert message in cli("data", "set", expect=2).text


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("f.jsonl", lambda text, flags: json.dumps({"text": text, "labels": flags})),
        ("f.jsonl", lambda text, flags: json.dumps({"text": text, "labels": list(map(float, flags))})),
        ("f.jsonl", lambda text, flags: json.dumps({"text": text, "labels": list(map(bool, flags))})),
        ("f.tsv", lambda text, flags: f"{text}\t{flags}"),
        ("f.tsv", lambda text, flags: f"{text}\t[{'. '.join(map(str, flags))}.]"),
        ("f.tsv", lambda text, flags: f"{text}\t{','.join(map(str, flags))}"),
    ],
)
def test_each_position_of_a_multi_hot_label_is_a_class(cli, name, row):
    rows = [row(text, [int(label == other) for other in CLASSES]) for text, label in ROWS]
    header = ["text\tlabels"] if name == "f.tsv" else []
    write(name, "\n".join([*header, *rows, row("of two classes", [1, 0, 0, 0, 0, 1])]))
    assert cli("data", name).json["classes"] == {"0": 13, "1": 12, "2": 12, "3": 12, "4": 12, "5": 13}


@pytest.mark.parametrize("labels", [([0.2, 0.8], [0.9, 0.1]), ([0, 0, 1], [0, 1]), ({"a": 1}, {"b": 1})])
def test_labels_that_are_no_classes_are_refused(cli, labels):
    write("f.json", json.dumps([{"text": text, "label": labels[n % 2]} for n, (text, _) in enumerate(ROWS)]))
    assert "list of" in cli("data", "f.json", expect=2).text
