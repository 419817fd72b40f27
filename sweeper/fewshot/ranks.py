"""One meta-batch over several cards of a node: each takes some of the tasks, and their gradients are added.

The trial's own process is rank 0. It alone has the optimiser and the checkpoints, and sends the weights before each
step, so the other ranks keep nothing that could be lost or drift.
"""

import multiprocessing
import os
import tempfile
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from sweeper.fewshot.config import Config
from sweeper.fewshot.data.words import Texts
from sweeper.fewshot.episodes import Episodes
from sweeper.fewshot.trainer import Trainer

PATIENCE = timedelta(minutes=10)  # for a rank that lives, but does not answer
POLL_SECONDS = 0.0005


@contextmanager
def stepping(
    trainer: Trainer, texts: Texts, seed: int, devices: Sequence[str]
) -> Iterator[Callable[[Episodes], Tensor]]:
    """Yields what takes the place of `trainer.step`. The trainer is on the first device."""
    if len(devices) < 2:
        yield trainer.step
        return
    with ExitStack() as stack:
        store = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "store")  # noqa: PTH118
        team = _Team(trainer)
        stack.callback(team.close)
        model = trainer.config, (texts.texts, texts.background, texts.classes), seed, trainer.model.anchor.dtype
        for rank in range(1, len(devices)):
            team.start(store, rank, devices, model)
        team.hear()
        _join(store, 0, devices)
        stack.callback(
            dist.distributed_c10d._abort_process_group if devices[0] != "cpu" else dist.destroy_process_group
        )
        yield team.step


class _Team:
    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self.others: dict[Connection, BaseProcess] = {}

    def start(self, *arguments: Any) -> None:
        near, far = multiprocessing.Pipe()
        process = multiprocessing.get_context("spawn").Process(target=_serve, args=(far, *arguments), daemon=True)
        process.start()
        far.close()
        self.others[near] = process

    def _listen(self, pipe: Connection) -> None:
        """A rank says nothing but that it is ready, or why it failed."""
        process, rank = self.others[pipe], list(self.others).index(pipe) + 1
        try:
            said = pipe.recv()
        except (EOFError, OSError):
            process.join(5)
            said = f"its process ended with status {process.exitcode}"
        if said:
            raise RuntimeError(f"Rank {rank} of this trial's {len(self.others) + 1} failed: {said}")

    def hear(self) -> None:
        for pipe in self.others:
            self._listen(pipe)

    def _together(self, begin: Callable[[], list[Any]]) -> None:
        """NCCL would wait for ever for a rank that is dead, and gloo would not say which, or why."""
        try:
            for work in begin():
                while not work.is_completed() and not wait(list(self.others), POLL_SECONDS):
                    pass
                if not work.is_completed():
                    break
                work.wait()
            else:
                return
        except (RuntimeError, OSError):
            if not wait(list(self.others), 5):
                raise
        for pipe in (pipe for pipe in self.others if pipe.poll()):
            self._listen(pipe)

    def step(self, episodes: Episodes) -> Tensor:
        trainer, parts = self.trainer, np.array_split(np.arange(len(episodes)), len(self.others) + 1)
        seed = int(torch.randint(2**62, ()))  # for the others' dropout

        def send() -> list[Any]:
            for rank, pipe in enumerate(self.others, 1):
                pipe.send((episodes[parts[rank]], len(episodes), seed + rank))
            return _share_weights(trainer)

        trainer.optimizer.zero_grad(set_to_none=False)
        self._together(send)
        loss = _backward(trainer, episodes[parts[0]], len(episodes))
        self._together(lambda: _add_up(trainer, loss))
        trainer.optimizer.step()
        return loss

    def close(self) -> None:
        for pipe, process in self.others.items():
            pipe.close()
            process.kill()
            process.join()


def _join(store: str, rank: int, devices: Sequence[str]) -> None:
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ.setdefault(name, "lo")
    if devices[rank] != "cpu":
        torch.cuda.set_device(devices[rank])
    backend = "gloo" if devices[rank] == "cpu" else "nccl"
    dist.init_process_group(
        backend, init_method=f"file://{store}", rank=rank, world_size=len(devices), timeout=PATIENCE
    )


def _trained(trainer: Trainer) -> list[Tensor]:
    return [p for p in trainer.model.parameters() if p.requires_grad]


def _share_weights(trainer: Trainer) -> list[Any]:
    return [dist.broadcast(p.detach(), 0, async_op=True) for p in _trained(trainer)]


def _backward(trainer: Trainer, episodes: Episodes, of: int) -> Tensor:
    """These tasks' part of the mean over all. Gradients are left dense, and none missing."""
    loss = trainer.backward(episodes) if len(episodes) else trainer.model.anchor
    for p in _trained(trainer):
        p.grad = torch.zeros_like(p) if p.grad is None else p.grad.to_dense().contiguous().mul_(len(episodes) / of)
    return loss.to(trainer.model.anchor.dtype) * (len(episodes) / of)


def _add_up(trainer: Trainer, loss: Tensor) -> list[Any]:
    return [
        dist.reduce(part, 0, async_op=True)
        for part in (loss, *(p.grad for p in _trained(trainer) if p.grad is not None))
    ]


def _serve(
    pipe: Connection, store: str, rank: int, devices: Sequence[str], model: tuple[Config, Any, int, torch.dtype]
) -> None:
    config, texts, seed, dtype = model
    try:
        torch.set_num_threads(1)
        trainer = Trainer(config, Texts(*texts), seed, devices[rank])
        trainer.model.to(dtype)
        pipe.send(None)
        _join(store, rank, devices)
        while True:
            episodes, of, seed = pipe.recv()
            for work in _share_weights(trainer):
                work.wait()
            torch.manual_seed(seed)
            trainer.model.zero_grad(set_to_none=False)
            if len(episodes):
                trainer.model.expect(episodes.texts(config.episode.kind == "one_class"))
            for work in _add_up(trainer, _backward(trainer, episodes, of)):
                work.wait()
    except (EOFError, KeyboardInterrupt):
        pass
    except Exception as error:
        traceback.print_exc()
        with suppress(OSError):
            pipe.send(f"{type(error).__name__}: {error}")
