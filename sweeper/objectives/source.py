"""Where an objective's code is, how to load it in any process, and the hash that stands for it in trial keys."""

import importlib
import importlib.util
import inspect
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cloudpickle

from sweeper import storage
from sweeper.errors import Refusal, nearest
from sweeper.objectives import closure, imports
from sweeper.storage import expanded
from sweeper.trial import Objective

IN_PYTHON = "<python>"
_PACKAGE = Path(__file__).parent.parent
_loaded: dict[Path, str] = {}


@dataclass(frozen=True)
class Source:
    reference: str
    """`file.py:name` or `package.module:name`."""
    module: str
    attribute: str
    version: str
    files: imports.Files = field(default_factory=dict)
    """The code and the neighbours that it imports, its own file first; empty for an installed module."""
    pickled: bytes | None = None
    """A function given in Python. It travels to workers this way, and is never stored."""
    given: Any = None

    @classmethod
    def of(cls, reference: str, origin: Path) -> "Source":
        target, _, attribute = reference.rpartition(":")
        if target == IN_PYTHON:
            raise Refusal(f"This sweep's objective is the function {attribute}, given to sweeper.run. Call that again.")
        if not target or not attribute.isidentifier():
            raise Refusal(f"objective={reference}: write file.py:function or package.module:function.")
        if target.partition(".")[0] == _PACKAGE.name and not target.endswith(".py"):
            return cls(reference, target, attribute, "")
        if target.endswith(".py"):
            path = (origin / expanded(target)).resolve()
            if not path.is_file():
                raise Refusal(f"objective={reference}: there is no file {path}.")
            root, module, reference = path.parent, "", f"{path}:{attribute}"
        else:
            path, root, module = *_find_module(target, origin), target
        if module and imports.installed(path):
            files, shipped = imports.neighbours({path: root}, [root], module.partition(".")[0]), False
        else:
            files, shipped = imports.neighbours({path: root}, imports.user_roots(root)), True
        contents = {"" if file == path else name: storage.content_digest(file) for file, name in _names(files).items()}
        return cls(reference, module, attribute, storage.digest([attribute, contents]), files if shipped else {})

    @classmethod
    def of_callable(cls, given: Callable[..., Any] | Objective) -> "Source":
        function = (given.train or given.fit) if isinstance(given, Objective) else given
        name, home = getattr(function, "__name__", "objective").strip("<>"), getattr(function, "__module__", "") or ""
        file = closure.file_of(sys.modules.get(home))
        roots = imports.user_roots(file.parent if file else Path.cwd())
        found = closure.Fingerprint(given, home, roots)
        files = imports.neighbours(found.files, roots)
        version = storage.digest([found.digest, sorted(map(storage.content_digest, files))])
        by_value = found.modules + ([sys.modules[home]] if file and home != "__main__" else [])
        return cls(f"{IN_PYTHON}:{name}", "", name, version, files, closure.dumps(given, by_value), given)

    @property
    def names(self) -> dict[Path, str]:
        return _names(self.files)

    @property
    def name(self) -> str:
        """The reference without its folder."""
        return self.reference.rpartition("/")[2]

    def load(self) -> Objective:
        for root in map(str, reversed(dict.fromkeys(self.files.values()))):
            sys.path[:] = [root, *(entry for entry in sys.path if entry != root)]
        try:
            with fresh_bytecode(), redirect_stdout(sys.stderr):
                found = self._find()
        except Refusal:
            raise
        except (Exception, SystemExit) as error:
            frames = [f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename) in self.files]
            place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
            raise Refusal(
                f"objective={self.reference} fails to import{place}: {type(error).__name__}: {error}"
            ) from None
        if isinstance(found, Objective):
            return found
        try:
            inspect.signature(found).bind("params", "trial")
        except (TypeError, ValueError):
            raise Refusal(f"objective={self.reference} must be a function of two arguments, (params, trial).") from None
        return Objective(train=found)

    def _find(self) -> Any:
        if self.pickled is not None:
            return self.given or cloudpickle.loads(self.pickled)
        # A long-lived process, such as a notebook's, must not run what it imported before an edit.
        if any(_loaded.get(file, self.version) != self.version for file in self.files):
            stale = {str(file) for file in self.files}
            for name in [
                name
                for name, module in list(sys.modules.items())
                if getattr(module, "__dict__", {}).get("__file__") in stale
            ]:
                del sys.modules[name]
        self._evict_namesakes()
        _loaded.update(dict.fromkeys(self.files, self.version))
        importlib.invalidate_caches()
        module = importlib.import_module(self.module) if self.module else self._run_file()
        if not hasattr(module, self.attribute):
            names = [
                name
                for name, value in vars(module).items()
                if inspect.isfunction(value) or isinstance(value, Objective)
            ]
            raise Refusal(f"objective={self.reference}: there is no {self.attribute}. {nearest(self.attribute, names)}")
        return getattr(module, self.attribute)

    def _evict_namesakes(self) -> None:
        """Another objective's `helpers.py` may have been imported under the same name."""
        for file, relative in self.names.items():
            name = relative.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
            other = getattr(sys.modules.get(name), "__file__", None)
            if other and Path(other) != file and Path(other) in _loaded:
                del sys.modules[name]

    def _run_file(self) -> types.ModuleType:
        path = next(iter(self.files))
        name = f"sweeper_objective_{self.version}"
        if getattr(sys.modules.get(name), "__file__", None) != str(path):
            module = sys.modules[name] = types.ModuleType(name)
            module.__file__ = str(path)
            try:
                exec(compile(path.read_bytes(), path, "exec"), vars(module))
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]


@contextmanager
def fresh_bytecode() -> Iterator[None]:
    """Cached bytecode is trusted by size and second, so it can outlive a quick edit that the key does notice."""
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = before


def _find_module(name: str, origin: Path) -> tuple[Path, Path]:
    """A module's file, and the folder that it is imported from."""
    for root in (origin, Path.cwd(), *(Path(entry).resolve() for entry in sys.path)):
        base = root.joinpath(*name.split("."))
        for path in (base.with_suffix(".py"), base / "__init__.py"):
            if path.is_file():
                return path, root
    try:
        spec = importlib.util.find_spec(name)  # an editable install is found by a hook, not on the path
    except (ImportError, ValueError):
        spec = None
    if spec is None or not spec.origin or not spec.origin.endswith(".py"):
        raise Refusal(
            f"objective: there is no module {name}. Install it, or name its file as path/to/file.py:function."
        )
    path = Path(spec.origin)
    return path, imports.root_of(path, name)


def _names(files: imports.Files) -> dict[Path, str]:
    return {file: file.relative_to(root).as_posix() for file, root in files.items()}
