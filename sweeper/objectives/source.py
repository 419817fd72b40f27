"""Where an objective's code is, how to load it in any process, and the hash that stands for it in trial keys."""

import importlib
import importlib.util
import inspect
import re
import sys
import traceback
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import cloudpickle

from sweeper import storage
from sweeper.errors import Refusal, nearest
from sweeper.objectives import closure, imports, output
from sweeper.objectives.command.objective import Command
from sweeper.objectives.snapshot import Snapshot
from sweeper.storage import expanded
from sweeper.trial import Objective

IN_PYTHON = "<python>"
_LATE_IMPORT = re.compile(rb"(?m)^[ \t]+(?:import|from) ((?:torch|pandas|scipy|sklearn|transformers)\b[\w.]*)")
MOST_KEPT = 1e6  # bytes; a larger file of a command is data, not code


@dataclass(frozen=True)
class Source:
    reference: str
    """`file.py:name` or `package.module:name`."""
    module: str
    attribute: str
    version: str
    code: Snapshot = field(default_factory=Snapshot)
    path: Path | None = None
    """The user's file that defines it; None for an installed module and for a notebook's function."""
    pickled: bytes | None = None
    """A function given in Python. It travels to workers this way, and is never stored."""
    given: Any = None
    doubt: str = ""
    """Why its results cannot be reused, if so."""
    command: Command | None = None

    @classmethod
    def of_command(cls, command: Command) -> "Source":
        name = Path(next(iter(command.keyed), command.template.words[0])).stem
        return cls("command", "", name, storage.digest(command.identity), command=command)

    @classmethod
    def of(cls, reference: str, origin: Path, code: Snapshot) -> "Source":
        target, _, attribute = reference.rpartition(":")
        if target == IN_PYTHON:
            raise Refusal(f"This sweep's objective is the function {attribute}, given to sweeper.run. Call that again.")
        if not target or not attribute.isidentifier():
            raise Refusal(f"objective={reference}: write file.py:function or package.module:function.")
        if target.partition(".")[0] == imports.PACKAGE.name and not target.endswith(".py"):
            return cls(reference, target, attribute, "", code)
        if target.endswith(".py"):
            path = (origin / expanded(target)).resolve()
            if not path.is_file():
                raise Refusal(f"objective={reference}: there is no file {path}.")
            root, module, reference = path.parent, "", f"{path}:{attribute}"
        else:
            path, root, module = *_find_module(target, origin), target
        if installed := bool(module and imports.installed(path)):
            files = imports.neighbours({path: root}, [root], code.read, module.partition(".")[0])
        else:
            files = code.take({path: root}, imports.user_roots(root))
        contents = {"" if f == path else f.relative_to(base).as_posix(): code.digest(f) for f, base in files.items()}
        return cls(
            reference, module, attribute, storage.digest([attribute, contents]), code, None if installed else path
        )

    @classmethod
    def of_callable(cls, given: Callable[..., Any] | Objective, code: Snapshot) -> "Source":
        function = (given.train or given.fit) if isinstance(given, Objective) else given
        name, home = getattr(function, "__name__", "objective").strip("<>"), getattr(function, "__module__", "") or ""
        file = closure.file_of(sys.modules.get(home))
        roots = imports.user_roots(file.parent if file else Path.cwd())
        found = closure.Fingerprint(given, home, roots)
        by_value = found.modules + ([sys.modules[home]] if file and home != "__main__" else [])
        pickled = closure.dumps(given, by_value)
        code.in_memory = [module.__name__ for module in by_value]
        parts = [found.digest, sorted(map(code.digest, code.take(found.files, roots)))]
        version = storage.digest([*parts, uuid.uuid4().hex] if found.doubt else parts)
        return cls(f"{IN_PYTHON}:{name}", "", name, version, code, file, pickled, given, found.doubt)

    @property
    def name(self) -> str:
        """The reference without its folder."""
        return self.reference.rpartition("/")[2]

    @property
    def users_own(self) -> bool:
        """Whether it is the user's Python code, which runs in sweeper's processes."""
        return bool(self.version) and self.command is None

    @property
    def place(self) -> str | None:
        """What stays the same when it is edited. A function in memory has that only if its file names it once."""
        if self.path is None or self.pickled is None:
            return str(self.path) if self.path else None
        names = [getattr(function, "__qualname__", "<>") for function in closure.functions(self.given)]
        text = self.path.read_bytes()
        once = all(name.isidentifier() and text.count(f"def {name}(".encode()) == 1 for name in names)
        return f"{self.path}:{','.join(names)}" if once else None

    def texts(self) -> dict[str, bytes]:
        """The code to keep with a sweep, by file name."""
        found: dict[str, bytes] = {}
        for name, file in self.command.keyed.items() if self.command else ():
            if file.is_file() and file.stat().st_size < MOST_KEPT:
                found[name.replace("../", "_/")] = file.read_bytes()
        for file, name in self.code.names().items():
            found[name if name not in found else f"{len(found)}/{name}"] = self.code.read(file)
        for function in closure.functions(self.given) if self.given else ():
            with suppress(OSError, TypeError):
                name = f"given_{self.attribute}.py"
                found[name] = found.get(name, b"") + inspect.getsource(function).encode()
        return found

    def late_imports(self) -> list[str]:
        """Large libraries that its functions import themselves, which would cost every trial seconds.

        None where the code touches the environment, since it may mean to do so before they are imported.
        """
        code = b"" if self.command or not self.users_own else b"\n".join(self.texts().values())
        found = [] if re.search(rb"environ|putenv", code) else _LATE_IMPORT.findall(code)
        return list(dict.fromkeys(name.decode() for name in found))

    def mirrored(self, folder: Path) -> "Source":
        return replace(self, code=self.code.mirrored(folder), path=self.path and storage.below(folder, self.path))

    @contextmanager
    def as_script(self) -> Iterator[None]:
        """Code that parses its command line must not be handed sweeper's."""
        before = sys.argv
        if self.users_own and self.given is None:
            sys.argv = [str(self.path or self.reference)]
        try:
            yield
        finally:
            sys.argv = before

    def load(self) -> Objective:
        try:
            with self.code.active(), self.as_script(), output.captured():
                found = self._find()
        except Refusal:
            raise
        except (Exception, SystemExit) as error:
            stack = traceback.extract_tb(error.__traceback__)
            frames = [frame for frame in stack if Path(frame.filename) in self.code.files]
            place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
            why = f"{type(error).__name__}: {error}"
            if isinstance(error, SystemExit) and any(Path(frame.filename).stem == "argparse" for frame in stack):
                why = 'it wants command-line arguments. Call parse_args under `if __name__ == "__main__":`.'
            raise Refusal(f"objective={self.reference} fails to import{place}: {why}") from None
        if isinstance(found, Objective):
            return found
        try:
            inspect.signature(found).bind("params", "trial")
        except (TypeError, ValueError):
            raise Refusal(f"objective={self.reference} must be a function of two arguments, (params, trial).") from None
        return Objective(train=found)

    def _find(self) -> Any:
        if self.command:
            return self.command.objective
        if self.pickled is not None:
            return self.given or cloudpickle.loads(self.pickled)
        module = self.code.load(self.path) if self.path and not self.module else importlib.import_module(self.module)
        if not hasattr(module, self.attribute):
            names = [
                name
                for name, value in vars(module).items()
                if inspect.isfunction(value) or isinstance(value, Objective)
            ]
            raise Refusal(f"objective={self.reference}: there is no {self.attribute}. {nearest(self.attribute, names)}")
        return getattr(module, self.attribute)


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
