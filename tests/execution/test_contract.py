"""What holds for every executor. Each runs one sweep, whose cells are the kinds of trial below, in this order."""

from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import sweeper
from tests.conftest import write
from tests.processes import Command, alive
from tests.tracking.runs import Runs

pytestmark = pytest.mark.integration

OBJECTIVE = """
import argparse, logging, os, signal, sys, warnings
from pathlib import Path

import mlflow, numpy as np, torch, tqdm

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=3)
ARGUMENTS, HERE, SEEN, broken = parser.parse_args(), Path(__file__).parent, [], False
logging.basicConfig(level=logging.INFO)
mlflow.set_experiment("the script's own")
with open(HERE / "imports.txt", "a") as file:
    print(os.getpid(), file=file)


class Squares(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return index * index


def train(params, trial):
    with open(HERE / "calls.txt", "a") as calls:
        print(params["kind"], os.environ["HOME"], os.environ["OMP_NUM_THREADS"], file=calls)
    if broken:
        raise RuntimeError("CUDA error: from an earlier trial")
    kinds = (meddles, ruins, looks, prints, logs, spawns, greedy, keeps_files, dies_once, crashes, exits)
    return {"score": 1} | ({kind.__name__: kind for kind in kinds}[params["kind"]](params, trial) or {})


def meddles(params, trial):
    torch.set_default_dtype(torch.float64)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.deterministic = True
    np.seterr(divide="raise")
    warnings.simplefilter("error")
    os.environ["MEDDLED"] = "1"
    os.chdir("/")
    SEEN.append(1)
    mlflow.log_param("left", "open")


def ruins(params, trial):
    global broken
    broken = True
    raise RuntimeError("CUDA error: device-side assert triggered")


def looks(params, trial):
    warnings.warn("only a warning")
    found = {
        "dtype": torch.get_default_dtype() != torch.float32,
        "grad": not torch.is_grad_enabled(),
        "cudnn": torch.backends.cudnn.deterministic,
        "numpy": np.geterr()["divide"] == "raise",
        "variable": "MEDDLED" in os.environ,
        "folder": Path.cwd() != HERE,
        "global": bool(SEEN),
        "run": mlflow.active_run() is not None,
    }
    trial.attach("leaked", [name for name, leaked in found.items() if leaked])
    return {"score": ARGUMENTS.epochs}


def prints(params, trial):
    print("as text é")
    sys.stdout.buffer.write(b"as bytes\\n")
    sys.stdout.reconfigure(line_buffering=True)
    logging.info("through logging")
    for _ in tqdm.tqdm(range(3), desc="a bar"):
        pass
    raise ValueError("so that the log is written")


def logs(params, trial):
    with mlflow.start_run():
        mlflow.log_params({"kind": "mine", "extra": 7})
        for loss in (3, 2):
            mlflow.log_metric("own loss", loss, step=4 - loss)
        mlflow.set_tag("who", "me")
        mlflow.log_text("hello", "notes/hello.txt")
        with mlflow.start_run(run_name="fold0", nested=True):
            mlflow.log_metric("acc", 0.5)


def spawns(params, trial):
    source = Path(__file__)
    text = source.read_text()
    source.write_text(text.replace("index * index", "-1"))
    try:
        loader = torch.utils.data.DataLoader(Squares(), batch_size=4, num_workers=1, multiprocessing_context="spawn")
        return {"score": int(sum(batch.sum() for batch in loader))}
    finally:
        source.write_text(text)


def greedy(params, trial):
    bytearray(10**15)


def keeps_files(params, trial):
    folder = HERE / "output"
    if restored := trial.restore():
        trial.attach("large.bin", restored / "large.bin")
        return {"score": len(list(HERE.glob("sweeps/ledger/0/checkpoints/*")))}
    folder.mkdir()
    (folder / "large.bin").write_bytes(b"x" * 3_000_000)
    trial.save(folder)
    (folder / "large.bin").unlink()
    os.kill(int(os.environ.get("SWEEPER_WORKER", os.getpid())), signal.SIGKILL)
    signal.pause()


def dies_once(params, trial):
    first = trial.restore() or 0
    for step in range(first, 4):
        trial.report(step, {"score": step})
        trial.save(step + 1)
        if step == 1:
            os.kill(os.getpid(), signal.SIGKILL)
    return {"score": first}


def crashes(params, trial):
    print("last words", end="")
    signal.raise_signal(signal.SIGSEGV)


def exits(params, trial):
    os.write(2, b"last words")
    os._exit(0)
"""
FATAL = ["dies_once", "crashes", "exits", "keeps_files"]
KINDS = ["meddles", "ruins", "looks", "prints", "logs", "greedy", "spawns", *FATAL]


@pytest.fixture(scope="module", params=["inline", "ray"])
def swept(request, tmp_path_factory):
    """Run one trial of each kind on an executor, and return the sweep's folder, results, rows and logs."""
    folder = tmp_path_factory.mktemp(request.param)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write("kinds.py", OBJECTIVE)
        words = ["objective=kinds.py:train", "metric=score", "seeds=1", "resources.cpus=1", "resources.parallel=1"]
        words += [f"runner={request.param}", "trial.retries=1", f"kind={','.join(KINDS)}"]
        answer = Command("launch", *words).answer(expect=1)
    results = sweeper.load(answer.dir)
    logs = {}
    for cell, kind in enumerate(KINDS):
        logs[kind] = "".join(path.read_text() for path in answer.dir.glob(f"logs/cell{cell}-*"))
    rows = results.trials.set_index("kind")
    return SimpleNamespace(runner=request.param, folder=folder, results=results, rows=rows, logs=logs)


def test_a_trial_cannot_change_the_next(swept):
    assert swept.rows.state[["meddles", "ruins", "looks"]].tolist() == ["complete", "failed", "complete"]
    assert swept.results.attachment(KINDS.index("looks"), "leaked") == []


def test_a_module_that_parses_arguments_gets_its_defaults(swept):
    assert swept.rows.score["looks"] == 3


def test_whatever_is_printed_reaches_the_log(swept):
    log = swept.logs["prints"]
    assert all(said in log for said in ("as text é", "as bytes", "through logging", "a bar: 100%", "ValueError"))
    assert log.count("a bar") == 1


def test_its_own_mlflow_calls_land_in_its_run(swept):
    runs = Runs(f"sqlite:///{swept.folder}/sweeps/mlflow.db")
    found = runs.at("trial")
    named = {run.info.run_name: run for run in found}
    run = named["seed 0, kind=logs"]
    assert run.data.params == {"kind": "logs", "seed": "0", "logged.kind": "mine", "extra": "7"}
    assert (run.data.metrics, run.data.tags["who"]) == ({"own loss": 2, "fold0/acc": 0.5, "score": 1}, "me")
    assert [(m.step, m.value) for m in runs.history(run, "own loss")] == [(1, 3), (2, 2)]
    assert [item.path for item in runs.client.list_artifacts(run.info.run_id, "notes")] == ["notes/hello.txt"]
    assert [name for name, run in named.items() if "left" in run.data.params] == ["seed 0, kind=meddles"]
    assert len(found) == len(KINDS)
    assert not (swept.folder / "mlflow.db").exists()


def test_spawned_workers_run_the_code_that_was_keyed(swept):
    assert swept.rows.score["spawns"] == 0 + 1 + 4 + 9


def test_each_fault_costs_only_its_own_trial(swept):
    assert "Out of memory" in swept.rows.error["greedy"]
    calls = [line.split() for line in (swept.folder / "calls.txt").read_text().splitlines()]
    assert {tuple(call[1:]) for call in calls} == {(str(Path.home()), "1")}
    assert len(calls) == len(KINDS) + len(FATAL)
    assert swept.rows.loc["dies_once", ["state", "score", "steps_reported"]].tolist() == ["complete", 2, 4]
    assert "crashed (Segmentation fault). It was tried 2 times" in swept.rows.error["crashes"]
    assert "exited with status 0" in swept.rows.error["exits"]
    assert all("last words" in swept.logs[kind] for kind in ("crashes", "exits"))
    assert "in crashes" in swept.logs["crashes"]


def test_a_saved_folder_survives_a_worker_that_dies_at_once_and_a_large_file_is_attached(swept):
    assert swept.rows.score["keeps_files"] == 1
    assert swept.results.attachment(KINDS.index("keeps_files"), "large.bin").read_bytes() == b"x" * 3_000_000
    assert not list(swept.folder.glob("sweeps/*/.spool"))


def test_the_objective_is_not_imported_for_every_trial(swept):
    """It is imported by the driver, by each worker's fork server, and by the process that one trial spawns."""
    assert len((swept.folder / "imports.txt").read_text().split()) == {"inline": 3, "ray": 4}[swept.runner]


HANGS = """
import os, re, subprocess

def train(params, trial):
    if params["x"]:
        return {"score": 1}
    subprocess.run(["sh", "-c", "sleep 300 & echo $! >>children.txt"], start_new_session=True)  # leaves an orphan
    with open("children.txt", "a") as file:
        print(subprocess.Popen(["sleep", "300"]).pid, file=file)
    re.match("(a*)*b", "a" * 99)  # holds the interpreter lock
"""


@pytest.mark.parametrize("runner", ["inline", "ray"])
def test_no_child_outlives_a_time_out(runner, launch, shared_ray):
    write("hangs.py", HANGS)
    words = ("objective=hangs.py:train", "x=0,1", "seeds=1", "trial.timeout=1")
    answer = launch(*words, f"runner={runner}", expect=1)
    trials = sweeper.load(answer.dir).trials
    assert trials.state.tolist() == ["failed", "complete"]
    assert "trial.timeout=1" in trials.error[0]
    children = list(map(int, Path("children.txt").read_text().split()))
    assert len(children) == 2
    assert not alive(psutil.Process(pid) for pid in children if psutil.pid_exists(pid))
    assert launch(*words, "--dry-run").json["trials"]["to_run"] == 1
