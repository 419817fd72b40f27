"""Kills a sweep's driver, workers and trials from its start to its report, and compares it with an undisturbed one.

    python scripts/soak.py [--kills 200] [--seed 0]

Starting Ray costs far more than the trials do, so most launches are inline, as is the undisturbed sweep.
"""

import argparse
import csv
import itertools
import json
import math
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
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
# One round of launches, each with its runner and with the victims that are killed in it, in order. A "starting driver"
# is killed at a random moment of its first seconds, and any other victim while a trial runs.
ROUND = [
    ("ray", ["trial", "worker", "trial", "trial", "trial", "worker", "trial", "trial", "trial", "trial", "driver"]),
    ("inline", ["trial", "trial", "trial", "trial", "driver"]),
    ("ray", ["starting driver"]),
    ("inline", ["trial", "trial", "trial", "trial", "driver"]),
    ("inline", ["starting driver"]),
    ("inline", ["trial", "trial", "trial", "trial", "driver"]),
    ("inline", ["trial", "trial", "trial", "trial", "driver"]),
    ("inline", ["starting driver"]),
]
START_SECONDS = {"ray": 12, "inline": 2}
AT_THE_END = 0.06  # of the kills: those of the driver while it writes the report and MLflow's runs


class Launches:
    """The launches of the sweep into one workspace, one at a time."""

    def __init__(self, folder: Path, out: str) -> None:
        self.folder = folder
        self.workspace = folder / out
        self.driver: subprocess.Popen | None = None

    def start(self, runner: str) -> None:
        """Start a launch."""
        words = ["ablation=soak.yaml", f"out={self.workspace}", f"runner={runner}", "--json"]
        with (self.folder / "answer.json").open("w") as answer, (self.folder / "launch.log").open("w") as log:
            command = [sys.executable, "-m", "sweeper.launch", *words]
            self.driver = subprocess.Popen(command, cwd=self.folder, stdout=answer, stderr=log)

    def is_running(self) -> bool:
        """Return whether the last launch is still running."""
        return self.driver is not None and self.driver.poll() is None

    def finish(self) -> dict:
        """Launch inline, wait for the end, and return the JSON answer."""
        self.start("inline")
        if self.driver.wait() != 0:
            sys.exit(f"The launch failed:\n{(self.folder / 'launch.log').read_text()[-3000:]}")
        return json.loads((self.folder / "answer.json").read_text())

    def settled(self) -> int:
        """Return the number of trials that the sweep lists."""
        return sum(path.read_text().count("\n") for path in self.workspace.glob("*/trials.jsonl"))

    def wait_for(self, condition: Callable[[], object]) -> bool:
        """Wait until a condition holds. Return False if the launch ends first."""
        while not condition() and self.is_running():
            time.sleep(0.02)
        return self.is_running()

    def kill(self, victim: str) -> bool:
        """Kill the driver, or the last trial to start, or that trial's worker. Return whether it was alive."""
        if victim.endswith("driver"):
            was_running = self.is_running()
            self.driver.kill()
            self.driver.wait()
            return was_running
        with suppress(psutil.Error, OSError, ValueError):
            trial, worker = (self.folder / "running.txt").read_text().split()
            process = psutil.Process(int(worker if victim == "worker" else trial))
            if Path(process.cwd()) == self.folder:  # its id has not gone to another program
                process.kill()
                return True
        return False


def victims() -> Iterator[tuple[str, str]]:
    """Yield the runner and the victim of each kill, without end."""
    for runner, names in itertools.cycle(ROUND):
        for name in names:
            yield runner, name


def kill_during_trials(launches: Launches, kills: int, trials: int, rng: random.Random) -> Counter:
    """Spread kills evenly over a sweep's trials. Return how many hit, by victim, runner and third of the sweep."""
    hits = Counter()
    marker = launches.folder / "running.txt"
    for runner, victim in victims():
        if hits.total() == kills:
            break
        if not launches.is_running():
            launches.start(runner)
        if victim == "starting driver":
            time.sleep(rng.uniform(0, START_SECONDS[runner]))
        else:
            due = 0.9 * trials * hits.total() / kills
            launches.wait_for(lambda due=due: launches.settled() >= due)
            marker.unlink(missing_ok=True)
            if not launches.wait_for(marker.exists):
                break
            time.sleep(rng.uniform(0, 0.1))
        if launches.kill(victim):
            settled = launches.settled()
            hits[f"{victim}, {runner}, third {min(3, 1 + 3 * settled // trials)}"] += 1
            print(f"kill {hits.total()}: a {victim} ({runner}), with {settled} of {trials} trials settled", flush=True)
    return hits


def kill_during_report(launches: Launches, kills: int, trials: int, rng: random.Random) -> int:
    """Let the trials end, then kill launches while they write the report and MLflow's runs. Return how many hit."""
    if not launches.is_running():
        launches.start("inline")
    launches.wait_for(lambda: launches.settled() == trials)
    hits = 0
    while hits < kills:
        time.sleep(rng.uniform(0, 4))
        if launches.kill("driver"):
            hits += 1
        for stamp in launches.workspace.glob("*/.report"):  # so that each launch writes it again
            stamp.unlink()
        status = next(launches.workspace.glob("*/status.json"))
        status.unlink()
        launches.start("inline")
        launches.wait_for(status.exists)
    launches.driver.wait()
    return hits


def outcome(answer: dict) -> dict:
    """Return what must be equal in two runs of the sweep: the status, the trials but their times, and the tables."""
    folder = Path(answer["dir"])
    with (folder / "trials.csv").open() as file:
        trials = list(csv.DictReader(file))
    for trial in trials:
        del trial["seconds"]
    tables = {name: (folder / name).read_text() for name in ("results.csv", "comparisons.csv", "table.md")}
    return {"status": answer["status"], "trials": trials, **tables}


def main() -> int:
    """Run the sweep undisturbed and under kills, and return 0 if every kill hit and the outcomes are equal."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    late_kills = math.ceil(arguments.kills * AT_THE_END)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        (folder / "objective.py").write_text(OBJECTIVE)
        (folder / "soak.yaml").write_text(SPEC)
        calm = outcome(Launches(folder, "calm").finish())
        trials = len(calm["trials"])
        shaken = Launches(folder, "shaken")
        (folder / "slow").touch()  # trials then last long enough to be hit
        hits = kill_during_trials(shaken, arguments.kills - late_kills, trials, rng)
        (folder / "slow").unlink()
        hits["driver, after the last trial"] = kill_during_report(shaken, late_kills, trials, rng)
        same = outcome(shaken.finish()) == calm
    print(f"{hits.total()} kills: {dict(sorted(hits.items()))}\n{trials} trials; all equal: {same}")
    return 0 if same and hits.total() == arguments.kills else 1


if __name__ == "__main__":
    sys.exit(main())
