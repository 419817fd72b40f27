"""Where an objective's code is, how to load it in any process, and the hash that stands for it in trial keys."""

import ast
import importlib
import importlib.util
import inspect
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sweeper import storage
from sweeper.errors import Refusal, nearest
from sweeper.plan import closure
from sweeper.trial import Objective

_PACKAGE = Path(__file__).parent.parent
_loaded: dict[Path, str] = {}


@dataclass(frozen=True)
class Source:
    reference: str
    """`file.py:name` or `package.module:name`."""
    module: str
    attribute: str
    version: str
    root: Path | None = None
    """The folder that the code and its neighbours are imported from; None for an installed module."""
    files: tuple[Path, ...] = ()
    pickled: bytes | None = None
    """A function given in Python. It travels to workers this way, and is never stored."""
    given: Any = None

    @classmethod
    def of(cls, reference: str, origin: Path) -> "Source":
        target, _, attribute = reference.rpartition(":")
        if not target or not attribute.isidentifier():
            raise Refusal(f"objective={reference}: write file.py:function or package.module:function.")
        if target.partition(".")[0] == _PACKAGE.name and not target.endswith(".py"):
            return cls(reference, target, attribute, "")
        if target.endswith(".py"):
            path = (origin / Path(target).expanduser()).resolve()
            if not path.is_file():
                raise Refusal(f"objective={reference}: there is no file {path}.")
            root, module, reference = path.parent, "", f"{path}:{attribute}"
        else:
            path, root, module = *_find_module(target, origin), target
        installed = closure.installed(path) and bool(module)
        files = neighbours([path], root, module.partition(".")[0] if installed else None)
        contents = {
            "" if file == path else file.relative_to(root).as_posix(): storage.content_digest(file) for file in files
        }
        version = storage.digest([attribute, contents])
        return cls(reference, module, attribute, version, None if installed else root, () if installed else files)

    @classmethod
    def of_callable(cls, given: Callable[..., Any] | Objective) -> "Source":
        function = (given.train or given.fit) if isinstance(given, Objective) else given
        name = getattr(function, "__name__", "objective").strip("<>")
        file = getattr(sys.modules.get(getattr(function, "__module__", "")), "__file__", None)
        home = Path(file).resolve() if file and Path(file).is_file() and not closure.installed(Path(file)) else None
        root = home.parent if home else Path.cwd()
        fingerprint, imported = closure.fingerprint(given, root)
        files = neighbours(imported, root, None)
        version = storage.digest([fingerprint, sorted(storage.content_digest(file) for file in files)])
        reference = f"{home}:{name}" if home else f"python:{name}"
        return cls(reference, "", name, version, root, files, closure.dumps(given), given)

    @property
    def name(self) -> str:
        """The reference without its folder."""
        return self.reference.rpartition("/")[2]

    def load(self) -> Objective:
        if self.root and str(self.root) not in sys.path[:1]:
            sys.path.insert(0, str(self.root))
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
            return self.given or closure.loads(self.pickled)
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
        for file in self.files:
            name = ".".join(file.relative_to(self.root or file.parent).with_suffix("").parts).removesuffix(".__init__")
            other = getattr(sys.modules.get(name), "__file__", None)
            if other and Path(other) != file and Path(other) in _loaded:
                del sys.modules[name]

    def _run_file(self) -> types.ModuleType:
        path = self.files[0]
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
    return path, path.parents[name.count(".") + (path.name == "__init__.py")]


def neighbours(start: list[Path], root: Path, only: str | None) -> tuple[Path, ...]:
    """`start`, then every file under `root` that they import, directly or not; with `only`, within that package."""
    found = dict.fromkeys(start)
    pending = list(start)
    while pending:
        file = pending.pop()
        try:
            tree = ast.parse(file.read_bytes(), file)
        except (SyntaxError, ValueError):
            continue  # importing it will say what is wrong
        package = file.parent.relative_to(root).parts if file.is_relative_to(root) else ()
        names = [package]
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                names += [tuple(alias.name.split(".")) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                base = package[: len(package) - node.level + 1] if node.level else ()
                names += [(*base, *filter(None, (node.module or "").split(".")), alias.name) for alias in node.names]
        for name in names:
            for path in closure.module_files(name, root) if only is None or name[:1] == (only,) else ():
                if path not in found:
                    found[path] = None
                    pending.append(path)
    return tuple(found)
