"""Snapshots and hashes of the files that a command depends on: its project, and every other path that it names."""

import copy
import os
import re
import shutil
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

from sweeper import credentials, storage
from sweeper.errors import Refusal
from sweeper.objectives.command import content, paths, scratch
from sweeper.objectives.command.listing import MAX_FILES, TooManyFiles, is_below
from sweeper.objectives.command.paths import absolute
from sweeper.objectives.command.relevance import Relevance, counts_when_named
from sweeper.objectives.command.tree import Tree

Digests = dict[str, str]
"""This maps each file's name to its hash."""
Accepted = dict[str, dict[str, dict[str, str]]]
"""For each part of a project and each of its files, this maps a hash to the earlier one that it counts as."""

ABSENT = ""  # This is the hash of a file that is not there.
ARCHIVE = "<archive> "
LINKED = "<linked> "
"""Among a trial's parameters, a tree's archive and its large parts go by names that start with these."""
_CONFIG_FOLDER = re.compile(r"(?i)(^|/)(conf\w*|cfgs?|settings)/")


@dataclass(frozen=True)
class Surroundings:
    """Where a command runs, and what lies there without being part of its project."""

    folder: Path
    shared: list[str]
    """Trials use these paths as they are. They are neither copied, keyed nor watched."""
    workspace: list[str]
    """The same holds for these paths of the sweep's own, except for what the command names in them."""
    is_sweep: Callable[[Path], bool]
    """This tells whether a file describes a sweep."""


class Project:
    """The driver's snapshots of a command's files, and their hashes.

    The hashes are grouped into parts. Every trial depends on the `common` parts, and on those that its parameters name.
    """

    def __init__(self, surroundings: Surroundings, scripts: Sequence[Path], words: Sequence[str]) -> None:
        """Take the snapshot of the project of a command with these words, which runs these scripts."""
        self.folder = surroundings.folder
        self.trees: list[Tree] = []
        self.parts: dict[str, Digests] = {}
        self.accepted: Accepted = {}
        self._shared = surroundings.shared
        self._excluded = [*surroundings.shared, *surroundings.workspace, *_outputs_of_this_launch()]
        self._trees_of_parts: dict[str, Tree] = {}
        self._digests: dict[tuple[str, str], str] = {}
        self._parts_of_words: dict[str, list[str]] = {}
        self.scratch = scratch.named(scratch.private_root())
        """This temporary folder holds the archives, and the workers' copies between trials."""
        weakref.finalize(self, _remove, self.scratch, scratch.create(self.scratch), os.getpid())

        trees = [self._take(root) for root in paths.project_roots(self.folder, scripts)]
        self._relevance = Relevance(self.folder, trees, scripts, surroundings.is_sweep)
        self.common = [self._add_part(tree.layout.root, tree, self._relevance.may_matter) for tree in trees]
        for script in scripts:
            if not any(tree.holds(str(script)) for tree in trees):
                self.common += self.parts_named_by(str(paths.package_of(script)))
        inline_code = [word for word in words if " " in word and not word.startswith(("/", "-"))]  # as after `sh -c`
        code_with_paths = "\n".join([*self._add_spelt_paths(scripts), *inline_code])
        for tree in trees:
            tree.layout.is_reached_directly = paths.leads_to(tree.layout.root, code_with_paths)
            tree.seal()

    @property
    def secrets(self) -> set[str]:
        """Return the credentials in the files that have been read."""
        return {secret for tree in self.trees for secret in tree.secrets}

    def parts_named_by(self, word: str) -> list[str]:
        """Return the parts for the files that a word names, as a path, a pattern, or the stem of several files."""
        if word not in self._parts_of_words:
            named = paths.named_by(self.folder, word)
            self._parts_of_words[word] = [part for path in named if (part := self._part_at(path))]
        return self._parts_of_words[word]

    def digest(self, part: str) -> str:
        """Return the hash that stands for a part in keys."""
        memo = (part, repr(self.accepted.get(part)))
        if memo not in self._digests:
            self._digests[memo] = storage.digest(self.as_keyed(part))
        return self._digests[memo]

    def as_keyed(self, part: str) -> Digests:
        """Return the hashes of a part's files. A file whose change was accepted has the hash that it had before."""
        digests = dict(self.parts[part])
        for name, earlier in self.accepted.get(part, {}).items():
            present = digests.get(name, ABSENT)
            digests[name] = earlier.get(present, present)
        return {name: digest for name, digest in digests.items() if digest != ABSENT}

    def state(self) -> dict[str, Digests]:
        """Return the hashes that keys are made of, by part."""
        return {part: self.as_keyed(part) for part in self.parts}

    def changes_since(self, earlier: Mapping[str, Digests]) -> list[str]:
        """Return the files that differ from an earlier state, in the parts that both have, as named from the folder."""
        changed = [absolute(self.folder, f"{part}/{name}") for part, name in self._differing(earlier)]
        return [os.path.relpath(path, self.folder) if self.trees[0].holds(path) else path for path in changed]

    def accepting(self, earlier: Mapping[str, Digests]) -> Accepted:
        """Return the accepted changes under which the project counts as it was in an earlier state."""
        accepted = copy.deepcopy(self.accepted)
        for part, name in self._differing(earlier):
            present = self.parts[part].get(name, ABSENT)
            accepted.setdefault(part, {}).setdefault(name, {})[present] = earlier[part].get(name, ABSENT)
        return accepted

    def accepted_files(self) -> list[str]:
        """Return the files that count as they were before a change."""
        return self.changes_since(self.parts)

    def _differing(self, other: Mapping[str, Digests]) -> list[tuple[str, str]]:
        """Return the part and the name of each file that is keyed differently in another state."""
        differing = []
        for part in self.parts.keys() & other.keys():
            own = self.as_keyed(part)
            differing += [(part, name) for name in own.keys() | other[part] if own.get(name) != other[part].get(name)]
        return sorted(differing)

    def sent_with(self, parts: Iterable[str]) -> dict[str, Path]:
        """Return what a trial on another machine needs for these parts: their trees' archives, and what those link."""
        files = {}
        for tree in dict.fromkeys(self._trees_of_parts[part] for part in parts):
            root = Path(tree.layout.root)
            files[f"{ARCHIVE}{root}"] = tree.archive
            if not tree.layout.is_reached_directly or tree.layout.copied:
                tops = {root.joinpath(*Path(path).relative_to(root).parts[:1]) for path in tree.layout.linked}
                files |= {f"{LINKED}{top}": top for top in sorted(tops)}
        return files

    def is_large_and_elsewhere(self, part: str) -> bool:
        """Return whether a part lies outside the project, and is not copied whole."""
        tree = self._trees_of_parts[part]
        return tree is not self.trees[0] and bool(tree.layout.linked)

    def paths_in(self, parts: Iterable[str]) -> list[Path]:
        """Return the files and linked folders of some parts."""
        found = (Path(absolute(self.folder, part), name) for part in parts for name in self.parts[part])
        return list(dict.fromkeys(found))

    def file_digests(self) -> dict[Path, str]:
        """Return the hash of each keyed file and linked folder, as it is now."""
        return {
            Path(absolute(self.folder, part), name): digest
            for part, digests in self.parts.items()
            for name, digest in digests.items()
        }

    def sources(self) -> dict[Path, str]:
        """Return the text of each keyed file of code or configuration."""
        texts = {path: text for tree in self.trees for path, text in tree.sources.items()}
        return {path: texts[str(path)] for path in self.paths_in(self.parts) if str(path) in texts}

    def _take(self, root: str, copies: bool = True) -> Tree:
        """Take the snapshot of a file or folder, without the trees that lie in it."""
        excluded = [*self._excluded, str(self.scratch.parent), *(tree.layout.root for tree in self.trees)]
        if paths.is_too_wide(root):  # The hidden files of a home folder are other programs'.
            excluded += map(str, Path(root).glob(".*"))
        try:
            tree = Tree(root, self.scratch / f"{len(self.trees)}.zip", excluded, copies)
        except TooManyFiles:
            raise Refusal(
                f"{root} holds more than {MAX_FILES:,} files, too many to check after each trial. List its large "
                "folders under command.shared, or run the command in its own folder with command.cwd."
            ) from None
        self.trees.append(tree)
        credentials.remember(tree.secrets)
        return tree

    def _add_part(self, path: str, tree: Tree, counts: Callable[[str, str], bool]) -> str:
        """Make a part of those files at or below a path that count, and return its name."""
        is_near = is_below(path, self.trees[0].layout.root)
        part = os.path.relpath(path, self.folder) if is_near else path
        below = (file for file in tree.digests if is_below(file, path))
        self.parts[part] = {file[len(path) + 1 :]: tree.digests[file] for file in below if counts(file, path)}
        self._trees_of_parts[part] = tree
        return part

    def _part_at(self, path: str, copies: bool = True) -> str | None:
        """Return the part for a named path, taking a snapshot if it lies in none, or None if it is shared."""
        if any(is_below(path, shared) for shared in self._shared) or path in self._excluded:
            return None
        if not any(tree.holds(path) for tree in self.trees) and not is_below(path, str(self.folder.parent)):
            path = os.path.realpath(path)  # It may be another name for a place in the project.
        for part in self.parts:
            if absolute(self.folder, part) == path:
                return part
        for tree in self.trees:
            if tree.holds(path):
                return self._add_named_part(path, tree)
        if paths.belongs_to_machine(path):
            return None
        tree = self._take(path, copies)
        tree.layout.is_reached_directly = not copies
        tree.seal()
        return self._add_part(path, tree, counts_when_named)

    def _add_named_part(self, path: str, tree: Tree) -> str:
        """Return the part for a named path in a tree. It has only the files that the tree's own part leaves out."""
        whole = next(part for part, other in self._trees_of_parts.items() if other is tree)
        if whole not in self.common:
            return whole
        keyed = self.parts[whole]
        start = len(tree.layout.root) + 1
        below = [file for file in tree.digests if is_below(file, path) and file[start:] not in keyed]
        left_out = {file for file in below if counts_when_named(file, path)}
        if not left_out or path == str(self.folder):
            return whole
        return self._add_part(path, tree, lambda file, _: file in left_out)

    def _add_spelt_paths(self, scripts: Sequence[Path]) -> list[str]:
        """Key the outside paths that scripts and configuration spell out, and return the code that was searched."""
        texts = {}
        for tree in self.trees:
            for path, code in tree.code.items():
                relative = os.path.relpath(path, self.folder)
                is_near = "/" not in relative or bool(_CONFIG_FOLDER.search(relative))
                if Path(path) in scripts or (
                    path.endswith(content.CONFIGS) and is_near and self._relevance.may_matter(path, "/")
                ):
                    texts[path] = code
        for file, code in texts.items():
            for path, is_relative in paths.spelt_in(file, code, self.folder):
                if any(tree.holds(path) for tree in self.trees):
                    continue
                if part := self._part_at(path, copies=is_relative):
                    self.common.append(part)
        return list(texts.values())


def _outputs_of_this_launch() -> list[str]:
    """Return the files that this process is writing, such as its redirected output, or that a `tee` beside it is."""
    outputs: list[str] = []
    with suppress(psutil.Error, OSError):
        this = psutil.Process()
        parent = this.parent()
        siblings = [process for process in (parent.children() if parent else []) if process.name() == "tee"]
        outputs += [file.path for file in this.open_files() if file.fd in (1, 2) or "w" in getattr(file, "mode", "")]
        outputs += [file.path for process in siblings for file in process.open_files()]
    return outputs


def _remove(folder: Path, lock: IO[bytes], process_id: int) -> None:
    """Delete a launch's archives and its workers' copies, unless this is only a fork of the process that made them."""
    if os.getpid() == process_id:
        shutil.rmtree(folder, ignore_errors=True)
        lock.close()
        with suppress(OSError):
            folder.parent.rmdir()
