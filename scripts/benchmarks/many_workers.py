"""How busy a searched sweep keeps 64 declared workers on 4 real Ray nodes. Run by `sweeps.workers`, in its folder."""

import json
import resource
import subprocess
import sys
from pathlib import Path

from ray.cluster_utils import Cluster

import sweeper

NODES, EACH, CELLS = 4, 16, 64
OBJECTIVE = """
import os, random, time

def train(params, trial):
    time.sleep(5)
    score = random.Random(f"{trial.seed} {params}").gauss(-abs(params["x"] - 0.3), 0.01)
    return {"score": score, "worker": int(os.environ["SWEEPER_WORKER"]), "began": time.time() - 5}
"""


def main() -> None:
    Path("sleeps.py").write_text(OBJECTIVE)
    cluster = Cluster()
    try:
        for _ in range(NODES):
            cluster.add_node(num_cpus=EACH, object_store_memory=10**8, include_dashboard=False)
        words = ["objective=sleeps.py:train", "metric=score", f"cell=range({CELLS})", "x=interval(0,1)", "seeds=5"]
        words += ["search.budget=20", "search.check=false", f"ray.address={cluster.address}"]
        subprocess.run([sys.executable, "-m", "sweeper.launch", *words], check=True, stdout=sys.stderr)
        driver = resource.getrusage(resource.RUSAGE_CHILDREN)
    finally:
        cluster.shutdown()
    trials = sweeper.load().trials
    # From when the last worker has started, to when the last trial does.
    start, end = trials.groupby("worker").began.min().max(), trials.began.max()
    busy = ((trials.began + 5).clip(start, end) - trials.began.clip(start, end)).sum()
    found = {"ours": busy / (end - start), "baseline": NODES * EACH, "workers": trials.worker.nunique()}
    found |= {"trials": len(trials), "seconds": end - start, "until_all_started": start - trials.began.min()}
    print(json.dumps(found | {"driver_seconds_a_trial": (driver.ru_utime + driver.ru_stime) / len(trials)}))


if __name__ == "__main__":
    main()
