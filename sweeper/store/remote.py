"""A workspace at an fsspec address. Work goes on in a local folder; what cannot be made again is copied both ways."""

import json
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from sweeper import storage
from sweeper.errors import Refusal, cause, redact
from sweeper.store.formats import MANIFEST

PUSH_SECONDS = 2.0
TRANSFERS = 16
_LEFT_OUT = re.compile(
    r"(.*/)?\..*|(mlartifacts|ledger/\d+/weights|[^/]+/model)(/.*)?|(mlflow|optuna)(\.[\w-]+)?\.db(-\w+)?"
)
_RECORD = re.compile(r"ledger/\d+/trials/\w+/\w+\.json")
_UNCHANGING = re.compile(r"ledger/\d+/trials/.*")
_CHECKPOINT = re.compile(r"ledger/\d+/checkpoints/.*")


class Remote:
    def __init__(self, address: str) -> None:
        import fsspec

        self.address, self.local = redact(address), storage.local_workspace(address)
        self._state = self.local / ".copied.json"
        with self._refusing("reach"):
            self.files, root = fsspec.core.url_to_fs(address, use_listings_cache=False, skip_instance_cache=True)
        self.root = root.rstrip("/")
        self.copied: dict[str, list[Any]] = {}
        """For each file, how it looked here and there when it was last copied."""
        with suppress(OSError, ValueError):
            self.copied = json.loads(self._state.read_bytes())

    @contextmanager
    def _refusing(self, verb: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each file system has errors of its own
            remedy = "Check the address and its credentials, and that fsspec's package for it is installed."
            raise Refusal(f"Cannot {verb} {self.address} ({cause(error)}). {remedy}") from None

    def _stamp(self, name: str) -> list[int] | None:
        with suppress(OSError):
            stat = os.stat(f"{self.local}/{name}")  # noqa: PTH116
            return [stat.st_mtime_ns, stat.st_size]
        return None

    def _each(self, copy: Callable[[str], None], names: list[str]) -> None:
        """Records go last: one that exists has its attachments."""
        with ThreadPoolExecutor(TRANSFERS) as pool:
            for records in (False, True):
                list(pool.map(copy, [name for name in names if bool(_RECORD.fullmatch(name)) == records]))

    def _remember(self) -> None:
        storage.write(self._state, json.dumps(self.copied), durable=False)

    def pull(self) -> None:
        """What has changed here since it was last copied stays as it is."""
        with self._refusing("read"):
            found = {
                name: storage.digest(str(sorted(about.items())))
                for path, about in self.files.find(self.root, detail=True).items()
                if (name := path.removeprefix(self.root).lstrip("/")) and not name.endswith("/")
                if not _LEFT_OUT.fullmatch(name)
            }

            def stale(name: str) -> bool:
                here, there = self.copied.get(name, (None, None))
                if (stamp := self._stamp(name)) is None:
                    return True
                return stamp == here and there != found[name] and not _UNCHANGING.fullmatch(name)

            def fetch(name: str) -> None:
                with suppress(FileNotFoundError):  # a checkpoint that a running sweep has just dropped
                    storage.write(self.local / name, self.files.cat_file(f"{self.root}/{name}"), durable=False)
                    self.copied[name] = [self._stamp(name), found[name]]

            self.copied = {name: stamps for name, stamps in self.copied.items() if name in found}
            self._each(fetch, list(filter(stale, found)))
        if self.local.exists():
            self._remember()

    def try_out(self) -> None:
        with self._refusing("write to"):
            self._put(".probe", b"")
            self.files.rm_file(f"{self.root}/.probe")

    def _put(self, name: str, content: bytes) -> None:
        if not self.files.async_impl:  # an object store has no folders, and would make a bucket
            self.files.makedirs(f"{self.root}/{name}".rpartition("/")[0], exist_ok=True)
        self.files.pipe_file(f"{self.root}/{name}", content)

    def _names(self) -> Iterable[str]:
        for folder, inside, names in os.walk(self.local):
            start = folder[len(str(self.local)) + 1 :]
            start += "/" * bool(start)
            inside[:] = [name for name in inside if not _LEFT_OUT.fullmatch(start + name)]
            yield from (start + name for name in names if not _LEFT_OUT.fullmatch(start + name))

    def push(self) -> None:
        def send(name: str) -> None:
            try:
                stamp, content = self._stamp(name), (self.local / name).read_bytes()
            except FileNotFoundError:
                return
            self._put(name, content)
            self.copied[name] = [stamp, None]

        with self._refusing("write to"):
            changed = [name for name in self._names() if self._stamp(name) != self.copied.get(name, [None])[0]]
            self._each(send, changed)
            for name in [name for name in self.copied if _CHECKPOINT.fullmatch(name) and not self._stamp(name)]:
                with suppress(FileNotFoundError, PermissionError):
                    self.files.rm_file(f"{self.root}/{name}")
                del self.copied[name]
        if changed:
            self._remember()

    @contextmanager
    def kept_current(self, note: Callable[[str], None]) -> Iterator[None]:
        """A store that refuses the first copy is refused. One that fails later only falls behind."""
        ended = threading.Event()

        def follow() -> None:
            pause = PUSH_SECONDS
            while not ended.wait(pause):
                began = time.thread_time()
                with suppress(Refusal):
                    self.push()
                pause = max(PUSH_SECONDS, 20 * (time.thread_time() - began))  # a large ledger is slow to look through

        self.push()
        (thread := threading.Thread(target=follow, name="copy", daemon=True)).start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
            try:
                self.push()
            except Refusal as refusal:
                note(f"{refusal} The results are in {self.local}, and the next launch here copies them.")


def fetched(address: str) -> Path:
    """The local folder of a workspace, or of a sweep in one, brought up to date."""
    remote, folder = Remote(address := address.rstrip("/")), ""
    with remote._refusing("read"):
        if remote.files.isfile(f"{remote.root}/{MANIFEST}"):
            address, _, folder = address.rpartition("/")
            remote = Remote(address)
    remote.local.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(remote.local.with_suffix(".lock")):
        remote.pull()
    return remote.local / folder
