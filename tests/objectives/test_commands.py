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
from sweeper.objectives.command.scores import Curves, printed
from sweeper.objectives.command.template import hydra_text
from sweeper.planning import plan_sweep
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
    assert sweeper.load().trials.steps_reported[0] == (1 if kind in ("hydra", "trainer") else 3)
    if kind == "mlflow":
        runs = local_runs()
        (run,) = runs.at("trial")
        assert run.data.params["optimizer"] == "adam"
        assert len(runs.history(run, "val_acc")) == 4
        assert runs.artifacts(run) == {"notes.json"}

    keyed = ["train.py", "shared.py"]
    if kind == "hydra":
        keyed.append("settings/main.yaml")
    for name in keyed:
        text = Path(name).read_text()
        write(name, text + "\n# edited\n")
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
        "model.yaml",
        "conf/opt/adam.yaml",
        "data",
    }
    assert "sh run.sh --size=3 0 --on" in answer.text
    assert "in no visible way" in launch("command=sh run.sh", "--dry-run").text


@pytest.mark.parametrize(
    ("files", "words", "keyed", "not_keyed"),
    [
        ({"params.yaml": "objective: binary:logistic\nmax_depth: 1"}, [], "params.yaml", "r.yaml"),
        ({"conf/a.yaml": "model: {_target_: models.net.Net}"}, [], "models/net.py", "lib/net.py"),
        ({"t.py": "import importlib\nimportlib.import_module(f'models.{x}')"}, [], "models/net.py", "lib/net.py"),
        ({"t.py": "import sys\nsys.path.insert(0, 'lib')\nimport net"}, [], "lib/net.py", "models/net.py"),
        ({"go.sh": "python $ROOT/lib/net.py"}, ["command=sh go.sh"], "lib/net.py", "t.py"),
        ({"exp/a.yaml": "_base_: b.yaml", "exp/b.yaml": ""}, ["config=exp/a.yaml"], "exp/b.yaml", "lib/net.py"),
        ({}, ["net=models.net.Net"], "models/net.py", "lib/net.py"),
        ({"exp/resblock.yaml": ""}, ["command=python t.py exp/resblock.yaml"], "exp/resblock.yaml", "r.yaml"),
        ({"t.py": "open('args.json', 'w')", "args.json": "{}"}, [], "t.py", "args.json"),
    ],
)
def test_an_edit_reruns_only_if_the_program_may_read_the_file(files, words, keyed, not_keyed):
    usual = {"t.py": "", "models/net.py": "", "lib/net.py": "", "r.yaml": "rows: {a: {x: 1}}"}
    for name, text in (usual | files).items():
        write(name, text)
    if not any(word.startswith("command=") for word in words):
        words = ["command=python t.py", *words]

    def key():
        return plan_sweep(words).cells[0].base.identity

    before = key()
    write(not_keyed, Path(not_keyed).read_text() + "\n#")
    assert key() == before
    write(keyed, Path(keyed).read_text() + "\n#")
    assert key() != before


def test_a_file_that_a_parameter_names_is_keyed_or_pointed_out(launch):
    write("run.sh", "")
    write("rows.csv", "")
    words = ("command=sh run.sh", "table=rows.csv", "--dry-run")
    assert "is not keyed" in launch(*words).text
    assert "is not keyed" not in launch(*words, "files=[table]").text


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
echo $$ >>pids.txt
setsid sleep 300 >/dev/null 2>&1 &
echo $! >>pids.txt
log_metrics() { :; }
for step in 1 2 3 4 5 6 7 8 9; do echo "step $step score=$2 threads=$OMP_NUM_THREADS"; [ $step = 3 ] && sleep $1; done
kill $!
"""


def test_it_is_searched_by_rounds_and_timed_out_with_its_children_inline(launch):
    check_search_and_timeout(launch)


def test_it_is_searched_by_rounds_and_timed_out_with_its_children_on_ray(on_ray):
    check_search_and_timeout(on_ray)


def check_search_and_timeout(run):
    common = ("metric=score", "seeds=1", "resources.cpus=1")
    write("run.sh", STEPS)
    answer = run("command=sh run.sh 0.1 {x}", "x=interval(0,1)", "search.budget=4", *common)
    assert sweeper.load().trials.steps_reported.tolist() == [9] + [1] * 9 + [3] * 3 + [9, 9]
    assert answer.json["cells"][0]["params"]["x"] > 0.7
    assert means(answer, "threads") == [1]
    assert "trial.timeout=0.5" in run("command=sh run.sh 300 1", "trial.timeout=0.5", *common, expect=1).text
    pids = [int(pid) for pid in Path("pids.txt").read_text().split() if psutil.pid_exists(int(pid))]
    assert not alive(map(psutil.Process, pids))


def test_what_was_keyed_is_what_runs(launch, here):
    write("notes/table.txt", "10")
    write("scale.yaml", "1")
    write(
        "run.sh",
        """
        [ -e meddle ] && rm "$HERE/meddle" && echo 7 >"$HERE/scale.yaml"
        echo "score=$(( $(cat scale.yaml) * $1 + $(cat notes/table.txt) ))" | tee model_$1.pt
        """,
    )
    write("meddle", "")
    words = (f"command=HERE={shlex.quote(str(here))} sh run.sh {{x}}", "x=1,2", "seeds=1")
    assert means(launch(*words), "score") == [11, 12]
    assert Path("model_2.pt").read_text() == "score=12\n"
    assert means(launch(*words), "score") == [17, 24]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("epoch 3 val_acc=0.81", {"epoch": 3, "val_acc": 0.81}),
        ("Epoch [2/10], Val Loss: 1e-3, Test acc: 81.5%", {"epoch": 2, "val_loss": 0.001, "test_acc": 81.5}),
        ("12:30:01 INFO step: 5 - train/loss 0.5 - f1 = .25.", {"step": 5, "train/loss": 0.5, "f1": 0.25}),
        ('INFO {"epoch": 1, "val": {"acc": 0.5}, "ok": true}', {"epoch": 1, "val/acc": 0.5}),
        ("{'eval_loss': '0.52', 'epoch': 1.0}", {"eval_loss": 0.52, "epoch": 1}),
        ("\x1b[32mloss\x1b[0m=tensor(-0.5) acc=np.float64(0.75)", {"loss": -0.5, "acc": 0.75}),
        ("Accuracy: 9876/10000, loaded 5 files from host:8080/x on 2024-01-02, size: 1,234", {"host": 8080}),
        ("val Loss: 0.5 Acc: 0.8 lr: 0.1", {"val_loss": 0.5, "val_acc": 0.8, "lr": 0.1}),
        ("[val] acc=0.8 train_acc=0.9", {"val_acc": 0.8, "train_acc": 0.9}),
        ("Test set: Average loss: 0.03", {"test_loss": 0.03}),
        ("Train: 0.9, Test: nan%", {"Train": 0.9, "Test": pytest.approx(float("nan"), nan_ok=True)}),
        ('{"split": "dev", "f1": 0.5}', {"dev_f1": 0.5}),
        ("Best val acc: 0.99", {"best_val_acc": 0.99}),
        ("final val_acc=0.7", {"val_acc": 0.7}),
        ("test accuracy 5 shot: 0.7", {"shot": 0.7}),
        ("epoch 3 val_acc=0.81 (120.5it/s)", {"epoch": 3, "val_acc": 0.81}),
        ("7it [00:01, 4.2it/s, loss=0.3]", {}),
        (" 50%|#####     | 5/10 [00:01<00:01, 4.2it/s, loss=0.3]", {}),
    ],
)
def test_printed_lines(line, expected):
    assert printed(line) == expected


def test_steps_rise_and_a_summary_is_no_point():
    curves = Curves({"lr"})
    records = [{"lr": 1}, {"epoch": 0.5, "a": 1}, {"epoch": 0.9, "a": 2}, {"epoch": 7, "a": 3}, {"a": 4}]
    assert [curves.add(record) for record in records] == [None, (0, {"a": 1}), (1, {"a": 2}), (7, {"a": 3}), None]
    assert curves.last == {"a": 4}


def test_hydra_reads_back_any_value():
    from omegaconf import OmegaConf

    rng = random.Random(0)
    pieces = ["a", " ", "'", '"', "\\", ",", "${x}", "é", "1", "true", "[", "=", ":"]
    for _ in range(300):
        text = "".join(rng.choices(pieces, k=rng.randint(0, 4)))
        value = rng.choice([text, [text, 1, 1.5e-7, None], {"k": text, "b": True}])
        parsed = OverridesParser.create().parse_override(f"key={hydra_text(value)}").value()
        assert OmegaConf.to_container(OmegaConf.create({"key": parsed}), resolve=True) == {"key": value}


def test_a_loggers_own_numbers_are_no_scores():
    assert printed("[W1226 16:35:01.1 socket.cpp:207] [c10d] The hostname cannot be retrieved. err=-3") == {}
    assert printed("I1226 16:35:01.1 140 train.py:42] val_acc=0.5") == {"val_acc": 0.5}
