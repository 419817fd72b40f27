"""Times sweeper beside what people write today: interleaved, in one run, on one thread a trial.

    python scripts/bench.py [CASE ...] [--json] [--device cuda] [--rounds N] [--profile]

Needs the `bench` extra, and HuffPost, WikiText-2 and GloVe (downloaded, or under SWEEPER_DATA).
"""

import argparse
import json
import os
import sys
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
sys.path.insert(0, str(Path(__file__).parent.parent))

TRAINERS = ("bica_train", "bica_eval", "distilbert_train", "distilbert_eval", "matching_train")
SWEEPS = ("sweep", "sweep_reuse", "sweep_hydra")
PROCESSES = ("first_trial", "verdict", "workers")
BF16 = ("distilbert_train_bf16", "distilbert_eval_bf16")
ON_REQUEST = ("overhead", "overhead_long", "overhead_command", "pruning", "pruning_long", "estimate", "reading")
USUAL = (*TRAINERS, *SWEEPS, "first_trial")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "cases", nargs="*", help=f"default: {' '.join(USUAL)}; also: {' '.join(BF16 + PROCESSES[1:] + ON_REQUEST)}"
    )
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=3, help="the median round is reported")
    parser.add_argument("--profile", action="store_true", help="also show where the trainers' time goes")
    arguments = parser.parse_args()
    cases = arguments.cases or USUAL
    if unknown := set(cases) - {*TRAINERS, *SWEEPS, *BF16, *PROCESSES, *ON_REQUEST}:
        parser.error(f"unknown case {unknown.pop()}")
    from benchmarks import scaling, sweeps, trainers

    from sweeper import Refusal

    results = {}
    try:
        for case in (case for case in cases if case in TRAINERS + BF16):
            results[case] = trainers.measure(case, arguments.device, arguments.rounds)
            print(case, results[case], file=sys.stderr)
            if arguments.profile:
                trainers.profile(case, arguments.device)
        results |= sweeps.measure([case for case in cases if case in SWEEPS], arguments.rounds)
        results |= {case: getattr(sweeps, case)(arguments.rounds) for case in cases if case in PROCESSES}
        for case in (case for case in cases if case in ON_REQUEST):
            results |= getattr(scaling, case)()
    except Refusal as refusal:
        parser.exit(2, f"{refusal}\n")
    for result in results.values():
        result["ratio"] = result["baseline"] / result["ours"]
    if arguments.json:
        print(json.dumps(results))
    else:
        for case, result in results.items():
            print(f"{case:20}", "  ".join(f"{name} {value:.4g}" for name, value in result.items()))


if __name__ == "__main__":
    main()
