"""Kills a sweep's driver at random moments, and checks that its table equals an undisturbed run's.

python scripts/soak.py [--kills 20] [--seed 0]
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

OBJECTIVE = """
import math, random, time

def train(params, trial):
    noise = random.Random(f"{trial.seed} {sorted(params.items())}")
    best = -((math.log10(params["lr"]) + params["depth"]) ** 2)
    for step in range(8):
        time.sleep(0.15)
        trial.report(step, {"score": best - 1 / (1 + step) + noise.gauss(0, 0.05)})
    return {"score": best + noise.gauss(0, 0.05)}
"""
SPEC = """
objective: objective.py:train
metric: {name: score, mode: max}
grid: {depth: [1, 2, 3]}
search: {trials: 40, space: {lr: {low: 1e-5, high: 1, log: true}}}
seeds: 5
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "objective.py").write_text(OBJECTIVE)
        Path(scratch, "soak.yaml").write_text(SPEC)

        def start(out: str) -> subprocess.Popen[str]:
            command = [sys.executable, "-m", "sweeper.launch", "ablation=soak.yaml", f"out={out}", "--json"]
            return subprocess.Popen(command, cwd=scratch, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)

        def settled() -> int:
            return sum(len(path.read_text().splitlines()) for path in Path(scratch).glob("shaken/*/trials.jsonl"))

        calm = json.loads(start("calm").communicate()[0])
        for kill in range(arguments.kills):
            before, driver = settled(), start("shaken")
            # One kill in four falls while Ray starts; the others among running trials.
            while kill % 4 and settled() <= before and driver.poll() is None:
                time.sleep(0.02)
            time.sleep(rng.uniform(0, 1.5 if kill % 4 else 6))
            alive = driver.poll() is None
            driver.kill()
            driver.communicate()
            print(f"kill {kill + 1}: {settled()} trials settled{'' if alive else ' (it had ended)'}", flush=True)
        shaken = json.loads(start("shaken").communicate()[0])
        same = all(
            Path(calm["dir"], name).read_bytes() == Path(shaken["dir"], name).read_bytes()
            for name in ("results.csv", "table.md")
        )
        budget = [found["trials"]["ran"] + found["trials"]["reused"] for found in (calm, shaken)]
        pruned = [found["trials"]["pruned"] for found in (calm, shaken)]
        print(f"tables equal: {same}; trials: {budget}; pruned: {pruned}")
        return 0 if same and budget[0] == budget[1] and pruned[0] == pruned[1] else 1


if __name__ == "__main__":
    sys.exit(main())
