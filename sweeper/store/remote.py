"""A workspace at an fsspec address. Work goes on in a local copy, and what cannot be made again is synchronised."""

import io
import json
import os
import re
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from sweeper import storage
from sweeper.errors import Refusal, cause, redact
from sweeper.locks import lock_at
from sweeper.records import decode
from sweeper.store.formats import MANIFEST

PUSH_SECONDS = 2.0
MAX_CPU_SHARE = 0.05  # a large ledger is slow to look through, so it is pushed less often
PARALLEL_TRANSFERS = 16
BLOCK_BYTES = 8 << 20  # of a file that is being copied, this much is in memory

_NOT_COPIED = re.compile(
    r"""
      (.*/)?\..*                                            # hidden files, such as locks
    | (mlartifacts|[^/]+/model)(/.*)?                       # what is large and can be made again
    | ledger/\d+/(weights|folders)(/.*)?
    | (mlflow|optuna)(\.[\w-]+)?\.db(-\w+)?                 # the views of the ledger
    """,
    re.VERBOSE,
)
_TRIAL_RECORD = re.compile(r"ledger/\d+/trials/\w+/\w+\.json")
_NEVER_CHANGES = re.compile(r"ledger/\d+/trials/.*")
_CHECKPOINT = re.compile(r"ledger/\d+/checkpoints/.*")


class Stamps(NamedTuple):
    """How a file looked on both sides when it was last copied."""

    local: list[int] | None = None
    remote: str | None = None


class RemoteWorkspace:
    """A workspace at an address, with its local copy. Files are named by their path within the workspace."""

    def __init__(self, address: str) -> None:
        import fsspec

        self.address = redact(address)
        self.local = storage.local_workspace(address)
        with self._refusing("reach"):
            self.files, root = fsspec.core.url_to_fs(address, use_listings_cache=False, skip_instance_cache=True)
        self.root = root.rstrip("/")
        self._stamps_file = self.local / ".copied.json"
        self._copied: dict[str, Stamps] = {}
        with suppress(OSError, ValueError):
            self._copied = decode(dict[str, Stamps], json.loads(self._stamps_file.read_bytes()))

    def try_out(self) -> None:
        """Refuse an address that cannot be written to."""
        with self._refusing("write to"):
            self._put(".probe", io.BytesIO())
            self.files.rm_file(f"{self.root}/.probe")

    def is_sweep(self) -> bool:
        """Return whether the address is that of one sweep's folder, rather than of a workspace."""
        with self._refusing("read"):
            return bool(self.files.isfile(f"{self.root}/{MANIFEST}"))

    def pull(self) -> None:
        """Download what is new or has changed there. A file that has changed here stays as it is."""
        with self._refusing("read"):
            stamps = self._remote_stamps()
            self._copied = {name: copied for name, copied in self._copied.items() if name in stamps}
            names = [name for name, stamp in stamps.items() if self._needs_download(name, stamp)]
            _transfer(lambda name: self._download(name, stamps[name]), names)
        if self.local.exists():
            self._save_stamps()

    def push(self) -> None:
        """Upload what is new or has changed here, and delete there the checkpoints that were deleted here."""
        with self._refusing("write to"):
            changed = [name for name in self._local_names() if self._has_changed_here(name)]
            _transfer(self._upload, changed)
            self._delete_dropped_checkpoints()
        if changed:
            self._save_stamps()

    @contextmanager
    def syncing(self, note: Callable[[str], None]) -> Iterator[None]:
        """Push before the block, every few seconds during it, and after it.

        If the first push fails, that is a refusal. If the last one fails, `note` is told.
        """
        self.push()
        ended = threading.Event()
        thread = threading.Thread(target=self._push_until, args=[ended], name="copy", daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
            try:
                self.push()
            except Refusal as refusal:
                note(f"{refusal} The results are in {self.local}, and the next launch here copies them.")

    def _push_until(self, ended: threading.Event) -> None:
        """Push again and again, whether or not it succeeds, until the event is set."""
        pause = PUSH_SECONDS
        while not ended.wait(pause):
            began = time.thread_time()
            with suppress(Refusal):
                self.push()
            pause = max(PUSH_SECONDS, (time.thread_time() - began) / MAX_CPU_SHARE)

    @contextmanager
    def _refusing(self, verb: str) -> Iterator[None]:
        """Turn any error into a refusal that says "Cannot VERB ADDRESS"."""
        try:
            yield
        except Exception as error:  # each file system has errors of its own
            remedy = "Check the address and its credentials, and that fsspec's package for it is installed."
            raise Refusal(f"Cannot {verb} {self.address} ({cause(error)}). {remedy}") from None

    def _local_names(self) -> Iterator[str]:
        """Yield the name of each local file that is synchronised."""
        for folder, subfolders, files in os.walk(self.local):
            relative = Path(folder).relative_to(self.local).as_posix()
            prefix = "" if relative == "." else f"{relative}/"
            subfolders[:] = [name for name in subfolders if not _NOT_COPIED.fullmatch(prefix + name)]
            for name in files:
                if not _NOT_COPIED.fullmatch(prefix + name):
                    yield prefix + name

    def _local_stamp(self, name: str) -> list[int] | None:
        """Return a local file's time and size, or None if there is no such file."""
        try:
            stat = (self.local / name).stat()
        except OSError:
            return None
        return [stat.st_mtime_ns, stat.st_size]

    def _remote_stamps(self) -> dict[str, str]:
        """Return, for each remote file that is synchronised, a hash of what the listing says of it."""
        stamps = {}
        for path, details in self.files.find(self.root, detail=True).items():
            name = path.removeprefix(self.root).lstrip("/")
            is_folder = not name or name.endswith("/")
            if not is_folder and not _NOT_COPIED.fullmatch(name):
                stamps[name] = storage.digest(str(sorted(details.items())))
        return stamps

    def _has_changed_here(self, name: str) -> bool:
        """Return whether a local file differs from what was last copied."""
        return self._local_stamp(name) != self._copied.get(name, Stamps()).local

    def _needs_download(self, name: str, remote_stamp: str) -> bool:
        """Return whether a remote file is missing here, or has changed only there."""
        if self._local_stamp(name) is None:
            return True
        if self._has_changed_here(name) or _NEVER_CHANGES.fullmatch(name):
            return False
        return remote_stamp != self._copied[name].remote

    def _download(self, name: str, remote_stamp: str) -> None:
        """Copy one file from there to here."""
        with suppress(FileNotFoundError):  # a checkpoint that a running sweep has just dropped
            with storage.replacing(self.local / name, durable=False) as file:
                self.files.get_file(f"{self.root}/{name}", file.name)
            self._copied[name] = Stamps(self._local_stamp(name), remote_stamp)

    def _upload(self, name: str) -> None:
        """Copy one file from here to there."""
        stamp = self._local_stamp(name)  # before reading, so that a write in between is copied next time
        try:
            file = (self.local / name).open("rb")
        except FileNotFoundError:
            return
        with file:
            self._put(name, file)
        self._copied[name] = Stamps(local=stamp)

    def _put(self, name: str, source: IO[bytes]) -> None:
        """Write one remote file."""
        path = f"{self.root}/{name}"
        if not self.files.async_impl:  # an object store has no folders, and would make a bucket
            self.files.makedirs(path.rpartition("/")[0], exist_ok=True)
        start = source.read(BLOCK_BYTES)
        if len(start) < BLOCK_BYTES:
            self.files.pipe_file(path, start)
            return
        with self.files.open(path, "wb", block_size=BLOCK_BYTES, autocommit=False) as target:
            target.write(start)
            shutil.copyfileobj(source, target)
        target.commit()  # only now does it replace the last checkpoint

    def _delete_dropped_checkpoints(self) -> None:
        """Delete the remote copies of checkpoints that no longer exist here."""
        for name in list(self._copied):
            if _CHECKPOINT.fullmatch(name) and self._local_stamp(name) is None:
                with suppress(FileNotFoundError, PermissionError):
                    self.files.rm_file(f"{self.root}/{name}")
                del self._copied[name]

    def _save_stamps(self) -> None:
        """Store what was copied, so that the next launch need not copy it again."""
        storage.write(self._stamps_file, json.dumps(self._copied), durable=False)


def _transfer(copy: Callable[[str], None], names: list[str]) -> None:
    """Copy files in parallel. Trials' records go last, so that a record that exists has its attachments."""
    records = [name for name in names if _TRIAL_RECORD.fullmatch(name)]
    others = [name for name in names if not _TRIAL_RECORD.fullmatch(name)]
    with ThreadPoolExecutor(PARALLEL_TRANSFERS) as pool:
        list(pool.map(copy, others))
        list(pool.map(copy, records))


def fetched(address: str) -> Path:
    """Update the local copy of the workspace or sweep at an address, and return its folder."""
    address = address.rstrip("/")
    remote = RemoteWorkspace(address)
    folder = remote.local
    if remote.is_sweep():
        workspace_address, _, sweep_name = address.rpartition("/")
        remote = RemoteWorkspace(workspace_address)
        folder = remote.local / sweep_name
    remote.local.parent.mkdir(parents=True, exist_ok=True)
    with lock_at(remote.local.with_suffix(".lock")):
        remote.pull()
    return folder
