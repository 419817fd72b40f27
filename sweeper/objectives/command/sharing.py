"""Noticing that a trial has changed something that it shares with other trials and with the user."""

import fcntl
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from sweeper.objectives.command import content
from sweeper.objectives.command.listing import Listing, Stamp, differences, listing_of
from sweeper.objectives.command.tree import Layout
from sweeper.objectives.command.working_folder import local_path
from sweeper.objectives.inputs import InputChanged

MAX_GUARDED_FILES = 200
_IF_HARMLESS = "If trials may share it, as they may a cache, list it or its folder under command.shared."


class Watch:
    """Follows the original of one tree on one machine."""

    def __init__(self, layout: Layout, downloaded: Mapping[str, str], has_original: bool) -> None:
        """Unless this machine `has_original`, only the large parts are followed, at their `downloaded` places."""
        self._layout = layout
        self._linked = {local_path(path, downloaded) for path in layout.linked}
        self._roots = [layout.root] if has_original else sorted(self._linked)
        self._listings: list[Listing] = []
        self._stamps = layout.stamps if has_original else self._look()
        self._changed_last_time: set[str] = set()
        self.models = [path for path in self._stamps if path.endswith(content.MODELS) and self._is_linked(path)]
        """These models of the user's are linked, not copied."""

    def check(self) -> None:
        """Raise `InputChanged` if a linked file has changed, or if trials seem to write into the user's own folder.

        The user may edit that folder while a sweep runs, since trials have their copies. So a change there is put down
        to a trial only if the code spells out the way to it, or if the same data changes during trial after trial.
        """
        if self._listings and all(listing.is_current() for listing in self._listings):
            self._changed_last_time = set()
            return
        stamps = self._look()
        changed = differences(self._stamps, stamps)
        listings, self._listings = self._listings, []  # If this raises, so will the next check.
        for path in changed:
            if self._is_linked(path):
                raise InputChanged(
                    f"{path} changed while the sweep ran. Trials share it, since it is too large to copy or is named "
                    "by its whole path in the code. Let the program write elsewhere, such as to {dir}. "
                    f"{_IF_HARMLESS}"
                )
            if self._is_written_by_trials(path):
                raise InputChanged(
                    f"{path} changed while trials ran. If the program writes there by its whole path, trials see each "
                    f"other's files: give it a relative path. {_IF_HARMLESS}"
                )
        self._listings = listings
        self._stamps = stamps
        self._changed_last_time = set(changed)

    def _look(self) -> dict[str, Stamp]:
        """Return how the files look now."""
        self._listings = [listing_of(root, self._layout.excluded) for root in self._roots]
        return {path: stamp for listing in self._listings for path, stamp in listing.files.items()}

    def _is_linked(self, path: str) -> bool:
        """Return whether a file is linked, or lies in a folder that is."""
        return path in self._linked or any(str(parent) in self._linked for parent in Path(path).parents)

    def _is_written_by_trials(self, path: str) -> bool:
        """Return whether a change in the user's folder is a trial's doing."""
        relative = path[len(self._layout.root) + 1 :]
        if path.endswith(content.SCRIPTS) or content.is_readme(path) or content.may_be_for_readers(relative):
            return False
        changes_again = path in self._changed_last_time and not path.endswith(content.CONFIGS)
        return self._layout.is_reached_directly or changes_again


@contextmanager
def guarding(paths: Iterable[str]) -> Iterator[Callable[[], None]]:
    """Hold up whoever opens one of these files for writing, and yield a function that raises if someone has.

    The caller can so end a program before it overwrites a model of the user's. This takes Linux's leases.
    """
    leases: dict[int, str] = {}

    def check() -> None:
        for descriptor, path in leases.items():
            if fcntl.fcntl(descriptor, fcntl.F_GETLEASE) != fcntl.F_RDLCK:
                raise InputChanged(
                    f"{path} was about to be overwritten. It is too large to copy for each trial. Move it out of the "
                    "project, or let the program save under another name."
                )

    guarded = []
    if sys.platform == "linux":  # Other systems have no leases.
        guarded = list(paths)[:MAX_GUARDED_FILES]
    with ExitStack() as stack:
        for path in guarded:
            with suppress(OSError):  # It is someone else's, or its file system has no leases.
                descriptor = os.open(path, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # The usual signal would end this process.
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
                leases[descriptor] = path
        yield check
