"""The command line. A command's code is imported only when it runs, so that `--help` answers at once."""

import argparse
import importlib
import io
import json
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from sweeper.errors import Refusal, nearest, redact

REFUSED, INTERRUPTED = 2, 130
_MODULES = {
    "data": "listing",
    "list": "listing",
    "logs": "status",
    "report": "sweeps",
    "ui": "sweeps",
    "export": "sweeps",
}
EXAMPLES = """examples:
  sweeper launch ablation=heads                     a preview, in minutes
  sweeper launch ablation=heads preset=paper        the published protocol
  sweeper launch model=bica learner=finetune,maml data=tickets.csv search=lr_steps
  sweeper launch command="python train.py --seed {seed}" metric=val_acc lr=0.01,0.1
  sweeper launch ablation=mine.yaml --dry-run"""


def _parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    top = argparse.ArgumentParser(
        "sweeper",
        description="Fair, resumable ablations that say which differences are real.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    group = top.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, summary: str, of_sweep: bool = False, **options: Any) -> argparse.ArgumentParser:
        parser = group.add_parser(name, help=summary, description=summary, allow_abbrev=False, **options)
        parser.add_argument(
            "--json", action="store_true", help="print one JSON object on standard output, and nothing else"
        )
        if of_sweep:
            parser.add_argument(
                "sweep", nargs="?", help="a sweep's folder or name, or a workspace (default: the latest sweep)"
            )
            parser.add_argument("--out", default="sweeps", help="the workspace (default: ./sweeps)")
        return parser

    launch = command(
        "launch", "run a sweep, or what is missing of it", epilog=EXAMPLES, formatter_class=top.formatter_class
    )
    launch.add_argument("--dry-run", action="store_true", help="show the cells and what would run or be reused")
    launch.add_argument(
        "--estimate", action="store_true", help="a dry run that times a few steps and predicts time and memory"
    )
    launch.add_argument("--trial", help="run this one trial again, inline, and record nothing; see `sweeper logs`")
    status = command("status", "show the progress of sweeps", of_sweep=True)
    status.add_argument("--watch", action="store_true", help="follow a running sweep, with its table so far")
    logs = command("logs", "show a failed trial's log, and how to run that trial again", of_sweep=True)
    logs.add_argument("--trial", help="such as cell0-seed1 (default: the first that failed)")
    report = command("report", "write a sweep's report, also while it runs", of_sweep=True)
    for name, text in (("rows", "axes down the side"), ("columns", "axes across the top"), ("scores", "scores shown")):
        report.add_argument(f"--{name}", metavar="A,B", help=f"the {text} in the paper's table")
    report.add_argument("--digits", type=int, help="decimals in the paper's table")
    report.add_argument("--label", action="append", default=[], metavar="KEY=NAME", help="or KEY=VALUE=NAME")
    ui = command("ui", "open the MLflow UI on a sweep", of_sweep=True)
    ui.add_argument("--port", type=int, help="default: 5000, if free")
    ui.add_argument("--cell", type=int, help="open on this cell's run")

    compare = command("compare", "pair two sweeps by cell and seed, and say what moved")
    compare.add_argument("sweeps", nargs=2, metavar="SWEEP", help="before and after: a folder or a name each")
    compare.add_argument("--metric", help="default: the score that the second compares on")
    compare.add_argument("--out", default="sweeps", help="the workspace (default: ./sweeps)")

    submit = command("submit", "run a sweep on a Ray cluster through the Jobs API")
    submit.add_argument(
        "--address", default=os.environ.get("RAY_API_SERVER_ADDRESS"), help="such as http://127.0.0.1:8265"
    )
    submit.add_argument("--detach", "--no-wait", action="store_true", help="do not follow the job's log")
    submit.add_argument(
        "--env", action="append", default=[], metavar="NAME", help="pass this environment variable to the job"
    )
    actions = submit.add_mutually_exclusive_group()
    actions.add_argument("--list", action="store_true", help="list the sweeps' jobs")
    for name, text in (("logs", "follow a job's log"), ("stop", "stop a job"), ("fetch", "copy a job's results here")):
        actions.add_argument(f"--{name}", metavar="JOB", help=text)
    submit.add_argument("--to", type=Path, default=Path("fetched"), help="where --fetch puts them (default: ./fetched)")
    for parser in (launch, submit):
        parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="a=1,2 is an axis; see `sweeper list`")
        parser.add_argument("--fresh", action="store_true", help="run every trial again")

    doctor = command("doctor", "check this machine or a cluster, with a tiny trial on every kind of node")
    doctor.add_argument("cluster", nargs="?", metavar="ADDRESS", help="a head's host:port, or its dashboard's URL")
    doctor.add_argument("--address", help="the same")
    doctor.add_argument("--out", default="sweeps", help="the workspace to check (default: ./sweeps)")
    doctor.add_argument("--wait", type=float, default=600, metavar="SECONDS", help="for nodes (default: 600)")

    data = command("data", "fetch and describe a data set, or show how your own file is read")
    data.add_argument("data", help="a name or a path")
    command("list", "show the ablations, searches, models, data sets, presets and keys on offer")
    export = command("export", "write the model that was best on validation", of_sweep=True)
    export.add_argument("--cell", action="append", default=[], metavar="AXIS=VALUE", help="choose among the cells")
    export.add_argument("--to", "-o", type=Path, help="default: model/ in the sweep's folder")
    predict = command("predict", "adapt a model to a few labelled examples, and label texts")
    predict.add_argument("model", help="a folder written by `sweeper export`, or a hub encoder's name or folder")
    predict.add_argument(
        "texts", nargs="?", help="a table with a text column, or a .txt file with a text a line; labels are scored"
    )
    predict.add_argument("--support", type=Path, help="a table of labelled examples; a classifier has its own")
    predict.add_argument("--test", action="store_true", help="score the trial's test episodes again instead")
    for parser in (data, predict):
        parser.add_argument(
            "overrides", nargs="*", metavar="KEY=VALUE", help="such as data.text=COLUMN data.label=COLUMN"
        )
    return top, dict(group.choices)


@contextmanager
def _only_json(active: bool) -> Iterator[None]:
    """Whatever else writes to standard output, C code and child processes included, goes to standard error."""
    if not active:
        yield
        return
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a narrow locale must not cost the results their printing
        sys.stdout.reconfigure(errors="backslashreplace")
    top, commands = _parsers()
    words = list(sys.argv[1:] if argv is None else argv)
    if not words or words[0] not in commands:
        if words and not words[0].startswith("-"):
            hint = "Did you mean `sweeper launch …`?" if "=" in words[0] else nearest(words[0], commands)
            top.exit(REFUSED, f"sweeper: unknown command {redact(words[0])}. {hint}\n")
        top.parse_args(words or ["--help"])
    name, parser = words[0], commands[words[0]]
    if parser.get_default("out"):  # out=… works here as it does for a launch
        words = [f"--{word}" if word.startswith("out=") else word for word in words]
    arguments = parser.parse_intermixed_args(words[1:])
    module = _MODULES.get(name, name)
    with ExitStack() as afterwards:  # what a command leaves there ends once its answer is out
        afterwards.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        arguments.afterwards = afterwards
        return _answer(module, f"{name}_command", arguments)


def _answer(module: str, command: str, arguments: argparse.Namespace) -> int:
    try:
        with _only_json(arguments.json):
            code, result = getattr(importlib.import_module(f"sweeper.cli.{module}"), command)(arguments)
    except BrokenPipeError:
        return _reader_left()
    except (Refusal, OSError) as error:
        message = redact(
            str(error) if isinstance(error, Refusal) else f"{error.filename or 'A file'}: {error.strerror or error}."
        )
        print(f"sweeper: {message}", file=sys.stderr)
        code, result = REFUSED, {"status": "refused", "error": message}
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes.", file=sys.stderr)
        code, result = INTERRUPTED, {"status": "interrupted"}
    try:
        if arguments.json and result is not None:
            # JSON has no infinity, which a parameter may well be.
            print(json.dumps(json.loads(json.dumps(result, default=str), parse_constant=lambda name: str(float(name)))))
        sys.stdout.flush()
    except BrokenPipeError:
        return _reader_left()
    return int(code)


def _reader_left() -> int:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    return 1
