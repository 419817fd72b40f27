"""The files that a command's results depend on: its project, and every other path that it names."""

import copy
import functools
import glob
import json
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

from sweeper import credentials, storage
from sweeper.errors import Refusal
from sweeper.objectives import imports
from sweeper.objectives.command import content, scratch
from sweeper.objectives.command.listing import MAX_FILES, TooManyFiles, is_below
from sweeper.objectives.command.tree import Tree

Digests = dict[str, str]
"""This maps each file's name to its hash."""
Accepted = dict[str, dict[str, dict[str, str]]]
"""For each part of a project and each of its files, this maps a hash to the earlier one that it counts as."""

ABSENT = ""  # This is the hash of a file that is not there.
ARCHIVE = "<archive> "
LINKED = "<linked> "
"""Among a trial's parameters, a tree's archive and its large parts go by names that start with these."""
EXPORT_MARKER = "trial.json"
MAX_MATCHES = 20
"""If a pattern matches more files than this, their common folder is keyed instead."""

_OF_THE_SYSTEM = re.compile(
    r"/(dev(?!/shm/.)|proc|sys|run|etc|s?bin|lib\w*|usr(/local)?/(s?bin|lib\w*|cuda[^/]*))(/|$)"
)
_SPELT_PATH = re.compile(r"""(?<![\w:/.})\]*<-])(?:\.\./|~/|/)[\w.@+-][\w.@+/-]*+""")
_CONFIG_FOLDER = re.compile(r"(?i)(^|/)(conf\w*|cfgs?|settings)/")
_SAVING_A_PLOT = re.compile(
    r"(?:savefig|imsave|imwrite|save_image|write_image|write_html|ggsave)\("
    r"(?:(?:join|Path|format|str)\([^()\n]*\)|[^()\n])*+"
)
"""This matches a call that saves a plot, up to its end or to the first inner call that does more than build a path."""
_ORDINARY_VARIABLES = ("PWD", "OLDPWD", "HOME", "PATH", "PYTHONPATH", "TMPDIR", "VIRTUAL_ENV", "_")


def absolute(folder: Path, word: str) -> str:
    """Return the path that a word would name as seen from a folder."""
    return os.path.normpath(folder / storage.expanded(word))


def is_too_wide(path: str) -> bool:
    """Return whether a folder is the home or the temporary folder, or lies above one."""
    return any(is_below(os.path.realpath(wide), path) for wide in (Path.home(), tempfile.gettempdir(), "/tmp"))


def belongs_to_machine(path: str) -> bool:
    """Return whether a path is the system's, an environment's or a download cache's, which all trials share."""
    file = Path(path)
    is_program = file.parent.name == "bin" and file.suffix not in content.SCRIPTS and os.access(file, os.X_OK)
    is_cached = is_below(path, os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"))
    is_downloaded = is_cached and bool({"huggingface", "torch"} & set(file.parts))
    return (
        is_program or is_downloaded or bool(_OF_THE_SYSTEM.match(path)) or imports.installed(file) or is_too_wide(path)
    )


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

        trees = [self._take(root) for root in _roots(self.folder, scripts)]
        code = {path: text for tree in trees for path, text in tree.code.items()}
        specs = {path for path in code if path.endswith((".yaml", ".yml")) and surroundings.is_sweep(Path(path))}
        reports = {path for tree in trees for path in tree.reports}
        users_code = _users_code(code, leaving_out=specs | reports)
        self._is_in_code = functools.cache(users_code.__contains__)
        self._sweep_files = reports | _unread_specs(specs, scripts, code) | self._unread_exports(code, users_code)
        """These files describe sweeps, or came out of them."""

        self.common = [self._add_part(tree.layout.root, tree, self._may_matter) for tree in trees]
        for script in scripts:
            if not any(tree.holds(str(script)) for tree in trees):
                self.common += self.parts_named_by(str(_package_of(script)))
        inline_code = [word for word in words if " " in word and not word.startswith(("/", "-"))]  # as after `sh -c`
        code_with_paths = "\n".join([*self._add_spelt_paths(scripts), *inline_code])
        for tree in trees:
            tree.layout.is_reached_directly = _leads_to(tree.layout.root, code_with_paths)
            tree.seal()

    @property
    def secrets(self) -> set[str]:
        """Return the credentials in the files that have been read."""
        return {secret for tree in self.trees for secret in tree.secrets}

    def parts_named_by(self, word: str) -> list[str]:
        """Return the parts for the files that a word names, as a path, a pattern, or the stem of several files."""
        if word not in self._parts_of_words:
            paths = _paths_named_by(self.folder, word)
            self._parts_of_words[word] = [part for path in paths if (part := self._part_at(path))]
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
        paths = [absolute(self.folder, f"{part}/{name}") for part, name in self._differing(earlier)]
        return [os.path.relpath(path, self.folder) if self.trees[0].holds(path) else path for path in paths]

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
        paths = (Path(absolute(self.folder, part), name) for part in parts for name in self.parts[part])
        return list(dict.fromkeys(paths))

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
        if is_too_wide(root):  # The hidden files of a home folder are other programs'.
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

    def _unread_exports(self, code: Mapping[str, str], users_code: str) -> set[str]:
        """Return the files of the folders that `sweeper export` has written, unless the user's code names those.

        An export's description never counts, since it names its sweep and so would differ after each launch.
        """
        files: set[str] = set()
        for path, text in code.items():
            export = Path(path).parent
            if not _marks_an_export(path, text) or is_below(str(self.folder), str(export)):
                continue
            files.add(path)
            if not re.search(_as_a_path(export.name), users_code):
                files.update(file for tree in self.trees for file in tree.digests if is_below(file, str(export)))
        return files

    def _may_matter(self, path: str, root: str) -> bool:
        """Return whether a file of the project may change a result, though nothing on the command line names it."""
        name = os.path.split(path)[1]
        if content.is_readme(name) or name in (".gitignore", ".gitattributes"):
            return False
        if credentials.is_credential_file(name) and not name.startswith(".env"):  # That may hold settings too.
            return False
        if path in self._sweep_files:  # If these were keyed, raising `seeds` in a spec would rerun every trial.
            return False
        start = str(self.folder) if is_below(path, str(self.folder)) else root
        relative = path[len(start) :].lstrip("/")
        return not content.may_be_for_readers(relative) or content.is_mentioned(relative, self._is_in_code)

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
        if belongs_to_machine(path):
            return None
        tree = self._take(path, copies)
        tree.layout.is_reached_directly = not copies
        tree.seal()
        return self._add_part(path, tree, _counts_when_named)

    def _add_named_part(self, path: str, tree: Tree) -> str:
        """Return the part for a named path in a tree. It has only the files that the tree's own part leaves out."""
        whole = next(part for part, other in self._trees_of_parts.items() if other is tree)
        if whole not in self.common:
            return whole
        keyed = self.parts[whole]
        start = len(tree.layout.root) + 1
        below = [file for file in tree.digests if is_below(file, path) and file[start:] not in keyed]
        left_out = {file for file in below if _counts_when_named(file, path)}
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
                    path.endswith(content.CONFIGS) and is_near and self._may_matter(path, "/")
                ):
                    texts[path] = code
        for file, code in texts.items():
            for word in dict.fromkeys(_SPELT_PATH.findall(code)):
                path = absolute(self.folder, word)
                is_relative = word.startswith(".")
                is_temporary = not is_relative and file.endswith(content.SCRIPTS) and is_below(path, "/tmp")
                is_outside = not any(tree.holds(path) for tree in self.trees) and not is_below(str(self.folder), path)
                is_specific = is_relative or path.count("/") > 1  # A lone `/data` is mostly the end of a longer path.
                if not is_outside or not is_specific or is_temporary or not os.path.exists(path):  # noqa: PTH110
                    continue
                if part := self._part_at(path, copies=is_relative):
                    self.common.append(part)
        return list(texts.values())


def _counts_when_named(file: str, named: str) -> bool:
    """Return whether a file at or below a named path is keyed. Credentials never are, and a README only by name."""
    name = os.path.split(file)[1]
    return not credentials.is_credential_file(name) and (file == named or not content.is_readme(name))


def _roots(folder: Path, scripts: Sequence[Path]) -> list[str]:
    """Return the project's folders: the command's, or the git repository around it, and those of scripts elsewhere."""
    starts = [folder]
    if scripts and not is_too_wide(str(scripts[0].parent)):
        starts.append(scripts[0].parent)
    roots = []
    for start in starts:
        above = [parent for parent in (start, *start.parents) if not is_too_wide(str(parent))]
        roots.append(str(next((parent for parent in above if (parent / ".git").exists()), start)))
    return [root for root in dict.fromkeys(roots) if not any(is_below(root, other) for other in set(roots) - {root})]


def _users_code(code: Mapping[str, str], leaving_out: set[str]) -> str:
    """Return the code and configuration in which a file's name may mean that a trial reads that file."""
    texts = [text for path, text in code.items() if path not in leaving_out and Path(path).name != EXPORT_MARKER]
    return _SAVING_A_PLOT.sub("", "\n".join(texts))


def _unread_specs(specs: set[str], scripts: Sequence[Path], code: Mapping[str, str]) -> set[str]:
    """Return those of the files that describe sweeps whose names the command's scripts do not hold."""
    code_of_scripts = "\n".join(code.get(str(script), "") for script in scripts)
    return {path for path in specs if Path(path).name not in code_of_scripts}


def _as_a_path(name: str) -> str:
    """Return a pattern for a folder's name where code or configuration uses it as a path."""
    name = re.escape(name)
    return rf"""{name}/|["'/]{name}["']"""


def _marks_an_export(path: str, text: str) -> bool:
    """Return whether a file is the description that `sweeper export` puts into its folder."""
    if Path(path).name != EXPORT_MARKER:
        return False
    try:
        description = json.loads(text)
    except ValueError:
        return False
    return isinstance(description, dict) and {"format", "sweep", "seed"} <= description.keys()


def _package_of(script: Path) -> Path:
    """Return the outermost Python package that a file lies in, or else the file."""
    while (script.parent / "__init__.py").is_file() and script.parent != script:
        script = script.parent
    return script


def _paths_named_by(folder: Path, word: str) -> list[str]:
    """Return the existing paths that a word names. `data/corpus` names `data/corpus.en` if there is nothing else."""
    if not word or "\0" in word or len(word) > 4096:
        return []
    path = absolute(folder, word)
    if os.path.exists(path):  # noqa: PTH110
        return [path]
    if "/" not in word and not glob.has_magic(word):
        return []
    pattern = absolute(Path(glob.escape(str(folder))), word)
    matches = sorted(glob.glob(pattern if glob.has_magic(word) else f"{pattern}.*", recursive=True))  # noqa: PTH207
    return [os.path.commonpath(matches)] if len(matches) > MAX_MATCHES else matches


def _leads_to(root: str, code: str) -> bool:
    """Return whether code spells out a folder's path, or the name of a variable that holds a path in it."""
    home = str(Path.home())
    spellings = [root, f"~{root.removeprefix(home)}"] if is_below(root, home) else [root]
    for name, value in os.environ.items():
        if name not in _ORDINARY_VARIABLES and is_below(value, root):
            spellings.append(name)
    return any(re.search(rf"{re.escape(spelling)}(?![\w-])", code) for spelling in spellings)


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
