"""Measure the search and the verdicts on simulated sweeps, through the real schedule and statistics.

    python scripts/simulate.py [CASE ...] [--sweeps N] [--taskset curves.npz] [--json]

A CASE is the start of a name, such as `regret/ours` or `luck/equal`. The `taskset` cases need the file that
docs/search.md describes, and some of the rivals under `regret` need Syne Tune or NePS.
"""

import argparse
import json
import sys
from pathlib import Path

from simulating import claims, items, searches, tuning_luck, workers
from simulating.sweeps import Case


def all_cases(taskset_path: Path | None) -> dict[str, tuple[Case, int]]:
    """Return each case by name, with the number of sweeps that it takes by default."""
    cases = {}
    groups = [
        (searches.cases(taskset_path), 200),
        (tuning_luck.cases(taskset_path), 400),
        (claims.cases(), 1000),
        (items.cases(), 4000),
        (workers.cases(), 1),
    ]
    for group, default_sweeps in groups:
        for name, case in group.items():
            cases[name] = (case, default_sweeps)
    return cases


def main() -> int:
    """Run the cases that the command line names, or all of them, and print their figures."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE")
    parser.add_argument("--sweeps", type=int)
    parser.add_argument("--taskset", type=Path)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()

    cases = all_cases(arguments.taskset)
    chosen = list(cases)
    if arguments.cases:
        chosen = [name for name in cases if name.startswith(tuple(arguments.cases))]
    if not chosen:
        parser.error(f"choose from: {', '.join(cases)}")

    results = {}
    for name in chosen:
        case, default_sweeps = cases[name]
        results[name] = case(arguments.sweeps or default_sweeps)
        shown = ", ".join(f"{key} {value:.4g}" for key, value in results[name].items())
        print(f"{name}: {shown}", file=sys.stderr if arguments.json else sys.stdout, flush=True)
    if arguments.json:
        print(json.dumps(results))
    return 0


if __name__ == "__main__":
    sys.exit(main())
