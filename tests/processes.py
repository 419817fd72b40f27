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
    code: int
    json: dict
    text: str

    @property
    def dir(self):
        return Path(self.json["dir"])

    @property
    def counts(self):
        return self.json["trials"]["ran"], self.json["trials"]["reused"]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found += [process] * (process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return found


class Command:
    count = 0

    def __init__(self, *words, prefix=(), env=None):
        Command.count += 1
        self.out, self.err = (Path(f"command{Command.count}.{name}").resolve() for name in ("out", "err"))
        with self.out.open("w") as out, self.err.open("w") as err:
            command = [*prefix, sys.executable, "-m", "sweeper", *map(str, words), "--json"]
            self.process = psutil.Popen(
                command, stdout=out, stderr=err, env=os.environ | (env or {}), start_new_session=True
            )

    def answer(self, expect=0, seconds=240):
        code = self.process.wait(seconds)
        assert code == expect, self.err.read_text()[-3000:]
        return Answer(code, json.loads(self.out.read_text()), self.err.read_text())
