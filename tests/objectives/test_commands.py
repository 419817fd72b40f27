"""Programs as objectives. No script here knows of sweeper."""

import json
import random
import shlex
import sys
from pathlib import Path

import psutil
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

import sweeper
from sweeper.objectives.command.template import hydra_text
from tests.conftest import write
from tests.processes import alive
from tests.tracking.runs import local_runs

ARGPARSE = """
import argparse
import shared

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float)
parser.add_argument("--seed", type=int)
args = parser.parse_args()
print(args)
for epoch in range(1, 4):
    print(f"Epoch {epoch}/3 | loss: {1 / epoch:.3f} | val_acc={shared.SCALE * args.lr * epoch / 3 + args.seed}")
"""
HYDRA = """
import hydra, logging
import shared

@hydra.main(version_base=None, config_path="settings", config_name="main")
def main(cfg):
    logging.getLogger(__name__).info(f"val_acc: {shared.SCALE * cfg.lr * cfg.opt.gain + cfg.seed}")

main()
"""
MLFLOW = """
import sys, mlflow
import shared

lr, seed = (float(sys.argv[sys.argv.index(name) + 1]) for name in ("--lr", "--seed"))
mlflow.set_experiment("mine")
with mlflow.start_run():
    mlflow.log_param("optimizer", "adam")
    for epoch in range(3):
        mlflow.log_metric("val_acc", shared.SCALE * lr * (epoch + 1) / 3 + seed, step=epoch)
    mlflow.log_dict({"a": 1}, "notes.json")
"""
TRAINER = """
from dataclasses import dataclass
import torch, transformers as hf
import shared

@dataclass
class Own:
    lr: float

class Line(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def forward(self, x, labels):
        return {"loss": ((self.weight * x - labels) ** 2).mean(), "logits": self.weight * x}

own, args = hf.HfArgumentParser((Own, hf.TrainingArguments)).parse_args_into_dataclasses()
rows = [{"x": 1.0, "labels": 1.0}] * 4
score = lambda _: {"acc": shared.SCALE * own.lr + args.seed + 1e-9}
trainer = hf.Trainer(Line(), args, train_dataset=rows, eval_dataset=rows, compute_metrics=score)
trainer.train()
trainer.save_metrics("eval", trainer.evaluate(metric_key_prefix="val"))
"""
PYTHON = shlex.quote(sys.executable)
SCRIPTS = {
    "argparse": (ARGPARSE, "--seed {seed}", []),
    "hydra": (HYDRA, "seed={seed}", []),
    "mlflow": (MLFLOW, "--seed {seed}", ["mlflow.enabled=true"]),
    "trainer": (
        TRAINER,
        "--seed {seed} --output_dir {dir} --report_to none --use_cpu",
        ["command.scores=all_results.json", "do_train=true", "fp16=false"],
    ),
}


def means(answer, name="val_acc"):
    """Return each cell's mean of a score."""
    return [cell["metrics"][name]["mean"] for cell in answer.json["cells"]]


@pytest.mark.parametrize("kind", SCRIPTS)
def test_an_unmodified_script_runs_once_and_again_after_an_edit(launch, kind):
    if kind == "hydra" and sys.version_info >= (3, 14):
        pytest.skip("hydra.main does not run on this Python")
    source, rest, more = SCRIPTS[kind]
    write("train.py", source)
    write("shared.py", "SCALE = 2")
    write("settings/main.yaml", "lr: 9\nseed: 9\nopt: {gain: 1}")
    words = (f"command={PYTHON} train.py {rest}", "metric=val_acc", "+lr=0.25", "seeds=1", "first_seed=1", *more)
    first = launch(*words)
    assert means(first) == [1.5 + 1e-9 if kind == "trainer" else 1.5]
    assert "no visible way" not in first.text
    assert launch(*words).counts == (0, 1)
    assert launch(f"ablation={first.dir}").dir == first.dir
    assert sweeper.load().trials.steps_reported[0] == {"hydra": 1, "trainer": 2}.get(kind, 3)
    if kind == "mlflow":
        runs = local_runs()
        (run,) = runs.at("trial")
        assert run.data.params["optimizer"] == "adam"
        assert len(runs.history(run, "val_acc")) == 4
        assert runs.artifacts(run) == {"notes.json"}
        next(Path().glob("*.db")).unlink()  # Reading the runs has left this copy in the project.

    keyed = ["train.py", "shared.py"]
    if kind == "hydra":
        keyed.append("settings/main.yaml")
    for name in keyed:
        text = Path(name).read_text()
        write(name, text + ("\nedited: 1\n" if name.endswith("yaml") else "\nedited = 1\n"))
        assert launch(*words, "--dry-run").json["trials"]["to_run"] == 1
        write(name, text)
    assert launch(*words, "--dry-run").json["trials"]["to_run"] == 0


OPTIONS = """
import argparse, json, os
parser = argparse.ArgumentParser()
parser.add_argument("corpus")
parser.add_argument("width", type=int)
parser.add_argument("--normalize", action="store_false")
parser.add_argument("--disable-bn", dest="bn", action="store_false")
parser.add_argument("--half", action="store_const", const=True, default=False)
parser.add_argument("--batch-size", type=int)
parser.add_argument("-s", "--shift", type=float)
parser.add_argument("--augment", action="store_true")
parser.add_argument("--no-cache", dest="cache", action="store_false")
parser.add_argument("--no_bias", action="store_true")
parser.add_argument("--amp", action=argparse.BooleanOptionalAction, default=True)
parser.add_argument("--careful", type=bool, default=True)
parser.add_argument("--layers", type=int, nargs="+")
parser.add_argument("--tag", action="append")
parser.add_argument("--title")
parser.add_argument("--resume")
parser.add_argument("--dropout_rate")
seen = vars(parser.parse_args()) | {"seed": os.environ["SWEEPER_SEED"]}
json.dump(seen, open(os.environ["SWEEPER_DIR"] + "/seen.json", "w"))
print("score=1")
"""


@pytest.mark.parametrize("switch", [True, False])
def test_every_kind_of_option_arrives_as_it_was_set(launch, switch):
    write("train.py", OPTIONS)
    params = {
        "width": 64,
        "layers": [1, 2],
        "corpus": "a b",
        "batch_size": 8,
        "shift": -1e-05,
        "tag": ["x", "-y"],
        "resume": None,
        "title": "-it's $(touch hacked); `touch hacked` {x} é",
    }
    for name in ("disable_bn", "augment", "cache", "no_bias", "amp", "careful", "normalize", "half"):
        params[name] = switch
    results = sweeper.run("runner=inline", "mlflow.enabled=false", command="python train.py", params=params, seeds=1)
    expected = params | {"seed": "0", "dropout_rate": None}
    expected["bn"] = not expected.pop("disable_bn")
    assert json.loads(results.attachment(0, "dir/seen.json").read_text()) == expected
    assert not Path("hacked").exists()


def test_a_dry_run_shows_the_first_command_and_what_is_keyed(launch):
    write("run.sh", 'cd "$(dirname "$0")" && python -m pkg.fit "$@"')
    write("pkg/fit.py", "from pkg import layers\nopen('sizes.json')\nopen('dump.json', 'w')")
    for name in ("pkg/layers.py", "pkg/unused.py", "model.yaml", "conf/opt/adam.yaml", "results.json", "data/a.txt"):
        write(name, "{}")
    write("sweep.yaml", "command: sh run.sh --size={size} {seed}\nparams: {size: 3, on: true}\nfiles: [data]")
    answer = launch("ablation=sweep.yaml", "--dry-run")
    assert answer.json["command"] == ["sh", "run.sh", "--size=3", "0", "--on"]
    assert set(answer.json["keyed"]) == {
        "run.sh",
        "pkg/fit.py",
        "pkg/layers.py",
        "pkg/unused.py",
        "model.yaml",
        "conf/opt/adam.yaml",
        "results.json",
        "data/a.txt",
    }
    assert "sh run.sh --size=3 0 --on" in answer.text
    assert "in no visible way" in launch("command=sh run.sh", "--dry-run").text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["command=python train.py | tee log"], "no shell reads it"),
        (["command=sh -c 'python train.py {x}'", "x=1"], "a shell would run the value"),
        (["command=python train.py {rate}", "rat=1"], "Did you mean rat?"),
        (["command=nosuchprogram x"], "there is no program nosuchprogram"),
        (["command=python 'train.py"], "no closing quotation"),
        (["command=python train.py", "dropout=1"], "would take it for --dropout_rate"),
        (["command=python train.py", "files=absent.txt"], "no such file"),
        (["command.style=hydra"], "needs a command"),
    ],
)
def test_refusals(launch, words, message):
    write("train.py", OPTIONS)
    assert message in launch(*words, expect=2).text


@pytest.mark.parametrize(
    ("script", "more", "message"),
    [
        ("echo loss=1 accuracy=2", [], "returned no val_acc, which metric names. It gave loss, accuracy"),
        ("echo done", [], "The program gave no score"),
        ("echo val_acc=1; echo out of cheese >&2; exit 3", [], "exited with status 3: out of cheese"),
        ("echo val_acc=nan", [], "Diverged"),
        ("true", ["command.scores=old.json"], "did not write"),
    ],
)
def test_failures_are_explained(launch, script, more, message):
    write("run.sh", script)
    write("old.json", '{"val_acc": 1}')
    assert message in launch("command=sh run.sh", "metric=val_acc", "seeds=1", *more, expect=1).text


STEPS = """
echo $$ >>"$PIDS"
setsid sleep 300 >/dev/null 2>&1 &
echo $! >>"$PIDS"
log_metrics() { :; }
for step in 1 2 3 4 5 6 7 8 9; do echo "step $step score=$2 threads=$OMP_NUM_THREADS"; [ $step = 3 ] && sleep $1; done
kill $!
"""


def test_it_is_searched_by_rounds_and_timed_out_with_its_children_inline(launch, tmp_path_factory):
    check_search_and_timeout(launch, tmp_path_factory.mktemp("pids"))


def test_it_is_searched_by_rounds_and_timed_out_with_its_children_on_ray(on_ray, tmp_path_factory):
    check_search_and_timeout(on_ray, tmp_path_factory.mktemp("pids"))


def check_search_and_timeout(run, elsewhere):
    common = ("metric=score", "seeds=1", "resources.cpus=1", f"command.shared={elsewhere}")
    write("run.sh", STEPS.replace("$PIDS", f"{elsewhere}/pids.txt"))
    answer = run("command=sh run.sh 0.1 {x}", "x=interval(0,1)", "search.budget=4", *common)
    assert set(sweeper.load().trials.steps_reported) == {3, 9}
    assert answer.json["cells"][0]["params"]["x"] > 0.7
    assert means(answer, "threads") == [1]
    assert "trial.timeout=0.5" in run("command=sh run.sh 300 1", "trial.timeout=0.5", *common, expect=1).text
    pids = [int(pid) for pid in (elsewhere / "pids.txt").read_text().split() if psutil.pid_exists(int(pid))]
    assert not alive(map(psutil.Process, pids))


def test_hydra_reads_back_any_value():
    from omegaconf import OmegaConf

    rng = random.Random(0)
    pieces = ["a", " ", "'", '"', "\\", ",", "${x}", "é", "1", "true", "[", "=", ":"]
    for _ in range(300):
        text = "".join(rng.choices(pieces, k=rng.randint(0, 4)))
        value = rng.choice([text, [text, 1, 1.5e-7, None], {"k": text, "b": True}])
        parsed = OverridesParser.create().parse_override(f"key={hydra_text(value)}").value()
        assert OmegaConf.to_container(OmegaConf.create({"key": parsed}), resolve=True) == {"key": value}
