"""The fixtures that all tests share. Every test runs in a folder of its own, with a cache that is new to this run."""

import dataclasses
import functools
import importlib.metadata
import json
import os
import random
import signal
import sys
import textwrap
from contextlib import redirect_stdout, suppress
from pathlib import Path

import psutil
import pytest
from threadpoolctl import threadpool_limits

from sweeper.cli.main import main
from sweeper.cluster import connection
from sweeper.execution import resources
from sweeper.execution.process import limited_threads, thread_variables
from sweeper.execution.resources import Node, request_for
from sweeper.execution.running import execute, send_nowhere
from sweeper.objectives import own_mlflow
from sweeper.planning import plan_sweep
from sweeper.records import Listener
from sweeper.report.summary import Summary
from sweeper.search.memory import InMemoryLedger
from sweeper.search.schedule import Schedule
from sweeper.store.folder import Recorded
from sweeper.trial import Objective
from tests.processes import Answer, Command, alive

# Ray reads this when it is imported, which a test module may do. Only then does a local Ray stay on loopback.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
# At these sizes a second thread only spins, and takes its core from another test. NumPy is loaded already.
os.environ.update(thread_variables(1))
threadpool_limits(1)

REPOSITORY = Path(__file__).parent.parent
PUBLIC_DATA = Path(os.environ.get("SWEEPER_DATA") or REPOSITORY.parent / "shared" / "data")
TOPICS = 12
HAS_MODERNBERT = not importlib.metadata.version("transformers").startswith(("4.45.", "4.46.", "4.47."))
# A test that uses one of these, directly or through another fixture, launches, starts a process or loads torch.
INTEGRATION_FIXTURES = {"launch", "start", "shared_ray", "tiny", "public_data"}


def pytest_addoption(parser):
    """Add the `--slow` option."""
    parser.addoption("--slow", action="store_true", help="also run the soaks and simulations")


@pytest.hookimpl(tryfirst=True)  # before `-m` selects by mark
def pytest_collection_modifyitems(config, items):
    """Give every test its tier, skip the slow ones unless they are asked for, and move the shared Ray's to the end."""
    for item in items:
        if not (item.get_closest_marker("unit") or item.get_closest_marker("integration")):
            item.add_marker("integration" if INTEGRATION_FIXTURES & set(item.fixturenames) else "unit")
        if item.get_closest_marker("slow") and not config.getoption("--slow"):
            item.add_marker(pytest.mark.skip(reason="a soak or a simulation; run it with --slow"))
        if "modernbert" in item.name and not HAS_MODERNBERT:
            item.add_marker(pytest.mark.skip(reason="needs transformers 4.48"))
    # Once the shared Ray is up, every launch from this process joins it, and subprocesses inherit its token.
    items.sort(key=lambda item: "shared_ray" in item.fixturenames)


def pytest_make_parametrize_id(val, argname):
    """Leave bytes out of test names, which must be the same on all xdist workers: a gzip header holds the time."""
    return argname if isinstance(val, bytes) else None


def markdown_columns(text):
    """Return the entries of a Markdown table by heading."""
    header, _, *rows = [line[2:-2].split(" | ") for line in text.splitlines() if line.startswith("|")]
    return dict(zip(header, zip(*rows, strict=True), strict=True))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests away from the user's cache, data, Ray cluster and MLflow server."""
    for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "SWEEPER_DATA"):
        os.environ.pop(name, None)
    os.environ.update(
        own_mlflow.QUIET, SWEEPER_CACHE=str(tmp_path_factory.mktemp("cache")), HF_HUB_DISABLE_TELEMETRY="1"
    )
    os.environ["PYTHONPATH"] = str(REPOSITORY)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it, and so its children


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """Make the test's temporary folder the working folder, and return it."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(autouse=True)
def seeded_torch():
    """Seed torch, so that what a test draws does not depend on the tests that its worker ran before."""
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)


@pytest.fixture
def public_data(monkeypatch):
    """Point sweeper at the public data sets, or skip the test if they are missing."""
    if not (PUBLIC_DATA / "huffpost").is_dir():
        pytest.skip("needs the public data sets; point SWEEPER_DATA at them")
    monkeypatch.setenv("SWEEPER_DATA", str(PUBLIC_DATA))
    return PUBLIC_DATA


def write(name, text):
    """Write a dedented text to a file, and return the file's absolute path."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
    return path.resolve()


@pytest.fixture
def cli(capfd):
    """Return a function that runs a command in this process, checks its exit status, and returns its `Answer`."""

    def run(*words, expect=0):
        capfd.readouterr()
        code = main([*map(str, words), "--json"])
        out, err = capfd.readouterr()
        assert code == expect, err
        return Answer(code, json.loads(out), err)

    return run


@pytest.fixture
def launch(cli, monkeypatch):
    """Return a function that launches inline, without figures or MLflow: they are slow, and have their own tests.

    A trial gets one core, as on a cluster, unless the test sets `resources.cpus`.
    """
    monkeypatch.setattr(resources, "request_for", lambda plan, nodes, local: request_for(plan, nodes, local=False))
    monkeypatch.setattr("sweeper.report.page._figures", lambda *_: [])
    return lambda *words, expect=0: cli("launch", "runner=inline", "mlflow.enabled=false", *words, expect=expect)


@pytest.fixture
def trials_in_this_process(monkeypatch):
    """Make inline launches call the objective in this process, for a test that patches the code that trials run."""

    def run_here(dispatcher, request, interrupts):
        plan = dispatcher.plan
        while spec := dispatcher.next():
            spec.threads = request.threads
            send = functools.partial(dispatcher.receive, spec.slot)
            with limited_threads(spec.threads), redirect_stdout(sys.stderr):
                result = execute(plan.objective, spec, send, plan.source.code.unkeyed_imports)
            dispatcher.finish(spec.slot, result)

    monkeypatch.setattr("sweeper.launch.run_inline", run_here)


@pytest.fixture
def start():
    """Return a function that starts a `Command`. Those that still run when the test ends are killed."""
    started = []

    def run(*words, **options):
        started.append(Command(*words, **options))
        return started[-1]

    yield run
    for process in alive(command.process for command in started):
        for member in [*process.children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                member.kill()


@pytest.fixture(scope="module")
def shared_ray():
    """Start one Ray with two CPUs for a file's tests.

    It must end with the file: xdist hands out files in any order, and every launch from this process would join it.
    """
    with connection.connected(None, Node(2, 0, 8)):
        yield


@pytest.fixture
def on_ray(shared_ray, launch):
    """Return a function that launches from this process on the shared Ray."""
    return lambda *words, **options: launch(*words, "runner=ray", **options)


@pytest.fixture
def sweep():
    """Return a function that runs a sweep in this process with no disk, and returns its summary.

    `workers` trials run at once and end in a random order. The sweep is cut off after `at_most` trials.
    """

    def run(train, *words, ledger=None, workers=1, at_most=None, **settings):
        objective = train if isinstance(train, Objective) else Objective(train)
        # The plan is made of stand-ins, so that what the test's functions close over does not enter the keys.
        stand_ins = {name: lambda *_: 0 for name in ("train", "fit", "evaluate") if getattr(objective, name)}
        plan = plan_sweep(words, {"metric": "score", **settings}, dataclasses.replace(objective, **stand_ins))
        rows = []
        running = []
        rng = random.Random(workers)
        listener = Listener()
        listener.settled = lambda row, *_: rows.append(row)
        schedule = Schedule(plan, ledger or InMemoryLedger(), [listener])
        while not schedule.done and schedule.counts.ran != at_most:
            while len(running) < workers and (spec := schedule.next()):
                running.append(spec)
            spec = running.pop(rng.randrange(len(running)))
            schedule.finish(spec.slot, execute(objective, spec, send_nowhere, {}))
        rows.sort(key=lambda row: (row.slot.cell, row.slot.repeat, row.slot.role, row.slot.number))
        summary = Summary(Recorded(plan.folder, plan.manifest, rows, {}))
        summary.counts, summary.planned = schedule.counts, schedule.planned
        summary.history = [(row.slot, row.values, row.state, row.metrics, row.steps) for row in rows]
        return summary

    return run


@pytest.fixture
def toy():
    """Write the toy objective and its ablation, and return the argument that names them."""
    return write_toy()


def write_toy():
    """Write an objective whose best rate is 10^-depth, and which notes each call in calls.txt."""
    write(
        "toy.py",
        """
        import math, random

        def train(params, trial):
            with open("calls.txt", "a") as calls:
                print(trial.role, trial.seed, dict(params), file=calls)
            luck = random.Random(f"{trial.seed} {sorted(params.items())}").gauss(0, params["noise"])
            score = params["depth"] - (math.log10(params["lr"]) + params["depth"]) ** 2 + luck
            for step in range(5):
                trial.report(step, {"score": score - 1 / (1 + step)})
            return {"score": score}
        """,
    )
    write(
        "toy.yaml",
        """
        objective: toy.py:train
        metric: {name: score, mode: max}
        params: {noise: 0.01, lr: 0.5}
        grid: {depth: [1, 3]}
        seeds: 2
        """,
    )
    return "ablation=toy.yaml"


def calls():
    """Return the lines that an objective has written to calls.txt."""
    return Path("calls.txt").read_text().splitlines()


def topic_rows(topics=TOPICS, each=30):
    """Return generated `(text, label)` pairs, in which two words of each text give its topic away."""
    rng = random.Random(0)
    rows = []
    for topic in range(topics):
        for row in range(each):
            telling = rng.sample([f"t{topic}w{i}" for i in range(4)], 2)
            common = [f"w{i}" for i in rng.sample(range(40), rng.randint(1, 7))]
            rows.append((" ".join([*telling, *common, f"n{row}"]), f"topic{topic}"))
    return rows


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Return a folder with a labelled file, word vectors for it, and small untrained models of several kinds."""
    import torch
    import transformers as hf

    folder = tmp_path_factory.mktemp("tiny")
    rows = topic_rows()
    (folder / "topics.csv").write_text("text,label\n" + "".join(f"{text},{label}\n" for text, label in rows))
    words = sorted({word for text, _ in rows for word in text.split()})
    rng = random.Random(1)
    (folder / "vectors.txt").write_text(
        "".join(f"{w} {' '.join(f'{rng.gauss(0, 0.7):.3f}' for _ in range(50))}\n" for w in words)
    )
    vocabulary = {
        word: i for i, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "?", ",", "yes", "no", *words])
    }
    shape = {"vocab_size": len(vocabulary), "max_position_embeddings": 64, "pad_token_id": 0, "initializer_range": 0.2}
    usual = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 24, **shape}
    torch.manual_seed(0)
    models = {
        "distilbert": hf.DistilBertForMaskedLM(
            hf.DistilBertConfig(dim=16, n_layers=2, n_heads=4, hidden_dim=24, **shape)
        ),
        "bert": hf.BertForPreTraining(hf.BertConfig(**usual)),
        "roberta": hf.RobertaForMaskedLM(hf.RobertaConfig(type_vocab_size=1, **usual)),
        "mpnet": hf.MPNetModel(hf.MPNetConfig(**usual)),
        "albert": hf.AlbertModel(hf.AlbertConfig(embedding_size=8, **usual)),
        "llama": hf.LlamaModel(hf.LlamaConfig(**usual)),
        "electra": hf.ElectraModel(hf.ElectraConfig(embedding_size=8, **usual)),
    }
    if HAS_MODERNBERT:
        special = {"bos_token_id": 2, "cls_token_id": 2, "eos_token_id": 3, "sep_token_id": 3}
        models["modernbert"] = hf.ModernBertForMaskedLM(hf.ModernBertConfig(**usual, **special, local_attention=8))
    tokenizer = hf.BertTokenizerFast.from_pretrained(write(folder / "words/vocab.txt", "\n".join(vocabulary)).parent)
    for name, model in models.items():
        model.save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)
    return folder
