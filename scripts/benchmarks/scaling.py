"""These cases measure sweeper against itself. Each says what its baseline is."""

import json
import random
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from benchmarks.large_report import write_sweep

import sweeper


def _with_children(process: psutil.Process) -> int:
    """Return the resident bytes of a process and its children, with shared libraries counted once."""
    found = []
    for member in [process, *process.children(recursive=True)]:
        with suppress(psutil.Error):
            found.append(member.memory_info())
    return sum(info.rss - info.shared for info in found) + max((info.shared for info in found), default=0)


def _run(*arguments: str, cwd: str, children: bool = False) -> tuple[dict, float, float]:
    """Run a command, and return its JSON, its seconds, and its peak memory in GB."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile("w+") as errors:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(
            [sys.executable, "-m", "sweeper", *arguments, "--json"], cwd=cwd, stdout=output, stderr=errors
        )
        while process.poll() is None:
            peak = max(peak, _with_children(process) if children else process.memory_info().rss)
            time.sleep(0.25 if children else 0.05)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise sweeper.Refusal(f"sweeper {' '.join(arguments)} failed:\n{errors.read()[-3000:]}")
        return json.load(output), time.perf_counter() - started, peak / 1e9


def _overhead(counts: tuple[int, int], *objective: str) -> dict:
    """Return the seconds a trial, with ledger and MLflow, at the larger count, and as the baseline at the smaller.

    A launch of 10 trials is subtracted from each, to leave out starting Ray and drawing the report.
    """
    found = {}
    for trials in (10, 10, *counts):  # the first warms the disk cache
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "empty.py").write_text(
                "def train(params, trial):\n    return {'score': params['x'] + trial.seed}\n"
            )
            found[trials] = _run("launch", *objective, "metric.name=score", "x=1,2", f"seeds={trials // 2}", cwd=folder)
    few, many = ((found[trials][1] - found[10][1]) / (trials - 10) for trials in counts)
    return {"ours": many, "baseline": few, "driver_gb": found[counts[1]][2], "baseline_driver_gb": found[counts[0]][2]}


def overhead() -> dict:
    """Time an empty trial in sweeps of 200 and 2,000."""
    return {"overhead": _overhead((200, 2000), "objective=empty.py:train")}


def overhead_long() -> dict:
    """Time an empty trial in sweeps of 2,000 and 20,000."""
    return {"overhead_long": _overhead((2000, 20_000), "objective=empty.py:train")}


def overhead_command() -> dict:
    """Time an empty command. They run one at a time, so that this is what each trial waits for."""
    return {"overhead_command": _overhead((100, 400), "command=echo score={x} {seed}", "resources.parallel=1")}


def estimate() -> dict:
    """Return the middle of `--estimate`'s range for each preview. The baseline is the time that it then took."""
    found = {}
    for name in ("heads", "support", "metrics", "methods"):
        with tempfile.TemporaryDirectory() as folder:
            predicted = _run("launch", f"ablation={name}", "--dry-run", "--estimate", cwd=folder)[0]["estimate"]
            middle = (predicted["seconds_low"] + predicted["seconds_high"]) / 2
            _, took, peak = _run("launch", f"ablation={name}", cwd=folder, children=True)
            again = _run("launch", f"ablation={name}", cwd=folder)[1]
        memory = {"ours_gb": predicted["memory_gb"], "baseline_gb": peak}
        found[f"estimate_{name}"] = {"ours": middle, "baseline": took, "relaunch": again, **memory}
    return found


def reading() -> dict:
    """Time `sweeper data` on a CSV of 1,000,000 rows. The baseline is the same on 100,000."""
    rng, found = random.Random(0), {}
    words = [f"word{index}" for index in range(20_000)]
    for name, rows in (("baseline", 100_000), ("ours", 1_000_000)):
        with tempfile.TemporaryDirectory() as folder:
            lines = (f"{' '.join(rng.choices(words, k=12))},class{row % 50}\n" for row in range(rows))
            Path(folder, "rows.csv").write_text("text,label\n" + "".join(lines))
            _, found[name], found[f"{name}_gb"] = _run("data", "rows.csv", cwd=folder)
    return {"reading": found}


def large_report() -> dict:
    """Time `sweeper report` on 1,000 cells × 3 seeds with long curves and many items. The baseline has 100 cells."""
    found = {}
    for name, cells in (("baseline", 100), ("ours", 1000)):
        with tempfile.TemporaryDirectory() as folder:
            _, found[name], found[f"{name}_gb"] = _run("report", str(write_sweep(Path(folder), cells)), cwd=folder)
    return {"large_report": found}
