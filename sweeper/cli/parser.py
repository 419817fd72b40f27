"""The arguments of every command. Only the standard library is imported, so that `--help` answers at once."""

import os
import sys
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable, Sequence
from pathlib import Path

from sweeper.errors import nearest, redact

EXAMPLES = """examples:
  sweeper launch ablation=heads                     a preview, in minutes
  sweeper launch ablation=heads preset=paper        the published protocol
  sweeper launch model=bica learner=finetune,maml data=tickets.csv search=lr_steps
  sweeper launch command="python train.py --seed {seed}" metric=val_acc lr=0.01,0.1
  sweeper launch ablation=mine.yaml --dry-run"""


def parse_arguments(words: Sequence[str]) -> Namespace:
    """Return the parsed command line, with the command's name as `command`. Exit on `--help` or a usage error."""
    top, parsers = _build_parsers()
    if not words or words[0].startswith("-"):
        top.parse_args(words or ["--help"])  # this prints the help or an error, and exits
    name, *rest = words
    if name not in parsers:
        hint = "Did you mean `sweeper launch …`?" if "=" in name else nearest(name, parsers)
        print(f"sweeper: unknown command {redact(name)}. {hint}", file=sys.stderr)
        sys.exit(2)
    parser = parsers[name]
    if parser.get_default("out"):  # then out=… stands for --out=…, to match a launch
        rest = [f"--{word}" if word.startswith("out=") else word for word in rest]
    return parser.parse_intermixed_args(rest, Namespace(command=name))


def _build_parsers() -> tuple[ArgumentParser, dict[str, ArgumentParser]]:
    """Return the parser of `sweeper` itself, and that of each command by its name."""
    top = ArgumentParser(
        "sweeper",
        description="Fair, resumable ablations that say which differences are real.",
        epilog=EXAMPLES,
        formatter_class=RawDescriptionHelpFormatter,
    )
    commands = top.add_subparsers(dest="command", metavar="COMMAND")
    parsers = {}
    for name, (summary, add_arguments) in COMMANDS.items():
        parser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        parser.add_argument(
            "--json", action="store_true", help="print one JSON object on standard output, and nothing else"
        )
        add_arguments(parser)
        parsers[name] = parser
    return top, parsers


def _add_workspace(parser: ArgumentParser) -> None:
    """Add the option that names the workspace."""
    parser.add_argument("--out", default="sweeps", help="the workspace (default: ./sweeps)")


def _add_existing_sweep(parser: ArgumentParser) -> None:
    """Add the arguments that choose a sweep which has been launched."""
    parser.add_argument("sweep", nargs="?", help="a sweep's folder or name, or a workspace (default: the latest sweep)")
    _add_workspace(parser)


def _add_new_sweep(parser: ArgumentParser) -> None:
    """Add the arguments that describe a sweep to run."""
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="a=1,2 is an axis; see `sweeper list`")
    parser.add_argument("--fresh", action="store_true", help="run every trial again")


def _add_data_overrides(parser: ArgumentParser) -> None:
    """Add the overrides that say how a file of texts is read."""
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="such as data.text=COLUMN data.label=COLUMN")


def _add_launch_arguments(parser: ArgumentParser) -> None:
    parser.epilog = EXAMPLES
    parser.formatter_class = RawDescriptionHelpFormatter
    parser.add_argument("--dry-run", action="store_true", help="show the cells and what would run or be reused")
    parser.add_argument(
        "--estimate", action="store_true", help="a dry run that times a few steps and predicts time and memory"
    )
    parser.add_argument(
        "--keep-results", action="store_true", help="accept a command's changed files as harmless, and reuse what ran"
    )
    parser.add_argument("--trial", help="run this one trial again, inline, and record nothing; see `sweeper logs`")
    _add_new_sweep(parser)


def _add_status_arguments(parser: ArgumentParser) -> None:
    _add_existing_sweep(parser)
    parser.add_argument("--watch", action="store_true", help="follow a running sweep, with its table so far")


def _add_logs_arguments(parser: ArgumentParser) -> None:
    _add_existing_sweep(parser)
    parser.add_argument("--trial", help="such as cell0-seed1 (default: the first that failed)")


def _add_report_arguments(parser: ArgumentParser) -> None:
    _add_existing_sweep(parser)
    parser.add_argument("--rows", metavar="A,B", help="the axes down the side in the paper's table")
    parser.add_argument("--columns", metavar="A,B", help="the axes across the top in the paper's table")
    parser.add_argument("--scores", metavar="A,B", help="the scores shown in the paper's table")
    parser.add_argument("--digits", type=int, help="decimals in the paper's table")
    parser.add_argument("--tuned", action="store_true", help="add the tuned values to the paper's table")
    parser.add_argument(
        "--spread",
        choices=("interval", "sd"),
        default="interval",
        help="show half the 95%% interval, or the standard deviation, after ±",
    )
    parser.add_argument("--label", action="append", default=[], metavar="KEY=NAME", help="or KEY=VALUE=NAME")


def _add_ui_arguments(parser: ArgumentParser) -> None:
    _add_existing_sweep(parser)
    parser.add_argument("--port", type=int, help="default: 5000, if free")
    parser.add_argument("--cell", type=int, help="open on this cell's run")


def _add_compare_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("sweeps", nargs=2, metavar="SWEEP", help="before and after: a folder or a name each")
    parser.add_argument("--metric", help="default: the score that the second compares on")
    _add_workspace(parser)


def _add_import_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "overrides", nargs="*", metavar="ARGUMENT", help="runs.csv or mlflow:EXPERIMENT, then metric=acc axes=[a,b] …"
    )


def _add_submit_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--address", default=os.environ.get("RAY_API_SERVER_ADDRESS"), help="such as http://127.0.0.1:8265"
    )
    parser.add_argument("--detach", "--no-wait", action="store_true", help="do not follow the job's log")
    parser.add_argument(
        "--env", action="append", default=[], metavar="NAME", help="pass this environment variable to the job"
    )
    actions = parser.add_mutually_exclusive_group()
    actions.add_argument("--list", action="store_true", help="list the sweeps' jobs")
    actions.add_argument("--logs", metavar="JOB", help="follow a job's log")
    actions.add_argument("--stop", metavar="JOB", help="stop a job")
    actions.add_argument("--fetch", metavar="JOB", help="copy a job's results here")
    parser.add_argument("--to", type=Path, default=Path("fetched"), help="where --fetch puts them (default: ./fetched)")
    _add_new_sweep(parser)


def _add_doctor_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("cluster", nargs="?", metavar="ADDRESS", help="a head's host:port, or its dashboard's URL")
    parser.add_argument("--address", help="the same")
    parser.add_argument("--out", default="sweeps", help="the workspace to check (default: ./sweeps)")
    parser.add_argument("--wait", type=float, default=600, metavar="SECONDS", help="for nodes (default: 600)")


def _add_data_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", help="a name or a path")
    _add_data_overrides(parser)


def _add_no_arguments(parser: ArgumentParser) -> None:
    pass


def _add_export_arguments(parser: ArgumentParser) -> None:
    _add_existing_sweep(parser)
    parser.add_argument("--cell", action="append", default=[], metavar="AXIS=VALUE", help="choose among the cells")
    parser.add_argument("--to", "-o", type=Path, help="default: model/ in the sweep's folder")


def _add_predict_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", help="a folder written by `sweeper export`, or a hub encoder's name or folder")
    parser.add_argument(
        "texts", nargs="?", help="a table with a text column, or a .txt file with a text a line; labels are scored"
    )
    parser.add_argument("--support", type=Path, help="a table of labelled examples; a classifier has its own")
    parser.add_argument("--test", action="store_true", help="score the trial's test episodes again instead")
    abstaining = parser.add_mutually_exclusive_group()
    abstaining.add_argument(
        "--min-accuracy", type=float, metavar="SHARE", help="answer only at scores that are this often right, as 0.9"
    )
    abstaining.add_argument("--min-score", type=float, metavar="SCORE", help="give no label below this score")
    parser.add_argument(
        "--held-out", type=Path, help="labelled texts for --min-accuracy; by default the examples, each in turn"
    )
    _add_data_overrides(parser)


COMMANDS: dict[str, tuple[str, Callable[[ArgumentParser], None]]] = {
    "launch": ("run a sweep, or what is missing of it", _add_launch_arguments),
    "status": ("show the progress of sweeps", _add_status_arguments),
    "logs": ("show a failed trial's log, and how to run that trial again", _add_logs_arguments),
    "report": ("write a sweep's report, also while it runs", _add_report_arguments),
    "ui": ("open the MLflow UI on a sweep", _add_ui_arguments),
    "compare": ("pair two sweeps by cell and seed, and say what moved", _add_compare_arguments),
    "import": ("make a sweep of runs from a CSV file or an MLflow experiment", _add_import_arguments),
    "submit": ("run a sweep on a Ray cluster through the Jobs API", _add_submit_arguments),
    "doctor": ("check this machine or a cluster, with a tiny trial on every kind of node", _add_doctor_arguments),
    "data": ("fetch and describe a data set, or show how your own file is read", _add_data_arguments),
    "list": ("show the ablations, searches, models, data sets, presets and keys on offer", _add_no_arguments),
    "export": ("write the model that was best on validation", _add_export_arguments),
    "predict": ("adapt a model to a few labelled examples, and label texts", _add_predict_arguments),
}
"""This maps each command to its summary, and to the function that adds its arguments."""
