"""The user's code as it was read once. It is what gets hashed, imported, sent to workers and kept with the sweep."""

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


class _Loader(SourceFileLoader):
    """It also passes cached bytecode by, which is trusted by size and second and so can outlive a quick edit."""

    def __init__(self, name: str, path: Path, content: bytes) -> None:
        super().__init__(name, str(path))
        self.content = content

    def get_code(self, fullname: str) -> types.CodeType:
        return compile(self.content, self.path, "exec", dont_inherit=True)


def _loader_of(module: Any) -> _Loader | None:
    loader = getattr(module, "__dict__", {}).get("__loader__")
    return loader if isinstance(loader, _Loader) else None


@dataclass(eq=False)
class Snapshot:
    """While it is active it is an import hook. Modules keep their own `__file__`, so what lies beside them is found."""

    files: imports.Files = field(default_factory=dict)
    contents: dict[Path, bytes] = field(default_factory=dict)
    in_memory: Collection[str] = ()
    """Modules that were hashed as they are in this process, and so stay."""
    unforeseen: dict[str, str] = field(default_factory=dict)
    """The user's files that were imported though no import statement names them, each with its hash."""
    _modules: dict[str, Path] = field(default_factory=dict)

    def read(self, path: Path) -> bytes:
        if path not in self.contents:
            self.contents[path] = path.read_bytes()
        return self.contents[path]

    def digest(self, path: Path) -> str:
        return storage.bytes_digest(self.read(path))

    def take(self, start: imports.Files, roots: Sequence[Path]) -> imports.Files:
        """Add files and those that they import. Returns all of these, `start` first."""
        found = imports.neighbours(start, roots, self.read)
        earlier = {name: file for name, file in self._modules.items() if file not in found}
        for file, root in found.items():
            name = imports.module_name(file, root)
            if name in earlier and file not in start and self.read(file) != self.read(earlier[name]):
                raise Refusal(f"{earlier[name]} and {file} would both be imported as {name}. Rename one of them.")
            self._modules.setdefault(name, file)
        if found.keys() - self.files.keys():
            self.files |= found
            if self in sys.meta_path:
                self._prepare()
        return found

    def names(self) -> dict[Path, str]:
        """Each file's place below the folder that it is imported from."""
        return {file: file.relative_to(root).as_posix() for file, root in self.files.items()}

    def mirrored(self, folder: Path) -> "Snapshot":
        """Written below `folder`, for a machine that lacks the files."""
        for file in self.files:
            storage.write(storage.below(folder, file), self.read(file), durable=False)
        return replace(
            self,
            files={storage.below(folder, file): storage.below(folder, root) for file, root in self.files.items()},
            contents={storage.below(folder, file): content for file, content in self.contents.items()},
            _modules={name: storage.below(folder, file) for name, file in self._modules.items()},
        )

    def load(self, path: Path, named: bool = True) -> types.ModuleType:
        """If `named`, under its own name where that is free, so that pickles and child processes find it."""
        name, holder = path.stem, getattr(sys.modules.get(path.stem), "__file__", None)
        free = name not in sys.modules or (holder == str(path) and _loader_of(sys.modules[name]))
        if not (named and free and name.isidentifier() and self._modules.get(name) == path):
            name = f"sweeper_code_{storage.digest([str(path), self.digest(path)])}"
            self._modules[name] = path
        return importlib.import_module(name)

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        if name in sys.builtin_module_names:
            return None
        file = self._modules.get(name)
        if file is None:
            found = PathFinder.find_spec(name, path) if self.files else None
            file = Path((found and found.origin) or "")
            if not self._users_own(file):
                return None
            if file not in self.files:
                self.unforeseen[str(file)] = self.digest(file)
        return spec_from_file_location(name, file, loader=_Loader(name, file, self.read(file)))

    def _users_own(self, file: Path) -> bool:
        """Libraries write modules of their own into hidden folders."""
        if file.suffix != ".py" or imports.installed(file):
            return False
        below = [file.relative_to(root) for root in {*self.files.values(), Path.cwd()} if file.is_relative_to(root)]
        return any(not any(part.startswith(".") for part in path.parts) for path in below)

    def forget(self) -> None:
        """The next import runs the files again."""
        for name in [name for name, module in list(sys.modules.items()) if _loader_of(module)]:
            if name not in self.in_memory:
                del sys.modules[name]

    def _prepare(self) -> None:
        """A long-lived process, such as a notebook's, may hold modules from before an edit, or of another folder."""
        for root in map(str, reversed(dict.fromkeys(self.files.values()))):
            _added.update([root] * (root not in sys.path))
            sys.path[:] = [root, *(entry for entry in sys.path if entry != root)]
        importlib.invalidate_caches()
        held = [loader for module in list(sys.modules.values()) if (loader := _loader_of(module))]
        if any(
            Path(loader.path) not in self.files or self.read(Path(loader.path)) != loader.content for loader in held
        ):
            self.forget()
        for name in self._modules.keys() - {*self.in_memory, "__main__"}:
            module = sys.modules.get(name)
            if (file := getattr(module, "__file__", None)) and not (
                _loader_of(module) or imports.installed(Path(file))
            ):
                _set_aside.setdefault(name, sys.modules.pop(name))

    def activate(self) -> None:
        sys.meta_path.insert(0, self)
        if self.files:
            self._prepare()

    @contextmanager
    def active(self) -> Iterator[None]:
        if self in sys.meta_path:
            yield
            return
        self.activate()
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            sys.modules.update(_set_aside)
            sys.path[:] = [entry for entry in sys.path if entry not in _added]
            _set_aside.clear()
            _added.clear()


_set_aside: dict[str, types.ModuleType] = {}
"""What the calling program had imported itself, and gets back."""
_added: set[str] = set()


def current() -> Snapshot:
    """That of the sweep being planned or run; outside one, a new one."""
    return next((finder for finder in sys.meta_path if isinstance(finder, Snapshot)), None) or Snapshot()
