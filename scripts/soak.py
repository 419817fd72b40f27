"""Kills a sweep's driver, workers and trials from its start to its report, and compares it with an undisturbed one.

python scripts/soak.py [--kills 200] [--seed 0]
"""

import argparse
import csv
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

OBJECTIVE = """
import math, os, pathlib, random, time

def train(params, trial):
    pathlib.Path("running.txt").write_text(f"{os.getpid()} {os.environ.get('SWEEPER_WORKER')}")
    best = -((math.log10(params["lr"]) + params["depth"]) ** 2) / 10 - params["depth"] / 20
    luck = lambda step: random.Random(f"{trial.seed} {sorted(params.items())} {step}").gauss(0, 0.02)
    for step in range(trial.restore() or 0, 9):
        time.sleep(0.06 * os.path.exists("slow"))
        trial.report(step, {"score": best - 1 / (1 + step) + luck(step)})
        trial.save(step + 1)
    return {"score": best + luck(9)}
"""
SPEC = """
objective: objective.py:train
metric: {name: score, mode: max}
grid: {depth: [1, 1.5, 2, 2.5, 3, 3.5, 4, 4.5]}
search: {budget: 12, space: {lr: {low: 1e-5, high: 1, log: true}}}
seeds: {margin: 0.01}
trial: {retries: 1000}
"""
VICTIMS = ("driver", "worker", "trial", "worker", "trial", "trial", "worker", "trial")
AT_THE_END = 0.06  # of the kills: those of the driver while it writes the report and MLflow's runs


class Launches:
    def __init__(self, folder: Path, out: str) -> None:
        self.folder, self.out, self.driver = folder, out, None

    def start(self) -> None:
        command = [sys.executable, "-m", "sweeper.launch", "ablation=soak.yaml", f"out={self.out}", "--json"]
        with (self.folder / "answer.json").open("w") as answer:
            self.driver = subprocess.Popen(command, cwd=self.folder, stdout=answer, stderr=subprocess.DEVNULL)

    def finish(self) -> dict:
        self.start()
        self.driver.wait()
        return json.loads((self.folder / "answer.json").read_text())

    def settled(self) -> int:
        return sum(path.read_text().count("\n") for path in self.folder.glob(f"{self.out}/*/trials.jsonl"))

    def wait_for(self, condition: Callable[[], object]) -> bool:
        """False if the driver ends first."""
        while not condition() and self.driver.poll() is None:
            time.sleep(0.005)
        return self.driver.poll() is None

    def kill(self, victim: str) -> bool:
        """Whether it was alive."""
        if victim == "driver":
            alive = self.driver.poll() is None
            self.driver.kill()
            self.driver.wait()
            return alive
        with suppress(psutil.Error, OSError, ValueError, IndexError):
            process = psutil.Process(int((self.folder / "running.txt").read_text().split()[victim == "worker"]))
            if Path(process.cwd()) == self.folder:
                process.kill()
                return True
        return False


def shake(launches: Launches, kills: int, trials: int, rng: random.Random) -> Counter:
    """Each kill waits for its share of the trials. Returns those that hit, by victim and by third of the sweep."""
    hits, during, marker = Counter(), round(kills * (1 - AT_THE_END)), launches.folder / "running.txt"
    launches.start()
    while (count := hits.total()) < during:
        victim = VICTIMS[count % len(VICTIMS)]
        if count % (4 * len(VICTIMS)) == 0 and count:  # while Ray starts
            launches.kill("driver")
            launches.start()
            time.sleep(rng.uniform(0, 8))
        else:
            launches.wait_for(lambda due=0.97 * trials * count / during: launches.settled() >= due)
            marker.unlink(missing_ok=True)
            if not launches.wait_for(marker.exists):
                return hits
            time.sleep(rng.uniform(0, 0.1))
        if launches.kill(victim):
            hits[f"{victim}, third {min(3, 1 + 3 * launches.settled() // trials)}"] += 1
            print(f"kill {count + 1}: a {victim}, with {launches.settled()} of {trials} trials settled", flush=True)
        if victim == "driver":
            launches.start()
    launches.wait_for(lambda: launches.settled() == trials)
    while hits.total() < kills:
        time.sleep(rng.uniform(0, 4))
        hits["driver, after the last trial"] += launches.kill("driver")
        for stamp in launches.folder.glob(f"{launches.out}/*/.report"):  # so that each launch writes it again
            stamp.unlink()
        status = next(launches.folder.glob(f"{launches.out}/*/status.json"))
        status.unlink()
        launches.start()
        launches.wait_for(status.exists)
    launches.kill("driver")
    return hits


def outcome(answer: dict) -> list:
    folder = Path(answer["dir"])
    with (folder / "trials.csv").open() as file:
        trials = [{name: value for name, value in row.items() if name != "seconds"} for row in csv.DictReader(file)]
    return [
        answer["status"],
        trials,
        *((folder / name).read_text() for name in ("results.csv", "comparisons.csv", "table.md")),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        (folder / "objective.py").write_text(OBJECTIVE)
        (folder / "soak.yaml").write_text(SPEC)
        calm = outcome(Launches(folder, "calm").finish())
        (folder / "slow").touch()
        hits = shake(shaken := Launches(folder, "shaken"), arguments.kills, len(calm[1]), random.Random(arguments.seed))
        same = outcome(shaken.finish()) == calm
    print(f"{hits.total()} kills: {dict(sorted(hits.items()))}\n{len(calm[1])} trials; all equal: {same}")
    return 0 if same and hits.total() == arguments.kills else 1


if __name__ == "__main__":
    sys.exit(main())
