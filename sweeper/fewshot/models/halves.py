"""Any of transformers' encoders, run in two halves: the frozen layers below a cut, and the layers above it."""

from contextlib import suppress
from typing import Any

from torch import Tensor, nn


class _Reached(Exception):
    pass


def stack(network: Any) -> str:
    """The name of its list of layers. ALBERT, whose layers are all one, has none."""
    count = network.config.num_hidden_layers
    return next((n for n, m in network.named_modules() if isinstance(m, nn.ModuleList) and len(m) == count), "")


def below(network: Any, cut: int, ids: Tensor, mask: Tensor) -> Tensor:
    """What enters layer `cut`: `[B, L, width]`. The layers from there on do not run."""
    entered = []

    def stop(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        entered.append(inputs[0])
        raise _Reached

    with network.get_submodule(stack(network))[cut].register_forward_pre_hook(stop), suppress(_Reached):
        network(ids, mask)
    return entered[0]


class Upper(nn.Module):
    """Takes a network's layers below `cut` away. It still makes its own masks and positions from the tokens."""

    def __init__(self, network: Any, cut: int) -> None:
        super().__init__()
        self.network, self.stack = network, stack(network)
        network.set_submodule(self.stack, self.layers()[cut:])

    def layers(self) -> Any:
        return self.network.get_submodule(self.stack)

    def forward(self, ids: Tensor, mask: Tensor, entering: Tensor) -> Tensor:
        with self.layers()[0].register_forward_pre_hook(lambda _, inputs: (entering, *inputs[1:])):
            hidden: Tensor = self.network(ids, mask)[0]
        return hidden
