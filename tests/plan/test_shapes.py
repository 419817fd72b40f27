"""Named rows, conditional axes and dimensions, and verdicts over several conditions and sweeps."""

import ast

import pytest

import sweeper
from sweeper.planning import plan_sweep
from tests.conftest import calls, markdown_columns, write

SYSTEM = "objective: system.py:train\nmetric: score\nseeds: 4\nparams: {dropout: 0.1, attention: true, opt: adam}\n"
WITHOUT = "without: {no dropout: {dropout: 0}, no attention: {attention: false}}\n"


@pytest.fixture(autouse=True)
def system():
    write(
        "system.py",
        """
        import random
        def train(p, trial):
            with open("calls.txt", "a") as calls:
                print((trial.role, dict(p)), file=calls)
            noise = random.Random(f"{trial.seed} {sorted(p.items())}").gauss(0, 0.001)
            return {"score": p["attention"] * {"b": -1}.get(p.get("data"), 1) + p.get("momentum", 0) + noise}
        """,
    )


def given(*words, text):
    """Return each cell's axes and parameters, for the system with `text` added to its file."""
    write("s.yaml", SYSTEM + text)
    return [(cell.axes, cell.given) for cell in plan_sweep(["ablation=s.yaml", *words]).cells]


def test_without_gives_a_row_a_part_and_a_difference_from_the_full_system(launch):
    write("s.yaml", SYSTEM + WITHOUT)
    answer = launch("ablation=s.yaml")
    found = [(c["a"]["row"], c["b"]["row"], c["verdict"]) for c in answer.json["comparisons"]]
    assert found == [("no dropout", "full", "open"), ("no attention", "full", "worse")]
    columns = markdown_columns((answer.dir / "table.md").read_text())
    assert columns.keys() >= {"row", "score", "Δ", "seeds"}
    full, _, last = columns["Δ"]
    assert (full, last[:4]) == ("–", "-1.0")
    assert "row" not in calls()[0]
    assert launch(f"ablation={answer.dir}").dir == answer.dir
    assert launch("ablation=s.yaml", "row=no dropout").counts == (0, 4)


def test_a_row_holds_over_an_axis_and_a_search():
    found = given("dropout=0.1,0.2", text=WITHOUT)
    assert [(axes["row"], params["dropout"]) for axes, params in found] == [
        ("full", 0.1), ("full", 0.2),
        ("no dropout", 0), ("no dropout", 0),
        ("no attention", 0.1), ("no attention", 0.2),
    ]  # fmt: skip
    cells = plan_sweep(["ablation=s.yaml", "dropout=0.1,0.2"]).cells
    assert [(cell.condition["dropout"], cell.baseline) for cell in cells[:4]] == [
        (0.1, 1),
        (0.2, 1),
        (0.1, 0),
        (0.2, 0),
    ]
    cells = plan_sweep(["ablation=s.yaml", "dropout=interval(0,1)", "seeds=auto"]).cells
    assert [list(cell.space.dimensions) for cell in cells] == [["dropout"], [], ["dropout"]]
    assert [axes["row"] for axes, _ in given(text="without: [attention]")] == ["full", "no attention"]


@pytest.mark.integration
def test_rows_of_the_built_in_trainer_keep_their_conditions():
    write("s.yaml", "rows: {ours: {model: bica, learner: maml}, baseline: {model: tfidf}, few: {episode.support: 2}}")
    plan = plan_sweep(["ablation=s.yaml", "model=owp"])
    assert [(cell.base.params["model"], cell.condition) for cell in plan.cells] == [
        ("bica", {}), ("tfidf", {}), ("owp", {"episode.support": 2}),
    ]  # fmt: skip
    assert "does not reach the rows that set it: ours, baseline" in plan.manifest.warnings[0]


def test_an_axis_that_applies_only_under_a_condition(launch):
    text = "grid: {opt: [adam, sgd], momentum: {values: [0, 0.9], when: {opt: sgd}}}"
    assert [(axes, params.get("momentum")) for axes, params in given(text=text)] == [
        ({"opt": "adam"}, None), ({"opt": "sgd", "momentum": 0}, 0), ({"opt": "sgd", "momentum": 0.9}, 0.9),
    ]  # fmt: skip
    assert [params.get("momentum") for _, params in given("momentum=0.5", text=text)] == [None, 0.5]
    folder = launch("ablation=s.yaml").dir
    assert launch(f"ablation={folder}").dir == folder


@pytest.mark.parametrize("search", ["search.trials=14", "search.budget=14"])
def test_a_dimension_that_depends_on_another(launch, search):
    space = "{opt: {choices: [adam, sgd]}, momentum: {low: 0.5, high: 1.0, when: {opt: sgd}}, "
    space += "lr: [{low: 1, high: 2, when: {opt: adam}}, {low: 10, high: 20}]}"
    write("s.yaml", SYSTEM + f"search: {{space: {space}}}")
    answer = launch("ablation=s.yaml", search, "seeds=1")
    tried = [params for _, params in map(ast.literal_eval, calls())]
    assert {(p["opt"], "momentum" in p, p["lr"] > 5) for p in tried} == {("adam", False, False), ("sgd", True, True)}
    assert (answer.json["cells"][0]["params"]["opt"], "not up to date" in answer.text) == ("sgd", False)


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        ("without: {x: {atention: false}}", [], "Did you mean attention?"),
        ("without: {x: 3}", [], "must map each row's name"),
        (WITHOUT, ["row=no drop"], "Did you mean no dropout?"),
        ("rows: {a: {opt: x}, b: {opt: y}}", ["opt=z"], "every row sets it"),
        ("grid: {m: {values: [1], when: {op: sgd}}}", [], "when names op"),
        ("unset: {dropout: {op: sgd}}", [], "unset.dropout names op"),
        ("grid: {m: {values: [1], when: {opt: sgd}}}", [], "its when holds in none"),
        ("search: {space: {m: {low: 0, high: 1, when: {op: 1}}, n: {low: 0, high: 1}}}", [], "its when holds in none"),
        ("search: {space: {m: {choices: [1, 2], when: {n: 1}}, n: {choices: [1, 2], when: {m: 1}}}}", [], "a circle"),
        ("search: {space: {m: {choices: [1, 2], when: {n: 3}}, n: {choices: [1, 2]}}}", [], "never draws"),
    ],
)
def test_refusals(launch, text, words, message):
    write("s.yaml", SYSTEM + text)
    assert message in launch("ablation=s.yaml", *words, expect=2).text


def test_several_data_sets_end_in_one_verdict(launch):
    write("s.yaml", SYSTEM + "without: [attention]\ngrid: {data: [a, b, c]}")
    answer = launch("ablation=s.yaml")
    assert [(one["axes"], one["mean_rank"], one["above"], one["below"]) for one in answer.json["overall"]] == [
        ({"row": "full"}, 4 / 3, None, None), ({"row": "no attention"}, 5 / 3, 1, 2),
    ]  # fmt: skip
    assert "Over all 3 conditions: full has mean rank 1.33" in answer.text


def test_two_sweeps_are_paired_by_cell_and_seed(launch, cli):
    code = "def train(p, t):\n    return {'loss': p['x'] + t.seed + %s + t.seed %% 2 / 100}\n"
    for name, change, values in (("old", "0", "1,2,3"), ("new", "-t.seed % 3 / 100 - (p['x'] == 2)", "1,2,4")):
        write("o.py", code % change)
        launch("objective=o.py:train", "metric=loss", f"x={values}", f"name={name}")
    found = cli("compare", "old", "new")
    assert [(c["axes"], round(c["diff"]), c["verdict"]) for c in found.json["comparisons"]] == [
        ({"x": 1}, 0, "open"), ({"x": 2}, -1, "better"),
    ]  # fmt: skip
    assert (found.json["only_before"], found.json["only_after"]) == ([{"x": 3}], [{"x": 4}])
    assert "1 of 2 cells really moved: x=2 (better)" in found.text
    assert cli("compare", "old", sweeper.load("sweeps").dir.parent / "old", expect=2).json["error"]
    assert cli("compare", "old", "old").json["counts"] == {"same": 3}


def test_a_null_takes_a_whole_mapping_away():
    write("n.yaml", "objective: system.py:train\nparams: {opt: {name: adam, b: 0.9}}\nwithout: {no opt: {opt: null}}")
    assert [cell.given for cell in plan_sweep(["ablation=n.yaml"]).cells] == [
        {"opt.name": "adam", "opt.b": 0.9},
        {"opt": None},
    ]


def test_a_row_that_an_axis_does_not_reach_is_compared_in_each_condition_and_runs_once(launch):
    write("s.yaml", SYSTEM + "without: {no adam: {opt: sgd}}\ngrid: {momentum: {values: [0, 0.9], when: {opt: adam}}}")
    answer = launch("ablation=s.yaml")
    found = [(c["a"]["row"], c["b"]["momentum"], c["verdict"]) for c in answer.json["comparisons"]]
    assert (found, len(calls())) == ([("no adam", 0, "open"), ("no adam", 0.9, "worse")], 12)


@pytest.mark.parametrize("typed", ["momentum=interval(0,1)", "momentum=tag(search,choice(0,1))"])
def test_a_range_typed_over_a_conditional_axis_keeps_its_condition(typed):
    write("s.yaml", SYSTEM + "grid: {opt: [adam, sgd], momentum: {values: [0, 0.9], when: {opt: sgd}}}")
    assert [list(cell.space.dimensions) for cell in plan_sweep(["ablation=s.yaml", typed]).cells] == [[], ["momentum"]]


def test_two_conditions_that_resolve_alike_share_a_search(sweep):
    search = {"budget": 6, "scope": "shared", "space": {"x": {"low": 0.0, "high": 1.0}}}
    rows = {"a": {"y": 1}, "b": {"y": 1}}
    assert sweep(lambda p, t: {"score": p["x"]}, search=search, rows=rows, conditions=["row"], seeds=2).complete


def test_sweeps_inside_other_expressions(launch):
    assert [axes["opt"] for axes, _ in given("opt=sort(shuffle(range(0,10,3)))", text="")] == [0, 3, 6, 9]
    (cell,) = plan_sweep(["ablation=s.yaml", "search.space.dropout=interval(0,0.5)"]).cells
    assert cell.space.dimensions["dropout"].high == 0.5
    assert "List the values" in launch("ablation=s.yaml", "opt=range(1,4),10", expect=2).text


def test_a_parameter_is_unset_in_the_cells_that_match_its_rule():
    text = "grid: {opt: [adam, sgd]}\nunset: {dropout: {opt: sgd}}"
    assert [params.get("dropout") for _, params in given(text=text)] == [0.1, None]
    assert [axes for axes, _ in given("dropout=0.1,0.2", text=text)] == [
        {"opt": "adam", "dropout": 0.1},
        {"opt": "adam", "dropout": 0.2},
        {"opt": "sgd"},
    ]
    cells = plan_sweep(["ablation=s.yaml", "dropout=interval(0,1)"]).cells
    assert [list(cell.space.dimensions) for cell in cells] == [["dropout"], []]


def test_a_typed_mapping_replaces_the_axes_that_it_sets():
    write("o.py", "train = lambda params, trial: {'score': 1}")
    write("s.yaml", "objective: o.py:train\ngrid: {opt.lr: [0.1, 0.2], opt.kind: [a, b]}")
    cells = plan_sweep(["ablation=s.yaml", "opt={lr:0.5}"]).cells
    assert [cell.base.params for cell in cells] == [{"opt.lr": 0.5, "opt.kind": kind} for kind in "ab"]


def test_excluding_a_value_in_the_wrong_case_is_refused(launch):
    write("o.py", "train = lambda params, trial: {'score': 1}")
    write("s.yaml", "objective: o.py:train\ngrid: {opt: [sgd, adam]}\nexclude: [{opt: SGD}]")
    assert "Did you mean sgd?" in launch("ablation=s.yaml", expect=2).text
