"""Which source of a setting wins, and whose key a name is."""

import pytest
from pydantic import ValidationError

from sweeper.errors import Refusal
from sweeper.planning import plan_sweep
from tests.conftest import write


def test_a_typed_value_wins_over_a_presets_section_and_changes_nothing_else(toy):
    write("s.yaml", "defaults: [toy.yaml]\npresets: {quick: {params: {lr: 7, noise: 8}, grid: {depth: [4, 5]}}}")
    spec = plan_sweep(["ablation=s.yaml", "lr=9"]).spec
    assert (spec.params, spec.grid) == ({"lr": 9, "noise": 8}, {"depth": [4, 5]})


@pytest.mark.parametrize("section", ["{unless: [lr], seeds: 1}", "[{seeds: 1}, {seeds: 3}]"])
@pytest.mark.parametrize("preset", ["quick", "full"])
def test_a_preset_with_alternatives_is_refused_whichever_is_chosen(toy, section, preset):
    write("s.yaml", f"defaults: [toy.yaml]\npresets: {{quick: {section}}}")
    with pytest.raises(Refusal, match=r"s\.yaml: presets\.quick must be one mapping of settings, without `unless`"):
        plan_sweep(["ablation=s.yaml", f"preset={preset}"])


def test_a_presets_section_can_choose_the_objective(toy):
    write("small.py", "def train(params, trial): ...")
    write("s.yaml", "defaults: [toy.yaml]\npresets: {quick: {objective: 'small.py:train'}}")
    assert plan_sweep(["ablation=s.yaml"]).source.name == "small.py:train"
    assert plan_sweep(["ablation=s.yaml", "preset=full"]).source.name == "toy.py:train"


def test_the_spec_is_frozen(toy):
    with pytest.raises(ValidationError, match="frozen"):
        plan_sweep([toy]).spec.search.budget = 1


def test_a_parameter_named_like_a_key_of_the_sweep_is_typed_under_params(toy):
    write("s.yaml", "defaults: [toy.yaml]\nparams: {time: 1h}")
    plan = plan_sweep(["ablation=s.yaml", "params.time=5"])
    assert (plan.spec.params["time"], plan.spec.time, plan.warnings) == (5, None, [])
    plan = plan_sweep(["ablation=s.yaml", "time=2h"])
    assert (plan.spec.params["time"], plan.spec.time) == ("1h", "2h")
    assert plan.warnings == ["time as typed is the sweep's own key. Your parameter goes as params.time."]


@pytest.mark.parametrize("typed", ["time=5", "time=1,2", "rows=100", "command=train", "format=1"])
def test_a_value_that_the_sweeps_key_cannot_take_points_to_params(toy, typed):
    key = typed.partition("=")[0]
    with pytest.raises(Refusal, match=rf"goes as params\.{key}"):
        plan_sweep([toy, typed])
