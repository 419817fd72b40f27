"""Measures the search and the verdicts on simulated sweeps, through the real schedule and statistics.

    python scripts/simulate.py [CASE ...] [--sweeps N] [--taskset curves.npz] [--json]

A CASE is the start of a name, such as `regret` or `false/tuned`. Searches take 200 sweeps a figure and rates 1,000,
unless --sweeps says otherwise. The `taskset` cases need the file that docs/search.md describes.
"""

import argparse
import json
import sys
from pathlib import Path

from simulating import claims, searches, workers


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE")
    parser.add_argument("--sweeps", type=int)
    parser.add_argument("--taskset", type=Path)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    cases = {name: (case, 200) for name, case in searches.cases(arguments.taskset).items()}
    cases |= {name: (case, 1000) for name, case in claims.CASES.items()}
    cases |= {name: (case, 1) for name, case in workers.CASES.items()}
    chosen = [name for name in cases if name.startswith(tuple(arguments.cases) or "")]
    if not chosen:
        parser.error(f"choose from: {', '.join(cases)}")
    results = {}
    for name in chosen:
        case, sweeps = cases[name]
        results[name] = case(arguments.sweeps or sweeps)
        shown = ", ".join(f"{key} {value:.4g}" for key, value in results[name].items())
        print(f"{name}: {shown}", file=sys.stderr if arguments.json else sys.stdout, flush=True)
    if arguments.json:
        print(json.dumps(results))
    return 0


if __name__ == "__main__":
    sys.exit(main())
