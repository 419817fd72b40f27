"""The user's code, read once. That copy is what gets hashed, imported, sent to workers and kept with the sweep."""

import importlib
import sys
import types
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import Any

from sweeper import storage
from sweeper.errors import Refusal
from sweeper.objectives import imports

# What an active snapshot has changed in this process, and undoes afterwards.
_hidden_modules: dict[str, types.ModuleType] = {}
_added_to_path: set[str] = set()


class _SnapshotLoader(SourceFileLoader):
    """Run a module from given bytes. Cached bytecode is ignored, since it can outlive an edit within a second."""

    def __init__(self, name: str, path: Path, content: bytes) -> None:
        super().__init__(name, str(path))
        self.content = content

    def get_code(self, fullname: str) -> types.CodeType:
        """Return the compiled module."""
        return compile(self.content, self.path, "exec", dont_inherit=True)


@dataclass(eq=False)
class Snapshot:
    """The content of the user's files, and an import hook that imports that content instead of what is on disk.

    Modules keep their own `__file__`, so they still find what lies beside them.
    """

    files: imports.Files = field(default_factory=dict)
    contents: dict[Path, bytes] = field(default_factory=dict)
    in_memory: Collection[str] = ()
    """These modules were hashed as they are in this process, and so are never imported again."""
    unkeyed_imports: dict[str, str] = field(default_factory=dict)
    """This holds the hash of each of the user's files that was imported though no import statement names it."""
    _file_of_module: dict[str, Path] = field(default_factory=dict)

    def read(self, path: Path) -> bytes:
        """Return a file's content as it was when this was first asked."""
        if path not in self.contents:
            self.contents[path] = path.read_bytes()
        return self.contents[path]

    def digest(self, path: Path) -> str:
        """Return the hash of what `read` returns."""
        return storage.bytes_digest(self.read(path))

    def take(self, start: imports.Files, roots: Sequence[Path]) -> imports.Files:
        """Add some files and all that they import from `roots`. Return all of these, `start` first."""
        found = imports.with_imports(start, roots, self.read)
        for file, root in found.items():
            name = imports.module_name(file, root)
            earlier = self._file_of_module.setdefault(name, file)
            if earlier not in found and file not in start and self.read(file) != self.read(earlier):
                raise Refusal(f"{earlier} and {file} would both be imported as {name}. Rename one of them.")
        if found.keys() - self.files.keys():
            self.files |= found
            if self in sys.meta_path:
                self._prepare_process()
        return found

    def names(self) -> dict[Path, str]:
        """Return each file's path relative to the folder that it is imported from."""
        return {file: file.relative_to(root).as_posix() for file, root in self.files.items()}

    def mirrored(self, folder: Path) -> "Snapshot":
        """Write the files below a folder, for a machine that lacks them, and return a snapshot of those copies."""
        for file in self.files:
            storage.write(storage.below(folder, file), self.read(file), durable=False)
        return replace(
            self,
            files={storage.below(folder, file): storage.below(folder, root) for file, root in self.files.items()},
            contents={storage.below(folder, file): content for file, content in self.contents.items()},
            _file_of_module={name: storage.below(folder, file) for name, file in self._file_of_module.items()},
        )

    def load(self, path: Path, named: bool = True) -> types.ModuleType:
        """Import one of the files while the snapshot is active.

        If `named`, it keeps its own name where that is free, so that pickles and child processes find it.
        """
        if named and self._can_keep_name(path):
            return importlib.import_module(path.stem)
        name = f"sweeper_code_{storage.digest([str(path), self.digest(path)])}"
        self._file_of_module[name] = path
        return importlib.import_module(name)

    def forget(self) -> None:
        """Unload the modules that came from a snapshot, so that the next import runs them again."""
        for name in _loaded_from_snapshots():
            if name not in self.in_memory:
                del sys.modules[name]

    def activate(self) -> None:
        """Install the import hook for the rest of this process's life."""
        sys.meta_path.insert(0, self)
        if self.files:
            self._prepare_process()

    @contextmanager
    def active(self) -> Iterator[None]:
        """Install the import hook for the length of the block, and then give the program its own modules back."""
        if self in sys.meta_path:
            yield
            return
        self.activate()
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            sys.modules.update(_hidden_modules)
            sys.path[:] = [entry for entry in sys.path if entry not in _added_to_path]
            _hidden_modules.clear()
            _added_to_path.clear()

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        """Tell Python's import system how to load one of the user's modules. Return None for any other."""
        if name in sys.builtin_module_names:
            return None
        file = self._file_of_module.get(name) or self._find_on_path(name, path)
        if file is None:
            return None
        return spec_from_file_location(name, file, loader=_SnapshotLoader(name, file, self.read(file)))

    def _find_on_path(self, name: str, path: Sequence[str] | None) -> Path | None:
        """Return the file that Python would import if it is the user's, and note it if the snapshot lacks it."""
        if not self.files:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or not spec.origin or not self._is_users_own(Path(spec.origin)):
            return None
        file = Path(spec.origin)
        if file not in self.files:
            self.unkeyed_imports[str(file)] = self.digest(file)
        return file

    def _is_users_own(self, file: Path) -> bool:
        """Return whether a module lies in the user's folders. Hidden ones are where libraries write their own."""
        if file.suffix != ".py" or imports.installed(file):
            return False
        for root in {*self.files.values(), Path.cwd()}:
            if file.is_relative_to(root) and not any(part.startswith(".") for part in file.relative_to(root).parts):
                return True
        return False

    def _can_keep_name(self, path: Path) -> bool:
        """Return whether importing a file's stem would give this snapshot's copy of that file."""
        name = path.stem
        if not name.isidentifier() or self._file_of_module.get(name) != path:
            return False
        if name not in sys.modules:
            return True
        module = sys.modules[name]
        return getattr(module, "__file__", None) == str(path) and _snapshot_loader(module) is not None

    def _prepare_process(self) -> None:
        """Make imports find this snapshot. A notebook's process may hold modules from before an edit."""
        self._put_roots_first()
        importlib.invalidate_caches()
        if not all(self._holds(loader) for loader in _loaded_from_snapshots().values()):
            self.forget()
        self._hide_ordinary_imports()

    def _put_roots_first(self) -> None:
        """Move the folders that the files are imported from to the front of `sys.path`."""
        roots = [str(root) for root in dict.fromkeys(self.files.values())]
        _added_to_path.update(root for root in roots if root not in sys.path)
        sys.path[:] = roots + [entry for entry in sys.path if entry not in roots]

    def _holds(self, loader: _SnapshotLoader) -> bool:
        """Return whether a module was loaded from the same file and content as this snapshot has."""
        file = Path(loader.path)
        return file in self.files and self.read(file) == loader.content

    def _hide_ordinary_imports(self) -> None:
        """Take out of `sys.modules` those of our modules that the calling program has imported from disk itself."""
        for name in self._file_of_module.keys() - {*self.in_memory, "__main__"}:
            module = sys.modules.get(name)
            file = getattr(module, "__file__", None)
            if file and _snapshot_loader(module) is None and not imports.installed(Path(file)):
                _hidden_modules.setdefault(name, sys.modules.pop(name))


def current() -> Snapshot:
    """Return the snapshot of the sweep that is being planned or run, or a new one if there is none."""
    for finder in sys.meta_path:
        if isinstance(finder, Snapshot):
            return finder
    return Snapshot()


def _snapshot_loader(module: Any) -> _SnapshotLoader | None:
    """Return a module's loader if the module came from a snapshot."""
    loader = getattr(module, "__dict__", {}).get("__loader__")  # `getattr` could wake a lazy module
    return loader if isinstance(loader, _SnapshotLoader) else None


def _loaded_from_snapshots() -> dict[str, _SnapshotLoader]:
    """Return the loaders of the imported modules that came from any snapshot, by the modules' names."""
    loaders = {name: _snapshot_loader(module) for name, module in list(sys.modules.items())}
    return {name: loader for name, loader in loaders.items() if loader is not None}
