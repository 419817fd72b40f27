"""Every model, with every learner that suits it, trains to the same weights whether or not it is interrupted."""

import pytest
import torch

from sweeper import codec
from sweeper.fewshot import learners, objective
from sweeper.fewshot.defaults import entries
from sweeper.fewshot.families import FAMILIES
from sweeper.trial import Context, Params
from tests.fewshot.conftest import MemoryTrial, tiny_params


def every_pair():
    """Yield each model that trains, with each kind of episode and each learner."""
    for model, entry in entries("model").items():
        family = FAMILIES[entry["family"]]
        if family.is_baseline:
            continue
        for kind in [family.only_kind] if family.only_kind else ["one_class", "nway"]:
            if not family.takes_learner:
                yield model, kind, None
                continue
            for name, learner in learners.built_in().items():
                if kind not in learner.unsuited:
                    yield model, kind, name


@pytest.mark.parametrize(("model", "kind", "learner"), list(every_pair()))
def test_a_resume_changes_neither_curves_nor_weights(tiny, model, kind, learner):
    given = tiny_params(tiny, model, episode__kind=kind, train__epochs=2, train__batches=1, train__tasks=1)
    given |= {"select.batches": 1, "select.tasks": 1}
    if learner:
        given["learner"] = learner
    if kind == "nway":
        given |= {"episode.ways": 3, "episode.shots": 2}
    checked = objective.check(Params(given), Context())
    params = Params({**checked.params, **{name: str(path) for name, path in checked.files.items()}})

    def train(**options):
        torch.seed()  # a new process has another random state
        trial = MemoryTrial(**options)
        objective.fit(params, trial)
        return trial

    calm = train(pause_at=2)
    first = train(pause_at=1)
    second = train(pause_at=2, checkpoint=first.checkpoint)
    assert [step for step, _ in second.reports] == [2]
    assert first.reports + second.reports == calm.reports
    weights = [codec.unpack(trial.checkpoint)["model"]["weights"] for trial in (second, calm)]
    torch.testing.assert_close(*weights, atol=0, rtol=0)
