"""Reading and writing YAML, and its limits."""

from pathlib import Path

import pytest

from sweeper import catalog
from sweeper.errors import Refusal, redact

TEXT = "a: 1e-5\nb: [no, yes, on, 007, 1:30, 2024-01-02]\nc: [true, null, -3, 1_000]\nd: é\n"
MEANT = {"a": 1e-5, "b": ["no", "yes", "on", "007", "1:30", "2024-01-02"], "c": [True, None, -3, 1000], "d": "é"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_scalars_are_read_as_people_mean_them(encoding, newline):
    Path("s.yaml").write_text(TEXT, encoding=encoding, newline=newline)
    assert catalog.read_yaml(Path("s.yaml")) == MEANT


def test_what_is_dumped_reads_back():
    content = MEANT | {"strings": ["1e-5", "true", "", "${x}", "1_000"], "floats": [1e-5, 1.0, 1e22]}
    content["awkward"] = [
        "a  b " * 60,
        "two\nlines\n",
        "it's (a)\n",
        "<<",
        "=",
        "1\t\x85",
        (1, ("a: b", "?")),
        {0: None},
    ]
    Path("s.yaml").write_text(catalog.dump_yaml(content))
    assert repr(catalog.read_yaml(Path("s.yaml"))) == repr(content)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds: 1\ngrid: {}\nseeds: 2\n", "line 3: the key seeds is repeated"),
        ("a: [1,\nb: 2\n", "line 3"),
        ("a: &a {x: 1}\nb: {<<: *a, y: 1,\n  y: 2}\n", "line 3: the key y is repeated"),
        ("- 1\n", "must hold keys"),
        ("a: !!binary aGk=\n", "use numbers, strings, lists and mappings"),
        ("a: !!float x\n", "not what its tag says"),
        ("a: !!python/object/apply:os.getcwd []\n", "line 1"),
        ("a: &a [*a, *a]\n", "limit for a spec"),
        ("#" * 1_000_001, "limit for a spec"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_specs_are_refused_with_their_line(text, message):
    Path("s.yaml").write_text(text)
    with pytest.raises(Refusal, match=message):
        catalog.read_yaml(Path("s.yaml"))


def tenfold(pattern):
    """Return nine levels of anchors, each of which has the one before it ten times in `pattern`."""
    lines = ["l0: &l0 {a: 1}"]
    for level in range(1, 10):
        lines.append(f"l{level}: &l{level} " + pattern % ", ".join([f"*l{level - 1}"] * 10))
    return "\n".join(lines)


def chain(pattern):
    """Return 120 anchors, each of which has the one before it once in `pattern`."""
    lines = ["l0: &l0 {a: 1}"]
    for level in range(1, 120):
        lines.append(f"l{level}: &l{level} " + pattern % f"*l{level - 1}")
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        pytest.param(tenfold("[%s]"), "500,000 values", id="aliases"),
        pytest.param(tenfold("{<<: [%s]}"), "500,000 values", id="merge keys"),
        pytest.param(chain("[%s]"), "100 levels", id="chain of aliases"),
        pytest.param(chain("{<<: %s}"), "100 levels", id="chain of merge keys"),
        pytest.param("a: &a {<<: *a}", "100 levels", id="merges itself"),
        pytest.param("a: " + "[" * 101 + "]" * 101, "100 levels", id="brackets"),
        pytest.param("a:\n" + "- " * 2000 + "1", "100 levels", id="beyond Python's stack"),
    ],
)
def test_a_refusal_names_the_limit_that_was_passed(text, limit):
    Path("s.yaml").write_text(text)
    with pytest.raises(Refusal, match=f"s.yaml .*{limit}.*the limit for a spec"):
        catalog.read_yaml(Path("s.yaml"))


def test_merge_keys_within_the_limits_are_merged():
    Path("s.yaml").write_text("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {<<: [*a, *b], x: 3}")
    assert catalog.read_yaml(Path("s.yaml"))["c"] == {"x": 3, "y": 1, "z": 2}


def test_identifiers_that_look_like_integers_stay_text():
    Path("s.yaml").write_text("a: [0x1F, 0o7, 08, 1_2, =]")
    assert catalog.read_yaml(Path("s.yaml")) == {"a": ["0x1F", "0o7", "08", "1_2", "="]}


def test_credentials_are_hidden():
    assert redact("at https://me:p@ss@host/x?token=abc&y=1 now") == "at https://***@host/x?token=***&y=1 now"
