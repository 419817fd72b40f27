"""The product's commands as processes of their own."""

import json
import os
import socket
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass
class Answer:
    """What a command gave back: its exit status, its `--json` output, and its standard error."""

    code: int
    json: dict
    text: str

    @property
    def dir(self):
        """The sweep's folder."""
        return Path(self.json["dir"])

    @property
    def counts(self):
        """The numbers of trials that ran and that were reused."""
        return self.json["trials"]["ran"], self.json["trials"]["reused"]


def wait_for(condition, seconds=120):
    """Call a function until it returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return found


def free_port():
    """Return a port on loopback that nothing listens on."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def alive(processes):
    """Return those of the processes that still run."""
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


class Command:
    """`python -m sweeper WORDS --json`, started in a session of its own, with its output going to files."""

    count = 0

    def __init__(self, *words, prefix=(), env=None, stdin=None):
        Command.count += 1
        self.out = Path(f"command{Command.count}.out").resolve()
        self.err = Path(f"command{Command.count}.err").resolve()
        with self.out.open("w") as out, self.err.open("w") as err:
            command = [*prefix, sys.executable, "-m", "sweeper", *map(str, words), "--json"]
            self.process = psutil.Popen(
                command, stdin=stdin, stdout=out, stderr=err, env=os.environ | (env or {}), start_new_session=True
            )

    def answer(self, expect=0, seconds=240):
        """Wait for the command to end, check its exit status, and return its `Answer`."""
        code = self.process.wait(seconds)
        assert code == expect, self.err.read_text()[-3000:]
        return Answer(code, json.loads(self.out.read_text()), self.err.read_text())
