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
    Path("s.yaml").write_text(catalog.dump_yaml(content))
    assert repr(catalog.read_yaml(Path("s.yaml"))) == repr(content)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds: 1\ngrid: {}\nseeds: 2\n", "line 3: the key seeds is repeated"),
        ("a: [1,\nb: 2\n", "line 3"),
        ("- 1\n", "must hold keys"),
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


def test_credentials_are_hidden():
    assert redact("at https://me:p@ss@host/x?token=abc&y=1 now") == "at https://***@host/x?token=***&y=1 now"
