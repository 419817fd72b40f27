"""Parsing one `key=value` argument."""

import pytest

from sweeper.config.overrides import Axis, Searched, parse
from sweeper.errors import Refusal
from tests.conftest import write


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-5", 1e-5),
        ("007", "007"),
        ("no", "no"),
        ("'1,2'", "1,2"),
        ("[1,2]", [1, 2]),
        ("1,2", Axis([1, 2])),
        ("range(1,4)", Axis([1, 2, 3])),
        ("tag(log,interval(1e-5,1e-3))", Searched({"low": 1e-5, "high": 1e-3, "log": True})),
        ("tag(search,choice(a,b))", Searched({"choices": ["a", "b"]})),
        ("~/my data/é [2].csv", "~/my data/é [2].csv"),
        ("é.csv,ü.csv", Axis(["é.csv", "ü.csv"])),
        ("report (1).csv", "report (1).csv"),
        ("http://host/x?a=b,c", "http://host/x?a=b,c"),
    ],
)
def test_values(text, value):
    assert parse(f"key={text}").value == value


def test_a_file_that_exists_is_one_value():
    write("a,b.csv", "x")
    assert parse("data=a,b.csv").value == "a,b.csv"


@pytest.mark.parametrize(
    "argument", ["heads", "a=range(1,", "a=range(5,1)", "a=range(0,1000000000000)", "a=1,,2", "a=range(1,5,0)"]
)
def test_malformed_arguments(argument):
    with pytest.raises(Refusal):
        parse(argument)


def test_a_command_line_is_not_read_as_grammar():
    assert parse("command=python train.py --sizes 1,2").value == "python train.py --sizes 1,2"
    assert parse("command='python train.py'").value == "python train.py"
    assert parse("params.command=train,test").value == Axis(["train", "test"])
