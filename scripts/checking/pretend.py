"""A pretend GPU, which finds tensors on the wrong device on a machine that has none.

Every tensor stays on the CPU. Its storage remembers whether it was moved, `.device` answers accordingly, and an
operation that CUDA would refuse raises. This says nothing of kernels, speed or memory.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda", 0)
CPU = torch.device("cpu")
MEMORY = 80e9

_TAKE_HOST_INDICES = ("index", "index_put", "index_put_", "_index_put_impl_")
_TAKE_ANY_DEVICE = ("copy_", "set_", "_pack_padded_sequence")


class WrongDevice(RuntimeError):
    """Raised where a real GPU would have raised."""


@contextmanager
def pretend_gpu() -> Iterator[None]:
    """Let the code in the block use the device `cuda`."""
    properties = mock.patch.object(torch.cuda, "get_device_properties", return_value=mock.Mock(total_memory=MEMORY))
    with properties, _Moves(), _Operations():
        yield


def _place(tensor: Tensor) -> torch.device | None:
    """Return where a tensor pretends to be, or None for one that torch has made for itself and would place rightly."""
    with torch._C.DisableTorchFunction():
        if tensor.is_sparse or tensor.is_meta:
            return None
        return getattr(tensor.untyped_storage(), "pretends", CPU)


def _put(tensor: Tensor, place: torch.device | None) -> None:
    """Note where a tensor pretends to be. Its views are then there too."""
    with torch._C.DisableTorchFunction():
        if not tensor.is_sparse:
            tensor.untyped_storage().pretends = place


def _tensors(*values: Any) -> list[Tensor]:
    """Return the tensors in nested arguments or results."""
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def _named_device(value: Any) -> torch.device | None:
    """Return the device that an argument names, if that is the GPU or the CPU."""
    if isinstance(value, torch.device | str):
        return {GPU.type: GPU, CPU.type: CPU}.get(torch.device(value).type)
    return None


class _Operations(TorchDispatchMode):
    """Checks each of torch's operations, those of backward passes too, and puts its results beside its inputs."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        inputs = _tensors(args, kwargs)
        deciding = inputs
        if name in _TAKE_ANY_DEVICE:
            deciding = inputs[:1]
        elif name in _TAKE_HOST_INDICES and _place(args[0]) != CPU:
            deciding = _tensors(args[0], args[2:])
        places = {_place(tensor) for tensor in deciding if tensor.dim() or _place(tensor) != CPU}
        if {CPU, GPU} <= places:
            raise WrongDevice(f"{func} was given tensors on both cuda:0 and the CPU")
        if GPU in places:
            place = GPU
        elif None in places or not inputs:
            place = CPU if CPU in places else None
        else:
            place = CPU
        results = func(*args, **(kwargs or {}))
        for result, returned in zip(results if isinstance(results, tuple) else [results], func._schema.returns):
            if returned.alias_info is None:
                for tensor in _tensors(result):
                    _put(tensor, place)
        return results


class _Moves(TorchFunctionMode):
    """Stands in for the calls that name a device or ask for one, before torch notices that it has no such device."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        name = getattr(func, "__name__", "")
        if name == "__get__" and (asked := getattr(func.__self__, "__name__", "")) in ("device", "is_cuda", "is_cpu"):
            if args[0].is_meta:
                return func(*args)
            place = _place(args[0]) or GPU
            return {"device": place, "is_cuda": place == GPU, "is_cpu": place == CPU}[asked]
        if name in ("numpy", "__array__") and _place(args[0]) == GPU:
            raise WrongDevice("NumPy was given a tensor on cuda:0")
        if name == "_parse_to":  # `Module.to` reads its arguments with this
            device, *others = func(*args, **kwargs)
            return (_place(args[0]) if args and isinstance(args[0], Tensor) else device), *others
        if name == "pin_memory":
            return args[0]
        target = _named_device(kwargs.get("device"))
        if target:
            kwargs["device"] = CPU
        if name in ("cpu", "cuda"):
            return self._moved(args[0], CPU if name == "cpu" else GPU, args)
        if name in ("to", "type_as") and len(args) > 1:
            if isinstance(args[1], Tensor):
                target = _place(args[1])
            elif named := _named_device(args[1]):
                target = named
                args = (args[0], CPU, *args[2:])
        if name.startswith(("new_", "__deepcopy__")) and not target:
            target = _place(args[0])
        result = func(*args, **kwargs)
        if target and isinstance(result, Tensor):
            return self._moved(result, target, args)
        if isinstance(result, Tensor) and _place(result) is None and not _tensors(args, kwargs):
            _put(result, CPU)
        return result

    def _moved(self, tensor: Tensor, target: torch.device, args: Any) -> Tensor:
        """Return a tensor on a device. As in a real move, it is a copy if it would share memory with an argument."""
        if _place(tensor) == target:
            return tensor
        if not tensor.is_sparse and any(
            given.untyped_storage() is tensor.untyped_storage() for given in _tensors(args)
        ):
            tensor = tensor.clone()
        _put(tensor, target)
        return tensor
