"""The max-pooled convolution, compiled and dense, against torch's own convolution."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from sweeper.fewshot import compiled, pooled

pytestmark = pytest.mark.integration

SIZES = (1, 2, 4)
CHANNELS = 3
LENGTHS = np.array([[1, 5, 3], [7, 2, 4]])
FILTERS = pooled.Filters(SIZES, CHANNELS)
LAYOUT = pooled.Layout(LENGTHS, FILTERS, torch.device("cpu"))
BOTH_WAYS = [pooled.pooled_convolution, pooled.dense_pooled_convolution]


def random_inputs(width, kernels=2):
    """Return words and a kernel that fit `LAYOUT`."""
    torch.manual_seed(width)
    x = torch.randn(LENGTHS.sum(), width, dtype=torch.float64, requires_grad=True)
    kernel = torch.randn(kernels, CHANNELS * sum(SIZES), width, dtype=torch.float64, requires_grad=True)
    return x, kernel


def by_conv1d(x, kernel):
    """Convolve one sequence with one channel's filter at a time."""
    maxima = []
    for sequence, words in enumerate(x.split(LENGTHS.ravel().tolist())):
        task_kernel = kernel[sequence * len(kernel) // LENGTHS.size]
        for channel, size in enumerate(FILTERS.taps.tolist()):
            weight = task_kernel[FILTERS.tap_rows[channel, :size]].T
            maxima.append(F.conv1d(F.pad(words.T, (0, size - 1)), weight[None]).max())
    return torch.stack(maxima).view(LENGTHS.size, -1)


def with_three_derivatives(output, inputs):
    """Return the output and, for each order, the gradients of a function of the order before."""
    results = [output]
    previous = [output]
    for _ in range(3):
        loss = sum(tensor.sin().sum() for tensor in previous)
        previous = torch.autograd.grad(loss, inputs, create_graph=True)
        results += previous
    return results


@pytest.mark.parametrize("convolution", BOTH_WAYS)
@pytest.mark.parametrize(("width", "kernels"), [(1, 2), (3, 1), (16, 2), (35, 2), (300, 1)])
def test_the_output_and_its_derivatives_equal_conv1ds(convolution, width, kernels):
    inputs = random_inputs(width, kernels)
    assert compiled.supports(inputs[0])
    found = with_three_derivatives(convolution(*inputs, LAYOUT), inputs)
    torch.testing.assert_close(found, with_three_derivatives(by_conv1d(*inputs), inputs))


@pytest.mark.parametrize("convolution", BOTH_WAYS)
def test_nan_reaches_the_output_of_its_own_sequence(convolution):
    x, kernel = random_inputs(4)
    x.data[3] = torch.nan  # in the middle of the second sequence
    assert convolution(x, kernel, LAYOUT).isnan().sum(1).tolist() == [0, 9, 0, 0, 0, 0]


@pytest.mark.parametrize("model", ["ca", "bica"])
def test_a_worker_without_numba_gets_the_same_loss_under_dropout(build, monkeypatch, model):
    trainer, episodes = build(model, double=True, model__dropout=0.3)

    def loss(seed):
        torch.manual_seed(seed)
        return trainer.backward(episodes).item()

    with_numba = loss(0)
    monkeypatch.setattr(compiled, "_numba_is_installed", lambda: False)
    assert loss(0) == pytest.approx(with_numba, abs=1e-10)
    assert loss(1) != pytest.approx(with_numba, abs=1e-4)


def test_numba_is_imported_only_when_needed_and_may_be_missing():
    code = """
import sys, torch
from sweeper.fewshot import compiled, stages
from sweeper.fewshot.models import compare_aggregate
assert "numba" not in sys.modules
sys.modules["numba"] = None
assert not compiled.supports(torch.zeros(1))
"""
    subprocess.run([sys.executable, "-c", code], check=True)
