"""Specs and exports of earlier releases give what they gave then.

`format_1/` and `format_2/` hold what those releases wrote and computed. Never regenerate them. In
`format_2/meanings.json` are further old specs, with the cells that the release of format 2 planned for them.
"""

import json
from pathlib import Path

import pytest

import sweeper
from sweeper import catalog
from sweeper.planning import plan_sweep
from tests.conftest import write

pytestmark = pytest.mark.integration

STORED = Path(__file__).parent
MEANINGS = json.loads((STORED / "format_2" / "meanings.json").read_text())


def expected(folder, name):
    return json.loads((STORED / folder / "expected.json").read_text())[name]


@pytest.mark.parametrize("name", ["learners", "layers"])
def test_a_stored_spec_is_the_same_sweep_with_the_same_keys_and_scores(launch, name):
    released = expected("format_1", name)
    folder = launch(f"ablation={STORED / 'format_1' / name}.yaml", "out=sweeps", "resources.cpus=1").dir
    trials = sweeper.load(folder).trials
    assert folder.name == released["folder"]
    assert dict(zip(trials.key, trials["val/acc"])) == pytest.approx(released["val/acc"])
    assert launch(f"ablation={folder / 'spec.yaml'}").counts == (0, len(trials))


def test_a_stored_search_still_runs_and_resumes(launch):
    """The search has changed since, so it tries other settings than it did then."""
    answer = launch(f"ablation={STORED / 'format_1' / 'search.yaml'}", "out=sweeps", "resources.cpus=1")
    assert [sorted(cell["params"]) for cell in answer.json["cells"]] == [
        ["eval.lr", "eval.steps", "train.lr"],
        ["train.inner_lr", "train.inner_steps", "train.lr"],
    ]
    assert launch(f"ablation={answer.dir / 'spec.yaml'}").counts[0] == 0


@pytest.mark.parametrize(("name", "train_layers"), [("fixed", [None, 1]), ("axis", [None, 1, 2])])
def test_train_layers_of_a_stored_spec_reaches_only_the_encoder(name, train_layers):
    """BERT keeps its key. The encoder's trials get new ones, since their dropout was wrong in that release."""
    cells = plan_sweep([f"ablation={STORED / 'format_2' / name}.yaml"]).cells
    assert [cell.base.params.get("model.train_layers") for cell in cells] == train_layers
    released_keys = expected("format_2", name)["val/acc"]
    assert [cell.axes for cell in cells if cell.base.key(0, "final") in released_keys] == [{"model": "bert"}]


@pytest.mark.parametrize("name", MEANINGS)
def test_an_old_spec_keeps_its_meaning_also_once_it_is_stored_again(name):
    released = MEANINGS[name]
    write("old.yaml", released["spec"].replace("DATA", str(STORED / "format_1")))
    plan = plan_sweep(["ablation=old.yaml"])
    write("new.yaml", catalog.dump_yaml(plan.spec_content()))
    again = plan_sweep(["ablation=new.yaml"])
    assert [study.key for study in again.studies] == [study.key for study in plan.studies]
    assert again.folder == plan.folder
    for planned in (plan, again):
        assert sorted({cell.base.identity for cell in planned.cells}) == released["cells"]
        assert len(planned.studies) == len(released["studies"])
    if "search" not in released["spec"]:  # the search has changed since, and so have its keys
        assert [study.key for study in plan.studies] == released["studies"]
        assert plan.folder.name == released.get("folder", plan.folder.name)


@pytest.mark.parametrize("folder", ["format_1", "format_2"])
def test_a_stored_export_gives_the_same_answers(folder):
    released = expected(folder, "exported")
    model = sweeper.load_model(STORED / folder / "exported")
    assert model.test() == pytest.approx(released["test"])
    (found,) = model.predict({"a": ["t0w0 t0w1", "t0w2 w3"], "b": ["t1w0 t1w1"]}, ["t0w1 t0w2"])
    assert found.scores == pytest.approx(released["scores"], abs=1e-5)
