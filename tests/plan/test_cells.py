"""From a command line to the cells of a plan, and the mistakes that are refused on the way."""

import shutil
import subprocess
import sys

import pytest

from sweeper.errors import Refusal
from sweeper.planning import plan_sweep
from tests.conftest import write

pytestmark = pytest.mark.integration  # Checking a cell of the few-shot trainer loads its data and word vectors.

ZIPPED = """
objective: toy.py:train
params: {noise: 0, lr: 1}
grid: {depth: [1, 2, 3], width: [10, 20, 30], act: [a, b]}
zip: [[depth, width]]
exclude: [{depth: [2, 3], act: b}]
"""


def axes(*arguments):
    return [tuple(cell.axes.values()) for cell in plan_sweep(arguments).cells]


def dimensions(*arguments):
    return [list(cell.space.dimensions) for cell in plan_sweep(arguments).cells]


def test_zipped_axes_and_exclusions(toy):
    write("z.yaml", ZIPPED)
    assert axes("ablation=z.yaml") == [(1, 10, "a"), (1, 10, "b"), (2, 20, "a"), (3, 30, "a")]
    assert axes("ablation=z.yaml", "depth=2") == [(20, "a")]
    assert axes("ablation=z.yaml", "depth=1,3", "act=a") == [(1, 10), (3, 30)]
    with pytest.raises(Refusal, match="equally many values"):
        axes("ablation=z.yaml", "depth=7,8")


def test_a_file_builds_on_others_and_typing_wins(toy):
    write(
        "search_spaces/ablation/mine.yaml",
        "defaults: [../../toy.yaml, _self_]\nparams: {noise: 5}\npresets: {quick: {seeds: 1}}",
    )
    plan = plan_sweep(["ablation=mine"])
    assert (plan.spec.params["noise"], plan.spec.seeds, plan.preview) == (5, 1, True)
    plan = plan_sweep(["ablation=mine", "seeds=4", "noise=6", "params.seeds=9", "preset=full"])
    assert (plan.spec.params["noise"], plan.spec.params["seeds"], plan.spec.seeds, plan.preview) == (6, 9, 4, False)


def test_one_value_pins_a_dimension(toy):
    write("s.yaml", "defaults: [toy.yaml]\nsearch: {space: {lr: {low: 1e-3, high: 1}, steps: {low: 1, high: 5}}}")
    assert dimensions("ablation=s.yaml", "depth=1") == [["lr", "steps"]]
    assert dimensions("ablation=s.yaml", "depth=1", "lr=0.1") == [["steps"]]
    assert dimensions("ablation=s.yaml", "depth=1", "search=none") == [[]]


def test_typing_over_a_files_search(toy):
    write("s.yaml", "defaults: [toy.yaml]\nsearch: {space: {lr: {low: 1e-3, high: 1}, steps: {low: 1, high: 5}}}")
    write("search_spaces/search/wide.yaml", "space: {lr: {low: 10, high: 20}}")

    def bounds(*arguments):
        cells = plan_sweep(["ablation=s.yaml", "grid.depth=[1]", *arguments]).cells
        return repr([{name: dimension.ends for name, dimension in cell.space.dimensions.items()} for cell in cells])

    assert bounds("search=none,wide") == "[{}, {'lr': [10.0, 20.0]}]"  # The file's lr is a float.
    assert bounds("steps=interval(1,8)", "search.space.lr.high=0.1") == "[{'lr': [0.001, 0.1], 'steps': [1, 8]}]"


def test_settings_of_the_default_model_need_no_model():
    assert plan_sweep(["model.dropout=0.2", "data.split_seed=1"]).cells[0].base.params["model"] == "bica"


def test_the_users_own_named_search(toy):
    write("search_spaces/search/mine.yaml", "trials: 3\nspace: {momentum: {low: 0.0, high: 1.0}}")
    assert dimensions(toy, "search=mine", "depth=1") == [["momentum"]]
    with pytest.raises(Refusal, match="the objective lacks them"):
        dimensions(toy, "search=lr_steps")


def test_paths_are_shown_as_written_and_moving_them_makes_no_new_sweep(tiny):
    plans = []
    for names in (["a.csv", "b.csv"], ["c.csv", "d.csv"]):
        for name, extra in zip(names, ("", "one more,topic1\n")):
            write(name, (tiny / "topics.csv").read_text() + extra)
        plans.append(plan_sweep(["model=tfidf", f"data={','.join(names)}"]))
    assert [cell.label for cell in plans[0].manifest.cells] == ["data=a.csv", "data=b.csv"]
    assert plans[0].folder == plans[1].folder


def test_the_published_heads_grid(public_data, cli):
    answer = cli("launch", "ablation=heads", "preset=paper", "--dry-run")
    assert "42 cells × 5 seeds = 210 trials: 210 would run" in answer.text
    assert not answer.dir.parent.exists()


@pytest.mark.parametrize(("ablation", "cells"), [("heads", 18), ("support", 8), ("metrics", 15), ("methods", 9)])
def test_every_ablation_plans(ablation, cells):
    plan = plan_sweep([f"ablation={ablation}"])
    assert (len(plan.cells), plan.preview) == (cells, True)


@pytest.mark.parametrize("ablation", ["heads", "support", "methods"])
def test_typing_a_key_changes_that_key_alone_in_a_preview(ablation):
    plain = plan_sweep([f"ablation={ablation}"]).spec
    typed = plan_sweep([f"ablation={ablation}", "eval.tasks=7"]).spec
    assert typed == plain.model_copy(update={"params": plain.params | {"eval.tasks": 7}})


def test_the_full_preset_gives_the_published_heads_grid():
    params = [cell.base.params for cell in plan_sweep(["ablation=heads", "preset=full"]).cells]
    assert len(params) == 42
    assert all(cell["learner"] == "maml" and "train.lr" in cell for cell in params)


def test_the_deepest_cells_of_the_heads_preview_start_first_and_count_as_the_work():
    cells = plan_sweep(["ablation=heads"]).manifest.cells
    costs = {cell.axes["model.layers"]: cell.cost for cell in cells}
    assert costs.pop(6) > 5 * sum(costs.values())


@pytest.mark.parametrize(
    "words",
    ["model=bica episode.support=1,2,3", "model=matching episode.shots=1,2,3", "model=matching episode.ways=2,3,4"],
)
def test_larger_episodes_cost_more_and_so_start_first(words):
    small, middle, large = (cell.base.checked.cost for cell in plan_sweep(words.split()).cells)
    assert small < middle < large


def test_an_axis_collapses_where_it_does_not_apply():
    assert axes("model=bica,tfidf", "learner=finetune,maml") == [("bica", "finetune"), ("bica", "maml"), ("tfidf",)]
    assert axes("model=bica,tfidf", "search=none,lr_steps") == [
        ("none", "bica"),
        ("none", "tfidf"),
        ("lr_steps", "bica"),
    ]


def test_the_named_space_fits_each_cell():
    assert dimensions("model=bica", "learner=naive,finetune,maml", "search=lr_steps") == [
        ["train.lr"],
        ["eval.lr", "eval.steps", "train.lr"],
        ["train.inner_lr", "train.inner_steps", "train.lr"],
    ]
    plan = plan_sweep(["model=bica,distilbert", "search=lr_steps"])
    assert [cell.space.configured["train.lr"] for cell in plan.cells] == [1e-3, 2e-5 * 5]
    assert [cell.space.dimensions["train.lr"].high for cell in plan.cells] == [1e-2, 2e-4]
    tied = [plan.resolve(cell.given | {"train.inner_lr": 0.5}).params["eval.lr"] for cell in plan.cells]
    assert tied == [0.5, 1e-4]
    assert dimensions("model=matching", "search=matching") == [["model.scale", "model.temperature", "train.lr"]]
    (cell,) = plan_sweep(["model=bica", "train.inner_steps=interval(1,3)"]).cells
    assert cell.space.dimensions["train.inner_steps"].is_whole


def test_cells_that_differ_at_test_time_share_a_fit():
    def fits(*arguments):
        return len({cell.base.fit_identity for cell in plan_sweep(["model=bica", *arguments]).cells})

    assert fits("learner=naive,finetune") == 1
    assert fits("learner=maml", "eval.lr=0.1,0.2", "eval.steps=1,3") == 1
    assert fits("learner=maml,fomaml") == 2
    assert plan_sweep(["model=bica", "eval.lr=0.3"]).cells[0].base.params["select.lr"] == 0.3


def test_keys_hold_content_and_defaults_but_no_path_or_name(tiny):
    def identity(*arguments):
        return plan_sweep(["model=bica", f"model.vectors={tiny / 'vectors.txt'}", *arguments]).cells[0].base.identity

    copy = shutil.copy(tiny / "topics.csv", "copy.csv")
    original = identity(f"data={tiny / 'topics.csv'}")
    assert identity(f"data={copy}", "name=other", "resources.cpus=2", "train.lr=0.001") == original
    assert identity(f"data={copy}", "precision=bf16") != original
    with open(copy, "a") as file:  # noqa: PTH123
        file.write("one more,topic1\n")
    assert identity(f"data={copy}") != original


def test_kinds_of_episode_are_never_compared():
    assert len({str(cell.condition) for cell in plan_sweep(["model=bica,matching"]).cells}) == 2
    assert [cell.base.params["episode.kind"] for cell in plan_sweep(["model=matching,tfidf"]).cells] == ["nway", "nway"]


def test_published_scores_need_the_published_protocol(public_data):
    def published(*arguments):
        return [cell.published.get("test/acc") for cell in plan_sweep(["preset=paper", *arguments]).manifest.cells]

    assert published("model=bica", "learner=naive,finetune,maml", "eval.adapt=task,batch") == [
        0.6472,
        None,
        0.6582,
        0.7447,
        None,
    ]
    assert published("model=bica", "episode.draw=independent") == [None]
    assert published("ablation=heads", "model.layers=6", "model.heads=6,12") == [None, 0.7222]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("ablation=head", "Did you mean heads?"),
        ("ablation=heads model.layer=2", "Did you mean model.layers?"),
        ("ablation=heads seed=2", "Did you mean seeds?"),
        ("model=bika", "Did you mean bica?"),
        ("model=bica learner=mamll", "Did you mean maml?"),
        ("model=bica data=hufpost", "Did you mean huffpost?"),
        ("model=bica preset=papr", "Did you mean paper?"),
        ("model=bica search=lr_step", "Did you mean lr_steps?"),
        ("ablation=heads model.heads=5", "must divide the width 768"),
        ("ablation=heads model.layers=8", "has 6 layers; use 1 to 6"),
        ("ablation=heads model=bica", "applies to no cell of this sweep: model=bica is not a trained transformer"),
        ("ablation=heads metric.compare=[test/acc,test/f2]", "Did you mean test/f1?"),
        ("ablation=heads metric.compare=[]", "a list of names"),
        ("model=tfidf search=lr_steps", "no dimension that applies"),
        ("model=bica episode.support=500", "or fewer"),
        ("model=matching episode.shots=20", "use 9 or fewer"),
        ("model=bica train.lr=-1", "greater than 0"),
        ("model=bica train.lr=nan", "train.lr=nan"),
        ("model=bica resources.gpus=64", "resources.gpus=64, but this machine has"),
        ("model=bica seeds=100001", "the limit is 100,000"),
        ("model=bica train.lr=range(1,1000) train.inner_lr=range(1,1000)", "the limit is 100,000"),
        ("model=bica seeds=1,2", "takes one value"),
        ("model=bica search=lr_steps metric=test/acc", "Select on validation"),
        ("model=distilbert model.layers=interval(1,9)", "reaches a value that cannot run"),
        ("model=bica,sn baseline=ca", "exactly one axis"),
        ("ablation=toy.yaml ~dept", "Did you mean depth?"),
        ("ablation=toy.yaml depth={a:1},{a:2} +depth.a=3", "lies inside depth"),
        ("ablation=toy.yaml seeds=2.5", "seeds=2.5"),
        ("ablation=toy.yaml search.spaces={a:3}", "must map each name to a space"),
        ("ablation=~nobody_has_this_name/x.yaml", "there is no file"),
        ("model=tfidf data=~tickets.csv", "there is no file"),
        ("ablation=toy.yaml dept=2", "Did you mean depth?"),
        ("ablation=toy.yaml objective=toy.py:trian", "Did you mean train?"),
        ("ablation=toy.yaml lr=tag(log,interval(0,1))", "log scale needs low above 0"),
    ],
)
def test_mistakes_are_refused_before_any_work(arguments, message, toy, cli, here):
    answer = cli("launch", *arguments.split(), expect=2)
    assert message in answer.text
    assert len(answer.text.splitlines()) <= 3
    assert not (here / "sweeps").exists()


def test_an_objective_that_does_not_import_is_refused_with_its_line(cli):
    write("broken.py", "x = 1\nimport no_such_module\n")
    assert "line 2): ModuleNotFoundError" in cli("launch", "objective=broken.py:train", expect=2).text


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [(["--help"], ["numpy", "pydantic"]), (["launch", "ablation=heads", "--dry-run"], ["ray", "torch", "mlflow"])],
)
def test_heavy_libraries_stay_unloaded(arguments, unwanted):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "sweeper", *arguments], capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "sweeper.cli.main" in imported
    assert imported.isdisjoint(unwanted)
