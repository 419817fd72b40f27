"""Run one command, and turn its outcome or its error into output and an exit status."""

import importlib
import io
import json
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stdout
from typing import Any

from sweeper.cli.parser import parse_arguments
from sweeper.errors import Refusal, redact

REFUSED = 2
INTERRUPTED = 130
STDOUT = 1
STDERR = 2


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, or that of this process, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a narrow locale must not keep results from being printed
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = parse_arguments(sys.argv[1:] if argv is None else argv)
    with _sigterm_as_interrupt(), ExitStack() as afterwards:
        # A command puts here what is to end only after its answer is out, such as the wait for MLflow.
        arguments.afterwards = afterwards
        try:
            status, answer = _run(arguments)
            if arguments.json and answer is not None:
                print(_as_json(answer))
            sys.stdout.flush()
        except BrokenPipeError:  # as under `| head`
            _discard_further_output()
            return 1
        return status


def _run(arguments: Namespace) -> tuple[int, Any]:
    """Run a command, and return its exit status and what `--json` prints. A user's mistake gets no traceback."""
    name = "import_runs" if arguments.command == "import" else arguments.command  # `import` cannot name a module.
    try:
        with _stdout_to_stderr() if arguments.json else nullcontext():
            module = importlib.import_module(f"sweeper.cli.{name}")  # only now, as some commands are slow to import
            status, answer = getattr(module, f"{arguments.command}_command")(arguments)
    except BrokenPipeError:
        raise
    except Refusal as refusal:
        return _refuse(str(refusal))
    except OSError as error:
        return _refuse(f"{error.filename or 'A file'}: {error.strerror or error}.")
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes.", file=sys.stderr)
        return INTERRUPTED, {"status": "interrupted"}
    return status, answer


def _refuse(reason: str) -> tuple[int, Any]:
    """Print why a command was refused, and return that as its outcome."""
    message = redact(reason)
    print(f"sweeper: {message}", file=sys.stderr)
    return REFUSED, {"status": "refused", "error": message}


def _as_json(answer: Any) -> str:
    """Return `answer` as strict JSON. That has no infinity or NaN, so these become the strings "inf" and "nan"."""
    lenient = json.dumps(answer, default=str)
    return json.dumps(json.loads(lenient, parse_constant=lambda constant: str(float(constant))))


@contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
    """Make SIGTERM raise KeyboardInterrupt, as Ctrl-C does."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Send to standard error whatever is written to standard output, by C code and child processes too."""
    sys.stdout.flush()
    saved = os.dup(STDOUT)
    os.dup2(STDERR, STDOUT)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, STDOUT)
        os.close(saved)


def _discard_further_output() -> None:
    """Point standard output at the null device, so that Python's last flush does not fail on a closed pipe."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), STDOUT)
