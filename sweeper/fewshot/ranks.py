"""Training on several GPUs of a node: each rank takes some tasks of a batch, and their gradients are added.

The trial's own process is rank 0. It alone has the optimizer and the checkpoints, and it broadcasts the weights before
each step, so the other ranks keep nothing that could be lost or drift.
"""

import multiprocessing
import os
import tempfile
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from sweeper.fewshot.config import Config
from sweeper.fewshot.data.corpus import Ints
from sweeper.fewshot.data.words import Texts
from sweeper.fewshot.episodes import Episodes, kind_of
from sweeper.fewshot.trainer import Trainer

COLLECTIVE_TIMEOUT = timedelta(minutes=10)
"""A rank that lives but does not answer is waited for this long."""
POLL_SECONDS = 0.0005
FAILURE_SECONDS = 5
"""A failing rank has this long to say why, or to end."""

Work = Any
"""The handle of an asynchronous collective operation of `torch.distributed`."""


@contextmanager
def distributed_step(
    trainer: Trainer, texts: Texts, seed: int, devices: Sequence[str]
) -> Iterator[Callable[[Episodes], Tensor]]:
    """Yield a function that does what `trainer.step` does, on all the devices. The trainer must be on the first."""
    if len(devices) < 2:
        yield trainer.step
        return
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        group = _Group(f"file://{folder}/rendezvous", devices)
        replica = _Replica(
            trainer.config, texts.texts, texts.background, texts.classes, seed, trainer.model.anchor.dtype
        )
        leader = _Leader(trainer)
        stack.callback(leader.stop_workers)
        leader.start_workers(group, replica)
        group.join(rank=0)
        stack.callback(group.leave)
        yield leader.step


@dataclass(frozen=True)
class _Group:
    """The process group of one trial, with a rank for each device."""

    init_method: str
    devices: Sequence[str]

    @property
    def on_cpu(self) -> bool:
        """Whether processes on the CPU stand in for GPUs."""
        return self.devices[0] == "cpu"

    def join(self, rank: int) -> None:
        """Make this process a member. The call returns once all ranks have made it."""
        for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(name, "lo")
        if not self.on_cpu:
            torch.cuda.set_device(self.devices[rank])
        dist.init_process_group(
            "gloo" if self.on_cpu else "nccl",
            init_method=self.init_method,
            rank=rank,
            world_size=len(self.devices),
            timeout=COLLECTIVE_TIMEOUT,
        )

    def leave(self) -> None:
        """End this process's membership, even if other ranks have died."""
        if self.on_cpu:
            dist.destroy_process_group()
        else:  # NCCL's orderly shutdown would wait for the dead
            dist.distributed_c10d._abort_process_group()


@dataclass(frozen=True)
class _Replica:
    """What another process needs in order to build the same trainer."""

    config: Config
    texts: list[str]
    background: Ints
    classes: int
    seed: int
    dtype: torch.dtype

    def build(self, device: str) -> Trainer:
        """Return the trainer on the device."""
        trainer = Trainer(self.config, Texts(self.texts, self.background, self.classes), self.seed, device)
        trainer.model.to(self.dtype)
        return trainer


@dataclass(frozen=True)
class _Worker:
    """A rank other than 0, as rank 0 sees it. Its pipe carries tasks to it, and back None for "ready" or an error."""

    rank: int
    process: BaseProcess
    pipe: Connection


class _Leader:
    """Rank 0, which starts the other ranks, hands out each batch, and takes the optimizer's step."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self.workers: list[_Worker] = []

    def start_workers(self, group: _Group, replica: _Replica) -> None:
        """Start a process for each other device, and wait until all have built their models."""
        context = multiprocessing.get_context("spawn")
        for rank in range(1, len(group.devices)):
            our_end, their_end = multiprocessing.Pipe()
            process = context.Process(target=_run_worker, args=(their_end, rank, group, replica), daemon=True)
            process.start()
            their_end.close()
            self.workers.append(_Worker(rank, process, our_end))
        for worker in self.workers:
            self._receive(worker)

    def stop_workers(self) -> None:
        """End the other ranks' processes."""
        for worker in self.workers:
            worker.pipe.close()
            worker.process.kill()
            worker.process.join()

    def step(self, episodes: Episodes) -> Tensor:
        """Take one optimizer step on a batch, and return its mean loss."""
        trainer = self.trainer
        shards = np.array_split(np.arange(len(episodes)), len(self.workers) + 1)
        dropout_seed = int(torch.randint(2**62, ()))
        trainer.optimizer.zero_grad(set_to_none=False)
        with self._naming_failed_rank():
            for worker in self.workers:
                worker.pipe.send((episodes[shards[worker.rank]], len(episodes), dropout_seed + worker.rank))
            self._wait_for(_broadcast_weights(trainer))
        loss = _backward(trainer, episodes[shards[0]], len(episodes))
        with self._naming_failed_rank():
            self._wait_for(_reduce_gradients(trainer, loss))
        trainer.optimizer.step()
        return loss

    def _wait_for(self, works: list[Work]) -> None:
        """Wait for collective operations while watching the workers, since NCCL would wait for ever for a dead one."""
        for work in works:
            while not work.is_completed():
                if self._failed_workers(POLL_SECONDS):
                    raise RuntimeError("A rank failed during a collective operation.")
            work.wait()

    @contextmanager
    def _naming_failed_rank(self) -> Iterator[None]:
        """Replace an error in communication by one that says which rank failed and why, if one did."""
        try:
            yield
        except (RuntimeError, OSError):
            failed = self._failed_workers(FAILURE_SECONDS)
            if failed:
                self._receive(failed[0])
            raise

    def _failed_workers(self, seconds: float) -> list[_Worker]:
        """Return the workers that have ended or sent an error, waiting up to `seconds` for the first."""
        readable = wait([worker.pipe for worker in self.workers], seconds)
        return [worker for worker in self.workers if worker.pipe in readable]

    def _receive(self, worker: _Worker) -> None:
        """Wait for a worker's next message, and raise unless it says that it is ready."""
        try:
            error = worker.pipe.recv()
        except (EOFError, OSError):
            worker.process.join(FAILURE_SECONDS)
            error = f"its process ended with status {worker.process.exitcode}"
        if error:
            raise RuntimeError(f"Rank {worker.rank} of this trial's {len(self.workers) + 1} failed: {error}") from None


def _run_worker(pipe: Connection, rank: int, group: _Group, replica: _Replica) -> None:
    """Compute gradients for rank 0 until it closes the pipe, and send it any error."""
    try:
        torch.set_num_threads(1)
        trainer = replica.build(group.devices[rank])
        pipe.send(None)
        group.join(rank)
        while True:
            _worker_step(trainer, *pipe.recv())
    except (EOFError, KeyboardInterrupt):
        pass
    except Exception as error:
        traceback.print_exc()
        with suppress(OSError):
            pipe.send(f"{type(error).__name__}: {error}")


def _worker_step(trainer: Trainer, shard: Episodes, batch_size: int, dropout_seed: int) -> None:
    """Receive the weights, and add this shard's gradients and loss to rank 0's."""
    for work in _broadcast_weights(trainer):
        work.wait()
    torch.manual_seed(dropout_seed)
    trainer.model.zero_grad(set_to_none=False)
    if len(shard):
        trainer.model.expect(shard.texts(kind_of(trainer.config.episode).has_reference))
    loss = _backward(trainer, shard, batch_size)
    for work in _reduce_gradients(trainer, loss):
        work.wait()


def _trainable(trainer: Trainer) -> list[Tensor]:
    """Return the parameters that train, in an order that is the same on every rank."""
    return [parameter for parameter in trainer.model.parameters() if parameter.requires_grad]


def _backward(trainer: Trainer, shard: Episodes, batch_size: int) -> Tensor:
    """Return a shard's part of the batch's mean loss, and give every trainable parameter a dense gradient of it."""
    fraction = len(shard) / batch_size
    zero = torch.zeros_like(trainer.model.anchor)
    loss = trainer.backward(shard) if len(shard) else zero
    for parameter in _trainable(trainer):
        if parameter.grad is None:
            parameter.grad = torch.zeros_like(parameter)
        else:
            parameter.grad = parameter.grad.to_dense().contiguous().mul_(fraction)
    return loss.to(zero.dtype) * fraction


def _broadcast_weights(trainer: Trainer) -> list[Work]:
    """Start copying rank 0's weights to all ranks."""
    return [dist.broadcast(parameter.detach(), 0, async_op=True) for parameter in _trainable(trainer)]


def _reduce_gradients(trainer: Trainer, loss: Tensor) -> list[Work]:
    """Start adding all ranks' losses and gradients to rank 0's."""
    gradients = [parameter.grad for parameter in _trainable(trainer) if parameter.grad is not None]
    return [dist.reduce(tensor, 0, async_op=True) for tensor in (loss, *gradients)]
