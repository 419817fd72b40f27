"""`format_1/` holds specs and an export that the release of format 1 wrote, and what it computed. Never remake them."""

import json
from pathlib import Path

import pytest

import sweeper

STORED = Path(__file__).parent / "format_1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.mark.parametrize("name", ["learners", "search", "layers"])
def test_a_stored_spec_is_the_same_sweep_with_the_same_keys_and_scores(launch, name):
    folder = launch(f"ablation={STORED / name}.yaml", "out=sweeps", "resources.cpus=1").dir
    trials = sweeper.load(folder).trials
    assert folder.name == EXPECTED[name]["folder"]
    assert dict(zip(trials.key, trials["val/acc"])) == pytest.approx(EXPECTED[name]["val/acc"])
    assert launch(f"ablation={folder / 'spec.yaml'}").counts == (0, len(trials))


def test_a_stored_export_gives_the_same_answers():
    model = sweeper.load_model(STORED / "exported")
    assert model.test() == pytest.approx(EXPECTED["exported"]["test"])
    (found,) = model.predict({"a": ["t0w0 t0w1", "t0w2 w3"], "b": ["t1w0 t1w1"]}, ["t0w1 t0w2"])
    assert found.scores == pytest.approx(EXPECTED["exported"]["scores"], abs=1e-5)
