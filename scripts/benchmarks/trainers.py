"""These cases time a batch of sweeper's trainers beside the usual ones, on the same episodes."""

import cProfile
import multiprocessing
import pstats
import re
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch
from benchmarks import usual

from sweeper.fewshot import objective, stages
from sweeper.fewshot.data import corpus
from sweeper.fewshot.data.words import Texts
from sweeper.fewshot.episodes import Episodes, draw
from sweeper.fewshot.trainer import Trainer
from sweeper.trial import Context, Params

Work = Callable[[Episodes], object]


class Model(NamedTuple):
    """A model is timed with these settings over the paper preset, beside this usual trainer."""

    settings: dict[str, Any]
    usual_trainer: type
    batches_per_round: int


MODELS = {
    "bica": Model({"model": "bica"}, usual.Maml, 20),
    "distilbert": Model({"model": "distilbert"}, usual.TransformerMaml, 1),
    "matching": Model({"model": "matching", "episode.shots": 3}, usual.Matching, 50),
}


class Case(NamedTuple):
    """A case's name has these parts, as in `distilbert_train_bf16`."""

    model: str
    stage: str
    precision: str = "fp32"


def build(settings: dict[str, Any], device: str, batches: int) -> tuple[Trainer, list[Episodes]]:
    """Build a trainer under the paper preset, and draw some training batches for it."""
    checked = objective.check(Params(settings), Context(preset="paper"))
    config = stages.configure({**checked.params, **{name: str(path) for name, path in checked.files.items()}})
    data = corpus.load(config.data.name)
    episodes = draw(data, config.episode, "train", batches * config.train.tasks, seed=0)
    return Trainer(config, Texts.of(data), 0, device), list(episodes.batches(config.train.tasks))


def _prepare(case: Case, device: str, rounds: int) -> tuple[Trainer, Work, list[Episodes]]:
    """Return a case's trainer, the work that is timed, and its batches."""
    model = MODELS[case.model]
    trainer, batches = build(model.settings | {"precision": case.precision}, device, model.batches_per_round * rounds)
    if case.stage == "train":
        return trainer, trainer.step, batches
    return trainer, lambda batch: trainer.scores(batch, trainer.config.eval), batches


def seconds_per_batch(work: Work, batches: list[Episodes], device: str) -> float:
    """Return the mean time of a batch: the process's own time on a CPU, and the clock's on a GPU."""

    def now() -> float:
        if device == "cpu":
            return time.process_time()
        torch.cuda.synchronize()
        return time.perf_counter()

    started = now()
    for batch in batches:
        work(batch)
    return (now() - started) / len(batches)


def peak_memory_gb(device: str) -> float:
    """Return this process's peak memory on the device."""
    if device != "cpu":
        return torch.cuda.max_memory_allocated() / 1e9
    status = Path("/proc/self/status").read_text()  # getrusage would report the parent's peak
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e9


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function in a process that has done nothing else, so that the peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _memory_gb(case: Case, device: str) -> float:
    """Run a case, and return the peak memory."""
    _, work, batches = _prepare(case, device, rounds=2)
    seconds_per_batch(work, batches, device)
    return peak_memory_gb(device)


def profile(name: str, device: str) -> None:
    """Print the functions in which a case spends most of its time."""
    _, work, batches = _prepare(Case(*name.split("_")), device, rounds=2)
    work(batches[0])
    with cProfile.Profile() as profiled:
        seconds_per_batch(work, batches, device)
    print(f"{name}, {len(batches)} batches:", file=sys.stderr)
    pstats.Stats(profiled, stream=sys.stderr).strip_dirs().sort_stats("tottime").print_stats(20)


def measure(name: str, device: str, rounds: int) -> dict[str, float]:
    """Return the median seconds of a batch on both sides, and our peak memory. The baseline is always in fp32."""
    torch.set_num_threads(1)
    case = Case(*name.split("_"))
    memory_gb = in_new_process(_memory_gb, case, device)
    trainer, our_work, batches = _prepare(case, device, rounds)
    model = MODELS[case.model]
    baseline = model.usual_trainer(trainer)
    their_work = baseline.train if case.stage == "train" else baseline.evaluate

    # Both must compute the same thing. This also warms them up.
    one_task = batches[0][:1]
    scores = torch.from_numpy(trainer.scores(one_task, trainer.config.eval)[0])
    tolerance = 2e-3 if case.precision == "fp32" else 0.1
    torch.testing.assert_close(scores, baseline.evaluate(one_task).detach().cpu(), atol=tolerance, rtol=tolerance)
    our_work(one_task)

    ours, theirs = [], []
    for start in range(0, len(batches), model.batches_per_round):
        this_round = batches[start : start + model.batches_per_round]
        ours.append(seconds_per_batch(our_work, this_round, device))
        theirs.append(seconds_per_batch(their_work, this_round, device))
    return {"ours": statistics.median(ours), "baseline": statistics.median(theirs), "memory_gb": memory_gb}
