"""This checks every model and learner on a GPU against the CPU, then times them beside the plain loop.

    python scripts/gpu_check.py [CASE ...] [--device cuda] [--pretend] [--small] [--json]

Run it from a clone, installed or not. It needs torch and transformers, but no Ray, Optuna, MLflow, Hydra
or pydantic, and downloads nothing: the texts are generated and the encoders random. A CASE is the start of a name, such
as `bica` or `encoder/nway`. The exit status is 1 if any case fails.

Without a GPU, --pretend still finds tensors that are on the wrong device.
"""

import argparse
import json
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
sys.path.insert(0, str(Path(__file__).parent.parent))

import numpy as np
import torch
from checking import cases, plain, pretend

from sweeper import codec
from sweeper.fewshot.episodes import Episodes
from sweeper.fewshot.trainer import Trainer

TOLERANCE = 5e-3  # of the largest value; devices add in other orders, and second-order steps amplify that
TIMED_SECONDS = 1.0


def _gap(found: Any, expected: Any) -> float:
    """Return the largest difference, as a share of the largest expected value. NaN counts as infinitely far."""
    found = torch.as_tensor(found).detach().double().cpu()
    expected = torch.as_tensor(expected).detach().double().cpu()
    return float(((found - expected).abs().max() / expected.abs().max().clamp_min(1e-6)).nan_to_num(np.inf))


def _leads(scores: Any) -> Any:
    """Return each query's scores less its first, since adding one number to all of them changes no answer."""
    return scores - scores[..., :1]


def _gradient(trainer: Trainer, backward: Callable[[], torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    """Return a batch's loss and gradient, without dropout, whose masks differ between devices."""
    trainer.model.eval()
    trainer.optimizer.zero_grad(set_to_none=False)
    loss = backward()
    return loss, torch.cat([p.grad.flatten() for p in trainer.model.parameters() if p.requires_grad])


def compare(case: cases.Case, device: str) -> dict[str, float]:
    """Return how far the device's results are from the CPU's, and from those of the plain loop on the device."""
    here, episodes = case.build("cpu")
    there, _ = case.build(device)
    how, usual = here.config.eval, plain.of(there)
    scores = _leads(there.scores(episodes, how)[0])
    gaps = {"scores": _gap(scores, _leads(here.scores(episodes, how)[0]))}
    if usual:
        gaps["plain scores"] = _gap(_leads(usual.evaluate(episodes)), scores)
    if case.trains:
        expected = _gradient(here, lambda: here.learner.backward(episodes))
        loss, gradient = _gradient(there, lambda: there.learner.backward(episodes))
        gaps |= {"loss": _gap(loss, expected[0]), "gradient": _gap(gradient, expected[1])}
        if usual:
            gaps["plain gradient"] = _gap(_gradient(there, lambda: usual.backward(episodes))[1], gradient)
        for trainer in (here, there):  # the cases have no dropout, so whole steps agree too
            trainer.step(episodes)
        gaps["loss after a step"] = _gap(there.step(episodes), here.step(episodes))
    return gaps


def compare_with_pretend_gpu(case: cases.Case) -> dict[str, float]:
    """Train a step, restore a checkpoint and evaluate on a pretend GPU. Return how far that is from the CPU."""

    def scores_on(device: str) -> Any:
        trainer, episodes = case.build(device)
        if case.trains:
            trainer.step(episodes)
            saved = codec.unpack(codec.pack([trainer.model.snapshot(), trainer.optimizer.state_dict()]))
            trainer.model.load(saved[0])
            trainer.optimizer.load_state_dict(saved[1])
        return _leads(trainer.scores(episodes, trainer.config.eval, 1)[0])

    with pretend.pretend_gpu():  # first, so that it is this side that fills the caches
        found = scores_on("cuda")
    return {"scores": _gap(found, scores_on("cpu"))}


def repeats(case: cases.Case, device: str) -> bool:
    """Return whether a step and an evaluation under `deterministic=true` come out the same twice, bit for bit."""
    found = []
    for _ in range(2):
        trainer, episodes = replace(case, params=case.params | {"deterministic": True}).build(device)
        if case.trains:
            trainer.step(episodes)
        found.append(trainer.scores(episodes, trainer.config.eval)[0])
    return np.array_equal(*found)


def _seconds(work: Callable[[Episodes], object], episodes: Episodes, device: str, patience: float) -> float:
    """Return the mean seconds of some work, repeated for about `patience` seconds after a first run."""
    wait = torch.cuda.synchronize if device != "cpu" else lambda: None
    work(episodes)
    wait()
    count, started = 0, time.perf_counter()
    while not count or time.perf_counter() - started < patience:
        work(episodes)
        wait()
        count += 1
    return (time.perf_counter() - started) / count


def measure(case: cases.Case, device: str, patience: float) -> dict[str, float]:
    """Return the seconds of one batch in training and in evaluation, each beside the plain loop's."""
    trainer, episodes = case.build(device, timed=True)
    usual = plain.of(trainer)
    works: dict[str, Any] = {"eval": lambda batch: trainer.scores(batch, trainer.config.eval)}
    if usual:
        works["plain eval"] = usual.evaluate
    if case.trains:
        works["train"] = trainer.step
    if case.trains and usual:
        works["plain train"] = usual.train
    return {name: _seconds(work, episodes, device, patience) for name, work in works.items()}


def _line(name: str, result: dict[str, Any]) -> str:
    """Return a case's result as one line of text."""
    if "error" in result:
        return f"FAILS {name:28} {result['error']}"
    worst, seconds = max(result["gaps"], key=result["gaps"].get), result["seconds"]
    parts = [f"{'ok' if result['ok'] else 'FAILS':5} {name:28} off by {result['gaps'][worst]:.0e} ({worst})".ljust(72)]
    for stage in ("train", "eval"):
        if stage not in seconds:
            continue
        beside = f" (plain {1e3 * seconds[f'plain {stage}']:.1f})" if f"plain {stage}" in seconds else ""
        parts.append(f"{stage} {1e3 * seconds[stage]:.1f} ms{beside}")
    return "  ".join(parts)


def main() -> int:
    """Check and time the chosen cases, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--pretend", action="store_true", help="use a pretend GPU, and time nothing")
    parser.add_argument("--small", action="store_true", help="time tiny encoders, as a CPU does unless --full")
    parser.add_argument("--full", action="store_true", help="time encoders of DistilBERT's size, as a GPU does")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    device = arguments.device
    is_real_gpu = device != "cpu" and not arguments.pretend
    if is_real_gpu and not (device.startswith("cuda") and torch.cuda.is_available()):
        parser.exit(2, f"torch {torch.__version__} has no device {device}. --pretend needs none.\n")
    full = arguments.full or (is_real_gpu and not arguments.small)
    about = {"device": torch.cuda.get_device_name(device) if is_real_gpu else device, "torch": torch.__version__}
    if arguments.pretend:
        about["device"] = "a pretend GPU"
    about["encoders"] = "of DistilBERT's size" if full else "tiny"
    results: dict[str, dict[str, Any]] = {}
    out = sys.stderr if arguments.json else sys.stdout
    print("{device}, torch {torch}; timed encoders: {encoders}".format(**about), file=out)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SWEEPER_CACHE"] = folder
        chosen = list(cases.every(Path(folder), full))
        if arguments.cases:
            chosen = [case for case in chosen if case.name.startswith(tuple(arguments.cases))]
        if not chosen:
            parser.error(f"no case starts with {' or '.join(arguments.cases)}")
        for case in chosen:
            try:
                if arguments.pretend:
                    gaps, seconds = compare_with_pretend_gpu(case), {}
                else:
                    gaps = compare(case, device)
                    if is_real_gpu or arguments.cases:  # on a CPU, only where cases are named
                        gaps["repeated"] = 0.0 if repeats(case, device) else 1.0
                    seconds = measure(case, device, TIMED_SECONDS if full else 0.0)
                results[case.name] = {"ok": max(gaps.values()) <= TOLERANCE, "gaps": gaps, "seconds": seconds}
            except Exception as error:  # the other cases still have something to say
                traceback.print_exc()
                results[case.name] = {"ok": False, "error": f"{type(error).__name__}: {error}"}
            print(_line(case.name, results[case.name]), file=out, flush=True)
    failed = sum(not result["ok"] for result in results.values())
    print(f"{len(results) - failed} of {len(results)} cases agree.", file=out)
    if arguments.json:
        print(json.dumps({**about, "cases": results}))
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
