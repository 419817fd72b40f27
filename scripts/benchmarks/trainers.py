"""Seconds a batch, for sweeper's trainers and the usual ones, on the same episodes."""

import cProfile
import multiprocessing
import pstats
import re
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from benchmarks import usual
from torch.utils.flop_counter import FlopCounterMode

from sweeper.fewshot import compiled, kernels, objective, stages
from sweeper.fewshot.data import corpus
from sweeper.fewshot.data.words import Texts
from sweeper.fewshot.episodes import Episodes, draw
from sweeper.fewshot.trainer import Trainer
from sweeper.trial import Context, Params

# Settings over the paper preset, the usual trainer, and batches a round.
CASES = {
    "bica": ({"model": "bica"}, usual.Maml, 20),
    "distilbert": ({"model": "distilbert"}, usual.TransformerMaml, 1),
    "matching": ({"model": "matching", "episode.shots": 3}, usual.Matching, 50),
}


def _prepare(case: str, device: str, rounds: int) -> tuple[Trainer, Callable[[Episodes], object], list[Episodes]]:
    family, stage, precision = [*case.split("_"), "fp32"][:3]
    checked = objective.check(Params(CASES[family][0] | {"precision": precision}), Context(preset="paper"))
    config = stages.configure({**checked.params, **{name: str(path) for name, path in checked.files.items()}})
    data = corpus.load(config.data.name)
    trainer = Trainer(config, Texts(data.texts), 0, device)
    count = CASES[family][2] * rounds * config.train.tasks
    batches = list(draw(data, config.episode, "train", count, 0).batches(config.train.tasks))
    return trainer, trainer.step if stage == "train" else lambda batch: trainer.scores(batch, config.eval), batches


def _seconds(work: Callable[[Episodes], object], batches: list, device: str) -> float:
    wait = torch.cuda.synchronize if device != "cpu" else lambda: None
    wait()
    started = time.perf_counter()
    for batch in batches:
        work(batch)
    wait()
    return (time.perf_counter() - started) / len(batches)


def _alone(case: str, device: str) -> dict[str, float]:
    """Peak memory, in a process that never ran the baseline."""
    _, ours, batches = _prepare(case, device, 2)
    _seconds(ours, batches, device)
    if device != "cpu":
        return {"memory_gb": torch.cuda.max_memory_allocated() / 1e9}
    status = Path("/proc/self/status")  # getrusage would report the parent's peak
    return (
        {"memory_gb": int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) * 1024 / 1e9} if status.exists() else {}
    )


def _gflop(work: Callable[[Episodes], object], batch: Episodes, recurrent: bool) -> float:
    """In dense matrix products."""
    counted = {torch.ops.mkldnn._linear_pointwise: lambda a, b, *_, **__: 2 * a[0] * a[1] * b[0]}
    with (
        FlopCounterMode(display=False, custom_mapping=counted) as counter,
        mock.patch("numpy.matmul", wraps=np.matmul) as matmul,
        # The counter sees into neither the compiled LSTMs nor oneDNN's; the plain ones have the same products.
        mock.patch.object(compiled, "serves", return_value=False) if recurrent else nullcontext(),
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None) if recurrent else nullcontext(),
    ):
        work(batch)
    in_numpy = sum(2 * len(call.args[0]) * call.args[1].size for call in matmul.call_args_list)
    return (counter.get_total_flops() + in_numpy) / 1e9


def profile(case: str, device: str) -> None:
    _, ours, batches = _prepare(case, device, 2)
    ours(batches[0])
    with cProfile.Profile() as profiled:
        _seconds(ours, batches, device)
    print(f"{case}, {len(batches)} batches:", file=sys.stderr)
    pstats.Stats(profiled, stream=sys.stderr).strip_dirs().sort_stats("tottime").print_stats(20)


def measure(case: str, device: str, rounds: int) -> dict[str, float]:
    torch.set_num_threads(1)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        extra = pool.submit(_alone, case, device).result()
    trainer, ours, batches = _prepare(case, device, rounds)
    family, stage, *reduced = case.split("_")  # the baseline is always in fp32
    baseline = CASES[family][1](trainer)
    # Both must compute the same thing. This also warms them up.
    expected, found = (
        baseline.evaluate(batches[0][:1]).detach().cpu(),
        trainer.scores(batches[0][:1], trainer.config.eval)[0],
    )
    tolerance = 0.1 if reduced else 2e-3
    torch.testing.assert_close(torch.from_numpy(found), expected, atol=tolerance, rtol=tolerance)
    theirs = baseline.train if stage == "train" else baseline.evaluate
    ours(batches[0][:1])
    size, times = CASES[family][2], {"ours": [], "baseline": []}
    for start in range(0, len(batches), size):
        for name, work in (("ours", ours), ("baseline", theirs)):
            times[name].append(_seconds(work, batches[start : start + size], device))
    a, b = torch.randn(1024, 1024, device=device), torch.randn(1024, 1024, device=device)
    peak = 2 * 1024**3 / 1e9 / min(_seconds(lambda _: kernels.linear(a, b, b[0]), [0] * 5, device) for _ in range(5))
    rate = _gflop(ours, batches[0], family == "matching") / _seconds(ours, batches[:1] * min(size, 5), device)
    return (
        {name: statistics.median(found) for name, found in times.items()}
        | extra
        | {"gflops": rate, "machine_gflops": peak}
    )
