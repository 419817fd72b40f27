"""The contrastive learner's loss, batches and head."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from sweeper.fewshot.learners import contrastive


def test_the_loss_is_equation_2_of_khosla_et_al(build):
    trainer, _ = build("encoder", learner="contrastive", episode__kind="classify", learner__temperature=0.5)
    labels = [0, 1, 0, 2, 1, 0]
    features = torch.randn(6, 4)
    z = F.normalize(features, dim=1)
    terms = []
    for i, label in enumerate(labels):
        others = sum(torch.exp(z[i] @ z[a] / 0.5) for a in range(6) if a != i)
        if positives := [p for p in range(6) if p != i and labels[p] == label]:
            terms.append(-np.mean([torch.log(torch.exp(z[i] @ z[p] / 0.5) / others) for p in positives]))
    assert trainer.learner._contrast(features[None], np.array([labels])).item() == pytest.approx(np.mean(terms), 1e-5)


def test_a_batch_of_many_classes_has_partners_whatever_the_order():
    texts, labels = np.arange(1500), np.repeat(np.arange(150), 10)
    batch = contrastive._batch(texts, labels, np.random.default_rng(0))
    assert len(set(batch)) == 256
    assert set(np.bincount(labels[batch])) == {0, 4}
    order = np.random.default_rng(1).permutation(1500)
    shuffled = contrastive._batch(texts[order], 149 - labels[order], np.random.default_rng(0))
    np.testing.assert_array_equal(texts[order][shuffled], texts[batch])


@pytest.mark.parametrize("settings", [{"eval__steps": 0}, {"episode__shots": 1}, {"model__train_layers": 0}])
def test_without_a_step_to_take_it_is_the_nearest_mean_direction(build, settings):
    shape = {"episode__kind": "classify", "episode__shots": 3} | settings
    trainer, episodes = build("encoder", learner="contrastive", **shape)
    baseline, _ = build("frozen", episode__kind="classify", episode__shots=shape["episode__shots"])
    found, expected = (model.scores(episodes, model.config.eval)[0].argmax(-1) for model in (trainer, baseline))
    np.testing.assert_array_equal(found, expected)
