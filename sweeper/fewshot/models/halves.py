"""Running any of transformers' encoders in two halves: the frozen layers below a cut, and the layers above it.

Architectures differ in how they prepare masks and positions for their layers. So each half calls the network's own
`forward`, and a hook on the layer at the cut takes its input out, or puts another in.
"""

from contextlib import suppress
from typing import Any

from torch import Tensor, nn


class _ReachedCut(Exception):
    """Ends a forward pass at the cut."""


def layers_name(network: Any) -> str:
    """Return the name of the network's list of layers, or "" if it has none, as in ALBERT, which repeats one layer."""
    for name, module in network.named_modules():
        if isinstance(module, nn.ModuleList) and len(module) == network.config.num_hidden_layers:
            return str(name)
    return ""


def run_below(network: Any, cut: int, ids: Tensor, mask: Tensor) -> Tensor:
    """Return the input `[B, L, width]` of layer `cut`. That layer and those above it do not run."""
    captured = []

    def capture_and_stop(_layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        captured.append(inputs[0])
        raise _ReachedCut

    layer = network.get_submodule(layers_name(network))[cut]
    with layer.register_forward_pre_hook(capture_and_stop), suppress(_ReachedCut):
        network(ids, mask)
    return captured[0]


class Upper(nn.Module):
    """The layers of a network from `cut` upwards. The lower ones are removed from the network that is given."""

    def __init__(self, network: Any, cut: int) -> None:
        super().__init__()
        self.network = network
        self.stack = layers_name(network)
        """The name of the network's list of layers."""
        owner, _, attribute = self.stack.rpartition(".")
        setattr(network.get_submodule(owner), attribute, self.layers()[cut:])

    def layers(self) -> Any:
        """Return the list of the remaining layers."""
        return self.network.get_submodule(self.stack)

    def forward(self, ids: Tensor, mask: Tensor, lower_output: Tensor) -> Tensor:
        """Return the last layer's output `[B, L, width]`, given what `run_below` returned for the same tokens."""

        def replace_input(_layer: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            return lower_output, *inputs[1:]

        with self.layers()[0].register_forward_pre_hook(replace_input):
            hidden: Tensor = self.network(ids, mask)[0]
        return hidden
