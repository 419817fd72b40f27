"""This times sweeper beside what people write today: interleaved, in one run, on one thread a trial.

    python scripts/bench.py [CASE ...] [--json] [--device cuda] [--rounds N] [--profile]

It needs the `bench` extra, and HuffPost, WikiText-2 and GloVe (downloaded, or under SWEEPER_DATA).
"""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
sys.path.insert(0, str(Path(__file__).parent.parent))

TRAINERS = ("bica_train", "bica_eval", "distilbert_train", "distilbert_eval", "matching_train")
TRAINERS_IN_BF16 = ("distilbert_train_bf16", "distilbert_eval_bf16")
RIVAL_SWEEPS = ("sweep", "sweep_reuse", "sweep_hydra")
PROCESSES = ("first_trial", "verdict", "workers")
SCALING = ("overhead", "overhead_long", "overhead_command", "estimate", "reading", "large_report")
USUAL = (*TRAINERS, *RIVAL_SWEEPS, "first_trial")
ALL = (*TRAINERS, *TRAINERS_IN_BF16, "meta_training", *RIVAL_SWEEPS, *PROCESSES, *SCALING)


def run(cases: Sequence[str], device: str, rounds: int, profile: bool) -> dict[str, dict[str, float]]:
    """Measure the cases. Each result has `ours`, `baseline` and their ratio."""
    from benchmarks import meta_training, scaling, sweeps, trainers

    results = sweeps.measure([case for case in cases if case in RIVAL_SWEEPS], rounds)
    for case in cases:
        if case in TRAINERS + TRAINERS_IN_BF16:
            results[case] = trainers.measure(case, device, rounds)
            if profile:
                trainers.profile(case, device)
        elif case == "meta_training":
            results |= meta_training.measure(device)
        elif case in PROCESSES:
            results[case] = getattr(sweeps, case)(rounds)
        elif case in SCALING:
            results |= getattr(scaling, case)()
    for result in results.values():
        result["ratio"] = result["baseline"] / result["ours"]
    return results


def main() -> None:
    """Run the cases that the command line names, and print their results."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    on_request = [case for case in ALL if case not in USUAL]
    parser.add_argument("cases", nargs="*", help=f"default: {' '.join(USUAL)}; also: {' '.join(on_request)}")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=3, help="the median round is reported")
    parser.add_argument("--profile", action="store_true", help="also show where the trainers' time goes")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(ALL):
        parser.error(f"unknown case {unknown.pop()}")
    from sweeper import Refusal

    try:
        results = run(arguments.cases or USUAL, arguments.device, arguments.rounds, arguments.profile)
    except Refusal as refusal:
        parser.exit(2, f"{refusal}\n")
    if arguments.json:
        print(json.dumps(results))
        return
    for case, result in results.items():
        print(f"{case:24}", "  ".join(f"{name} {value:.4g}" for name, value in result.items()))


if __name__ == "__main__":
    main()
