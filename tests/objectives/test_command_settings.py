"""Settings reach a program as they were meant, and credentials reach nothing else."""

import json
import pickle
import tomllib
from pathlib import Path

import pytest
import yaml

import sweeper
from sweeper import credentials
from sweeper.objectives.command.config_file import ConfigFile
from sweeper.planning import plan_sweep
from tests.conftest import write

VALUES = {"model.width": 3, "lr": 1e-05, "name": "no", "layers": [1, 2], "on": False, "new.deep": "1e-3"}
EXPECTED = {
    "model": {"width": 3, "depth": 2},
    "lr": 1e-05,
    "name": "no",
    "layers": [1, 2],
    "on": False,
    "new": {"deep": "1e-3"},
}


@pytest.mark.parametrize(
    ("name", "text", "load"),
    [
        ("a.yaml", "model: {width: 1, depth: 2}  # c\nlr: 0.1\nname: x\nlayers:\n- 5\n'on': yes", yaml.safe_load),
        ("a.json", '\ufeff{"model": {"width": 1, "depth": 2}, "lr": 0.1}', json.loads),
        ("a.toml", "lr = 0.1\r\n[model]\r\nwidth = 1\r\ndepth = 2\r\n", tomllib.loads),
    ],
)
def test_values_are_set_in_each_kind_of_file(name, text, load):
    assert load(ConfigFile.read(write(name, text)).with_values(VALUES)) == EXPECTED


def test_yaml_is_changed_as_by_hand():
    text = "rate: &r 1\ncopy: *r\nbase: &b {size: 1, x: 1}\nown: *b\nmerged: {<<: *b}\n"
    text += "list: [{a: 1}]\nodd: 1e-3\ntag: !Net x"
    values = {"rate": 2, "own.size": 3, "merged.size": 4, "list.0.a": None}
    changed = ConfigFile.read(write("a.yaml", text)).with_values(values)
    assert "odd: 1e-3\ntag: !Net" in changed
    content = yaml.safe_load(changed.partition("odd")[0])
    assert (content["copy"], content["list"]) == (2, [{"a": None}])
    assert [content[name] for name in ("base", "own", "merged")] == [{"size": size, "x": 1} for size in (1, 3, 4)]


def test_each_trial_has_its_own_copy_of_the_configuration(launch):
    write("config.yaml", "model:\n  width: 5\nseed: 42\n")
    write("run.sh", "sed 's/ *width/score/' config.yaml; sed -n 's/seed/given/p' config.yaml")
    words = ("command=sh run.sh", "command.config=config.yaml", "seed={seed}", "seeds=1", "first_seed=7")
    cells = launch(*words, "model.width=1,2").json["cells"]
    assert [(cell["metrics"]["score"]["mean"], cell["metrics"]["given"]["mean"]) for cell in cells] == [(1, 7), (2, 7)]
    assert Path("config.yaml").read_text() == "model:\n  width: 5\nseed: 42\n"
    assert "has no setting model.widht. Did you mean model.width?" in launch(*words, "model.widht=1", expect=2).text


def appended(*words):
    """Return the words that each cell's parameters add to the command."""
    plan = plan_sweep(words)
    return [plan.source.command.line(cell.base.params, 0, "")[2:] for cell in plan.cells]


def test_a_null_is_passed_or_refused():
    write("t.py", "parser.add_argument('--clip', default=1.0)\nparser.add_argument('--resume')")
    assert appended("command=python t.py", "resume=null") == [[]]
    assert appended("command=python t.py --clip {clip}", "clip=null") == [["--clip", "None"]]
    assert appended("command=python t.py", "command.style=equals", "other=null", "gate=false") == [
        ["--other=None", "--gate=False"]
    ]
    for name in ("clip", "other"):
        with pytest.raises(sweeper.Refusal, match=f"{name}=null cannot reach the script"):
            appended("command=python t.py", f"{name}=null,2")


@pytest.mark.parametrize(("style", "is_warned"), [("flags", True), ("equals", False), ("wandb", False)])
def test_only_a_false_that_is_left_out_is_warned_of(style, is_warned):
    write("t.py", "")
    notes = plan_sweep(["command=python t.py", f"command.style={style}", "gate=true,false"]).manifest.notes
    assert any("leaves out" in note for note in notes) == is_warned


def test_a_hydra_app_gets_its_own_grammar_and_one_job(launch):
    write("app.py", "import hydra\n@hydra.main(config_path='tree', config_name='main')\ndef main(config): ...")
    write("tree/main.yaml", "defaults:\n- model: small\nrate: 0\nhydra: {mode: MULTIRUN}")
    for name in ("experiment/fast", "experiment/slow", "model/small", "model/big"):
        write(f"tree/{name}.yaml", "")
    app = "command=python app.py"
    lines = appended(app, "+experiment=glob(*)", "++rate=1", "+extra=2", "~dropout", "model=glob(b*)")
    assert [set(line) for line in lines] == [
        {"~dropout", "++rate=1", "++extra=2", f"+experiment={name}", "model=big", "hydra.mode=RUN"}
        for name in ("fast", "slow")
    ]
    write("spec.yaml", yaml.safe_dump(plan_sweep([app, "+experiment=fast", "~dropout"]).spec_content()))
    assert appended("ablation=spec.yaml") == [["~dropout", "+experiment=fast", "hydra.mode=RUN"]]
    assert "one trial would run several jobs" in launch(f"{app} -m", expect=2).text


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("sedes", "seeds"),
        ("metrc", "metric"),
        ("search_budget", "search.budget"),
        ("serach.budget", "search.budget"),
        ("Seeds", "seeds"),
    ],
)
def test_a_near_miss_of_a_key_is_refused_unless_it_is_declared(typed, meant):
    write("t.py", "def train(params, trial): ...")
    for objective in ("objective=t.py:train", "command=python t.py"):
        with pytest.raises(sweeper.Refusal, match=f"Did you mean {meant}?"):
            plan_sweep([objective, f"{typed}=10"])
        assert plan_sweep([objective, f"+{typed}=10", "seed=1", "label=a"]).spec.params[typed] == 10
    assert appended(f"command=python t.py {{{typed}}}", f"{typed}=10") == [["10"]]


def stored(*secrets):
    """Return the workspace's files that hold any of these texts."""
    paths = [path for path in Path("sweeps").rglob("*") if path.is_file()]
    return [str(path) for path in paths if any(secret.encode() in path.read_bytes() for secret in secrets)]


SECRETS = ("hf_madeUpTokenForATest0123456789", "made-up-key-4711", "made-up-password", "in-config-0815", "ambient-9876")


def test_a_command_gets_its_credentials_and_nothing_else_does(launch, monkeypatch):
    monkeypatch.setenv("SERVICE_API_KEY", SECRETS[4])
    write("secrets.yaml", f"password: {SECRETS[2]}")
    write("config.yaml", f"rate: 1\nhub_token: {SECRETS[3]}")
    write(
        "run.sh",
        """
        echo $HF_TOKEN $4 $(cut -d' ' -f2 secrets.yaml config.yaml) $SERVICE_API_KEY | tee args.txt
        echo "score=$(wc -c <args.txt) $4"; [ $1 = 1 ] || { echo "refused $4" >&2; exit 1; }
        """,
    )
    words = (
        f"command=HF_TOKEN={SECRETS[0]} sh run.sh {{x}} -",
        f"api_key={SECRETS[1]}",
        "x=1,2",
        "seeds=1",
        "metric=score",
    )
    answer = launch(*words, expect=1)
    assert answer.json["cells"][0]["metrics"]["score"]["mean"] == len(" ".join(SECRETS)) + len("1 \n")
    assert stored(*SECRETS) == []
    assert not any(secret in answer.text + json.dumps(answer.json) for secret in SECRETS)
    assert "Set the environment variable HF_TOKEN" in launch(f"ablation={answer.dir}", expect=2).text
    monkeypatch.setenv("HF_TOKEN", "renewed-0123456789")
    monkeypatch.setenv("API_KEY", "renewed-9876543210")
    assert launch(f"ablation={answer.dir}", "--dry-run").json["trials"]["reused"] == 1


def test_a_function_gets_its_credentials_and_nothing_else_does(launch):
    write(
        "t.py",
        """
        API_KEY = "in-the-code-1234"
        from sweeper import Checked, Objective
        def check(params, context):
            return Checked({**params, "length": len(params["db.url"])}, notes=[params["db.url"]])
        def fit(params, trial):
            print(params)
            return {"score": (len(params["db.url"]) + params["length"]) / 2}
        train = Objective(fit, check=check)
        """,
    )
    url = "postgresql://me:made-up-4711@db.invalid/runs"
    answer = launch("objective=t.py:train", f"db.url={url}", "seeds=1")
    assert answer.json["cells"][0]["metrics"]["score"]["mean"] == len(url)
    assert stored("made-up-4711", "in-the-code-1234") == []


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("--api-key abc123def --lr 0.1", ["abc123def"]),
        ('{"clientSecret": "a b c d e"}', ["a b c d e"]),
        ("--token 4f9a8b7c6d5e4f3a2b1c", ["4f9a8b7c6d5e4f3a2b1c"]),
        ("Authorization: Bearer abcdefgh123", ["abcdefgh123"]),
        ("--pad_token <pad> max_tokens=100 model_key=gpt-4o-mini-2024 tokenizer=bert-base-uncased-v2", []),
        ("api_key: ${API_KEY}\npassword: null\ncredentials: keys/gcp.json\nuse_auth_token: true", []),
        ("--aws-secret-access-key /mAdE+up4711/x --password '$madeUp4711'", ["/mAdE+up4711/x", "$madeUp4711"]),
        ("--db-password 'madeup(9x' --auth me:made-up-4711", ["madeup(9x", "me:made-up-4711"]),
        ("--anthropic-key madeup --key 4f9a8b7c6d5e4f3a2b1c", ["madeup", "4f9a8b7c6d5e4f3a2b1c"]),
        ("--key imdb/train-v1.parquet key=experiment2024_v1 token=data/tokens_v1.model", []),
        ("--password $PASSWORD secret=$secret api_key=os.environ[KEY] credentials=/home/me/gcp", []),
        ("the secret ingredient is sk-learn-is-a-library-for-everyone", []),
    ],
)
def test_credentials_are_told_from_other_settings(text, found):
    assert list(credentials.found_in(text)) == found


def test_a_pickle_stays_readable_without_its_credential():
    credentials.remember(["in-a-pickle-42"])
    Path("args.bin").write_bytes(pickle.dumps({"token": "in-a-pickle-42", "lr": 1}))
    credentials.erase_from([Path("args.bin")])
    assert pickle.loads(Path("args.bin").read_bytes()) == {"token": "*" * 14, "lr": 1}


def test_a_command_may_hold_several_signed_addresses(launch):
    write("run.sh", 'echo "score=$(echo "$1$2" | grep -c "first4711.*second4711")"')
    addresses = "https://a.invalid/train?sig=first4711 https://a.invalid/val?sig=second4711"
    answer = launch(f"command=sh run.sh {addresses}", "seeds=1")
    assert answer.json["cells"][0]["metrics"]["score"]["mean"] == 1
    assert stored("first4711", "second4711") == []
