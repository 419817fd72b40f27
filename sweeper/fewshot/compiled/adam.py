"""Adam that reads a word table's sparse gradient as it is. Rows without one still move, as they do in torch's."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from sweeper.fewshot.compiled import loops, words

_WHOLE = np.zeros(1, np.int64)  # a dense parameter counts as one row


class Adam(torch.optim.Adam):
    """Its state is torch's, so either loads the other's checkpoints."""

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Always drops them: adding the next gradients to zeros would only take time."""
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    self._move(parameter, parameter.grad, group)

    def _move(self, parameter: Tensor, grad: Tensor, group: dict[str, Any]) -> None:
        if not (state := self.state[parameter]):
            state["step"] = torch.zeros(())
            state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(parameter), torch.zeros_like(parameter)
        count, (beta1, beta2) = state["step"].numpy(), group["betas"]
        count[()] = step = count.item() + 1
        constants = 1 - beta1, 1 - beta2, group["lr"] / (1 - beta1**step), (1 - beta2**step) ** -0.5, group["eps"]
        if grad.is_sparse:
            if (np.diff(grad._indices()[0].numpy()) <= 0).any():  # autograd drops the flag that would tell
                grad = grad.coalesce()
            grads, slots = grad._values(), words.slots_of(grad._indices()[0].numpy(), len(parameter))
        else:
            grads, slots = grad.reshape(1, -1), _WHOLE
        moved = (x.numpy().reshape(len(slots), -1) for x in (parameter, state["exp_avg"], state["exp_avg_sq"]))
        loops().adam(*moved, grads.contiguous().numpy(), slots, np.array(constants, np.float32))
