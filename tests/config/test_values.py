"""From typed text to the value that the objective gets, and back through spec.yaml."""

import ast
import random
from decimal import Decimal

import pytest

import sweeper
from sweeper import catalog
from sweeper.config.overrides import Axis, parse
from sweeper.planning import plan_sweep
from sweeper.trial import Params
from tests.conftest import calls, write

OBJECTIVE = "objective=echo.py:train"
NUMBERS = {"int": [0, 1, -3], "float": [1.0, 0.1, 1e-05, 1e22, -0.5]}
TEXTS = [
    "1.10",
    "007",
    "no",
    "true",
    "null",
    "1e3",
    "a b",
    "é",
    "",
    "choice(1,2)",
    "${x}",
    "None",
    "1,2",
    "(1, 2)",
    "~",
]


@pytest.fixture(autouse=True)
def echo():
    write(
        "echo.py",
        """
        def train(params, trial):
            with open("calls.txt", "a") as calls:
                print(repr(params["x"]), file=calls)
            return {"score": len(repr(params["x"]))}
        """,
    )


def random_value(rng, depth=0):
    """Return a random value, and the text that types it."""
    kinds = ["int", "float", "word", "text"]
    if depth < 2:
        kinds += ["list", "mapping"]
    kind = rng.choice(kinds)
    if kind == "word":
        return rng.choice([(True, "true"), (False, "false"), (None, "null"), ("adam", "adam")])
    if kind == "text":
        text = rng.choice(TEXTS)
        return text, f"'{text}'"
    if kind in NUMBERS:
        number = rng.choice(NUMBERS[kind])
        return number, repr(number)
    values, texts = zip(*(random_value(rng, depth + 1) for _ in range(rng.randint(1, 3))))
    if kind == "list":
        return list(values), f"[{','.join(texts)}]"
    entries = [f"{key}:{text}" for key, text in enumerate(texts)]
    return dict(enumerate(values)), "{" + ",".join(entries) + "}"


def test_values_arrive_as_typed_and_survive_the_stored_spec():
    rng = random.Random(0)
    for _ in range(120):
        axis = [random_value(rng) for _ in range(rng.randint(1, 3))]
        found = {repr(value): text for value, text in axis}
        plan = plan_sweep([OBJECTIVE, f"x={','.join(found.values())}"])
        write("stored.yaml", catalog.dump_yaml(plan.spec_content()))
        again = plan_sweep(["ablation=stored.yaml"])
        for one in (plan, again):
            assert [repr(cell.base.params["x"]) for cell in one.cells] == list(found)
        assert (again.manifest.id, again.manifest.warnings) == (plan.manifest.id, [])
        assert len({cell.base.identity for cell in plan.cells}) == len(found)


def test_a_range_never_includes_its_end():
    rng = random.Random(0)
    for _ in range(200):
        start = Decimal(rng.randint(-20, 20)) / 10
        step = Decimal(rng.choice([1, 3, 7, -3])) / 100
        count = rng.randint(2, 9)
        expected = [float(start + n * step) for n in range(count)]
        assert parse(f"x=range({start:.2f},{start + count * step},{step})").value == Axis(expected)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("sort(range(0,10,3),reverse=true)", Axis([9, 6, 3, 0])),
        ("sort(3,1,2)", Axis([1, 2, 3])),
        ("range(3)", Axis([0, 1, 2])),
        ("float(range(1,3))", Axis([1.0, 2.0])),
        ("str(choice(1,2))", Axis(["1", "2"])),
        ("'1.1','1.10'", Axis(["1.1", "1.10"])),
        ("(1,2)", (1, 2)),
        ("(1,1),(1,2)", Axis([(1, 1), (1, 2)])),
    ],
)
def test_the_grammar(text, value):
    assert repr(parse(f"x={text}").value) == repr(value)


def test_shuffle_is_the_same_sweep_each_time_and_glob_chooses_names():
    argument = "x=shuffle(1,2,3,4,5,6,7,8)"
    shuffled = parse(argument).value.values
    assert shuffled == parse(argument).value.values
    assert shuffled != sorted(shuffled)
    assert sorted(shuffled) == list(range(1, 9))
    assert parse("model=glob(b*,exclude=bert_*)").value == Axis(["bert", "bica"])


@pytest.mark.parametrize("search", ["search.trials=25", "search.budget=12"])
def test_a_search_keeps_choices_apart_also_when_it_resumes(launch, search):
    choices = [1, 1.0, True, "1", (1, 2), [1, 3], {0: 1}]
    settings = {"search": {"sampler": "random", "space": {"x": {"choices": choices}}}, "metric": "score", "seeds": 1}
    words = (OBJECTIVE, "runner=inline", "mlflow.enabled=false")
    sweeper.run(*words, search, **settings)
    assert set(calls()) == set(map(repr, choices))
    folder = sweeper.run(*words, search, **settings | {"seeds": 2}).dir
    assert calls()[-1] == calls()[-2]
    assert launch(f"ablation={folder}").counts[0] == 0


def test_choices_that_a_journal_would_confuse_are_refused():
    with pytest.raises(sweeper.Refusal, match="a tuple from the same list"):
        sweeper.run(OBJECTIVE, search={"space": {"x": {"choices": [(1, 2), [1, 2]]}}}, metric="score")


@pytest.mark.integration
def test_a_tuple_from_python_stays_one():
    sweeper.run(OBJECTIVE, "runner=inline", "mlflow.enabled=false", grid={"x": ((1, 2), [1, 2])}, seeds=1)
    assert list(map(ast.literal_eval, calls())) == [(1, 2), [1, 2]]


def test_rules_tell_one_from_true():
    write("s.yaml", "objective: echo.py:train\ngrid: {x: [1, 1.0, true, 2.0]}\nexclude: [{x: [1, 2]}]\nbaseline: true")
    cells = plan_sweep(["ablation=s.yaml"]).manifest.cells
    assert [(cell.label, cell.baseline) for cell in cells] == [("x=1.0", False), ("x=true", True)]


def test_a_group_is_nested_and_still_has_dotted_names():
    params = Params(
        {"net.rate": 1, "net.encoder.layers": 2, "net.encoder.opt.lr": 3, "net.head": "a", "net.head.size": 4}
    )
    assert params["net"] == {"rate": 1, "encoder": {"layers": 2, "opt": {"lr": 3}}, "head": "a", "head.size": 4}
    assert (params["net"]["encoder.opt.lr"], "encoder.layers" in params["net"], "net.x" in params) == (3, True, False)


def test_a_typed_value_that_ends_a_search_of_it_is_said():
    space = {name: {"low": 0.0, "high": 1.0} for name in "xy"}
    plan = plan_sweep([OBJECTIVE, "x=0.5"], {"metric": "score", "search": {"space": space}})
    assert list(plan.cells[0].space.dimensions) == ["y"]
    assert [warning.split(".")[0] for warning in plan.manifest.warnings] == ["x is fixed as typed, and not searched"]


def test_no_override_is_dropped_without_a_word():
    plan = plan_sweep([OBJECTIVE, "x={a:1,b:{c:1}}", "x={b:{d:2}}", "y=1", "y=2"])
    assert plan.cells[0].given == {"x.a": 1, "x.b.c": 1, "x.b.d": 2, "y": 2}
    assert plan.manifest.warnings == ["y is given twice; the last holds, not y=1."]


@pytest.mark.parametrize(
    ("text", "status", "said"),
    [
        ("params:\n  x: choice(16, 64)", 2, "choice(16, 64) is not evaluated"),
        ("params:\n  x: tune.loguniform(1e-4, 1)", 2, "is not evaluated"),
        ("grid:\n  x: np.logspace(-4, 0, 5)", 2, "is not evaluated"),
        ("grid: {x: [(1, 1), (1, 2)]}", 2, "is not evaluated"),
        ("grid: {x: [3.1, 3.9, 3.10]}", 2, "3.10 is the number 3.1 again"),
        ("params: {x: {distribution: uniform, min: 0, max: 1}}", 2, "is a W&B range"),
        ("params: {x: {values: [1, 2]}}", 0, "is read as the parameters x.values"),
        ("grid: {x: {min: 0, max: 1}}", 0, "is read as the parameters x.max and x.min"),
        ("params:\n  x: 0.1,0.2", 0, "0.1,0.2 is passed as text"),
        ("params: {x: None}", 0, "None is passed as text"),
        ("params:\n  x: ${lr}", 0, "${lr} is passed as text"),
        ("params:\n  x: (3, 3)", 0, "Use square brackets"),
        ("params: {x: .5e3}", 0, ".5e3 is passed as text"),
        ("grid: {x: {values: [1, 2]}}", 0, "2 cells"),
    ],
)
def test_what_other_tools_mean_is_never_taken_silently(launch, text, status, said):
    write("s.yaml", f"objective: echo.py:train\n{text}")
    assert said in launch("ablation=s.yaml", "--dry-run", expect=status).text


@pytest.mark.parametrize("text", ["1.1,1.9,1.10", "tag(search,choice(2.5,2.50))", "(a,b)", "glob(*)"])
def test_typed_values_that_are_refused(launch, text):
    assert f"x={text}" in launch(OBJECTIVE, f"x={text}", expect=2).text


@pytest.mark.parametrize(
    "text",
    [
        "grid: {x: [(3, 3), (5, 7)]}",
        "grid: {x: [(a, b)]}",
        "params: {x: (3, 3)}",
        "params: {x: [((1, 2), 3)]}",
        "rows: {wide: {x: (3, 3)}}",
        "grid: {x: [1, 2]}\nexclude: [{x: (1, 2)}]",
        "presets: {quick: {grid: {x: [(3, 3)]}}}",
        "search: {space: {x: {choices: [(3, 3), (5, 7)]}}}",
        "search: kernels",
    ],
)
def test_a_tuple_that_yaml_would_cut_is_refused_with_square_brackets_as_the_remedy(text):
    write("search_spaces/search/kernels.yaml", "space: {x: {choices: [(3, 3), (5, 7)]}}")
    write("s.yaml", f"objective: echo.py:train\nmetric: score\n{text}")
    with pytest.raises(sweeper.Refusal, match=r"line \d.*Use square brackets"):
        plan_sweep(["ablation=s.yaml"])
