"""The built-in trainer on a pretend GPU, which raises wherever CUDA would refuse a tensor's device."""

import io

import pytest
import torch

from scripts.checking.pretend import WrongDevice, pretend_gpu
from sweeper import catalog, codec
from sweeper.fewshot import learners
from tests.end_to_end.test_gpu_check import check

pytestmark = pytest.mark.integration


@pytest.mark.parametrize(
    "mistake",
    [
        lambda moved: moved + torch.ones(2),
        lambda moved: torch.cat([moved.exp()[:1], torch.tensor([1.0])]),
        lambda moved: moved.detach().numpy(),
        lambda moved: torch.ones(2)[moved.long()],
        lambda moved: torch.nn.Linear(2, 2)(moved),
        lambda moved: torch.autograd.grad(moved.square().sum(), moved)[0] * torch.arange(2),
    ],
)
def test_it_refuses_what_cuda_refuses(mistake):
    with pretend_gpu(), pytest.raises(WrongDevice):
        mistake(torch.ones(2).to("cuda").requires_grad_())


def test_it_allows_what_cuda_allows():
    with pretend_gpu():
        moved = torch.nn.Linear(2, 2).to("cuda")(torch.ones(2, device="cuda"))
        picked = (moved * torch.tensor(2.0))[torch.tensor([1])] + moved.new_zeros(1)
        assert (picked.device.type, picked.cpu().detach().numpy().shape) == ("cuda", (1,))


def test_a_checkpoints_tensors_go_back_to_their_gpu_where_there_is_one(monkeypatch):
    file = io.BytesIO()
    with pretend_gpu():
        codec.write([torch.ones(2, device="cuda"), torch.ones(2)], file)
        for gpus, expected in ((1, ["cuda", "cpu"]), (0, ["cpu", "cpu"])):
            monkeypatch.setattr(torch.cuda, "device_count", lambda gpus=gpus: gpus)
            assert [tensor.device.type for tensor in codec.read(io.BytesIO(file.getvalue()))] == expected


def test_every_model_and_learner_keeps_its_tensors_on_the_right_device():
    code, cases = check("--pretend", "--device", "cuda")
    assert (code, {name: case.get("error") for name, case in cases.items() if not case["ok"]}) == (0, {})
    assert {*catalog.entries("model"), *learners.built_in()} <= {part for name in cases for part in name.split("/")}
