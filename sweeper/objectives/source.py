"""Where an objective's code is, how to load it in any process, and the hash that stands for it in trial keys."""

import functools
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

from sweeper import credentials, storage
from sweeper.errors import Refusal, nearest
from sweeper.objectives import closure, imports, output
from sweeper.objectives.command.objective import Command
from sweeper.objectives.fingerprint import Fingerprint
from sweeper.objectives.snapshot import Snapshot
from sweeper.trial import Checked, Context, Objective, Params

IN_PYTHON = "<python>"
"""In the reference of a function that was given to `sweeper.run`, this takes the place of the file."""
_INDENTED_IMPORT = re.compile(rb"(?m)^[ \t]+(?:import|from) ((?:torch|pandas|scipy|sklearn|transformers)\b[\w.]*)")


@dataclass(frozen=True)
class Source:
    """An objective before it is loaded: a function in a file or module, a function in memory, or a command."""

    reference: str
    """This is `file.py:name`, `package.module:name`, `<python>:name` or `command`."""
    module: str
    """This is the module's dotted name if the reference gives one, and is empty otherwise."""
    attribute: str
    version: str
    """This is the hash of the code. It is empty for a built-in objective, which declares its own version."""
    code: Snapshot = field(default_factory=Snapshot)
    path: Path | None = None
    """This is the user's file that defines the objective. An installed module and a notebook have none."""
    pickled: bytes | None = None
    """A function in memory travels to workers as these bytes, which are never stored."""
    given: Any = None
    """This is the function in memory itself."""
    why_not_reusable: str = ""
    """This says why the objective's results cannot be reused, if they cannot."""
    command: Command | None = None
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    """This says what each `{secret:NAME}` in a function's parameters stands for."""

    @classmethod
    def of(cls, reference: str, origin: Path, code: Snapshot) -> "Source":
        """Return the source that `objective=` names. A relative path starts from the folder `origin`."""
        target, _, attribute = reference.rpartition(":")
        if target == IN_PYTHON:
            raise Refusal(f"This sweep's objective is the function {attribute}, given to sweeper.run. Call that again.")
        if not target or not attribute.isidentifier():
            raise Refusal(f"objective={reference}: write file.py:function or package.module:function.")
        if target.endswith(".py"):
            path = (origin / storage.expanded(target)).resolve()
            if not path.is_file():
                raise Refusal(f"objective={reference}: there is no file {path}.")
            return cls._of_file(path, attribute, code)
        return cls._of_module(target, attribute, origin, code)

    @classmethod
    def _of_file(cls, path: Path, attribute: str, code: Snapshot) -> "Source":
        """Return the source of `file.py:name`."""
        files = code.take({path: path.parent}, imports.user_roots(path.parent))
        return cls(f"{path}:{attribute}", "", attribute, _hash_of_files(attribute, path, files, code), code, path)

    @classmethod
    def _of_module(cls, module: str, attribute: str, origin: Path, code: Snapshot) -> "Source":
        """Return the source of `package.module:name`."""
        reference = f"{module}:{attribute}"
        package = module.partition(".")[0]
        if package == imports.PACKAGE.name:
            return cls(reference, module, attribute, "", code)
        path, root = _find_module(module, origin)
        if imports.installed(path):  # it is hashed, but imported from where it is installed
            files = imports.with_imports({path: root}, [root], code.read, package)
            return cls(reference, module, attribute, _hash_of_files(attribute, path, files, code), code)
        files = code.take({path: root}, imports.user_roots(root))
        return cls(reference, module, attribute, _hash_of_files(attribute, path, files, code), code, path)

    @classmethod
    def of_callable(cls, given: Callable[..., Any] | Objective, code: Snapshot) -> "Source":
        """Return the source of a function or an `Objective` that was given to `sweeper.run`."""
        function = (given.train or given.fit) if isinstance(given, Objective) else given
        name = getattr(function, "__name__", "objective").strip("<>")
        home = getattr(function, "__module__", "") or ""
        file = closure.file_of(sys.modules.get(home))
        roots = imports.user_roots(file.parent if file else Path.cwd())
        fingerprint = Fingerprint(given, home, roots)

        modules = list(fingerprint.modules)
        if file and home != "__main__":
            modules.append(sys.modules[home])
        pickled = closure.dumps(given, by_value=modules)
        code.in_memory = [module.__name__ for module in modules]

        files = code.take(fingerprint.files, roots)
        hashed = [fingerprint.digest, sorted(code.digest(path) for path in files)]
        if fingerprint.why_not_reusable:
            hashed.append(uuid.uuid4().hex)  # so that no result is ever reused
        version = storage.digest(hashed)
        return cls(f"{IN_PYTHON}:{name}", "", name, version, code, file, pickled, given, fingerprint.why_not_reusable)

    @classmethod
    def of_command(cls, command: Command) -> "Source":
        """Return the source of a command. It is named after its script, or else after its program."""
        return cls("command", "", command.name, storage.digest(command.identity), command=command)

    @property
    def name(self) -> str:
        """Return the reference without its folder."""
        return self.reference.rpartition("/")[2]

    @property
    def is_user_code(self) -> bool:
        """Return whether this is the user's Python code, rather than a built-in objective or a command."""
        return bool(self.version) and self.command is None

    @property
    def place(self) -> str | None:
        """Return what identifies the objective through edits, or None if nothing does.

        That is its file. For a function in memory it is its file and name, provided that the file defines that once.
        """
        if self.path is None:
            return None
        if self.pickled is None:
            return str(self.path)
        names = [getattr(function, "__qualname__", "") for function in closure.functions(self.given)]
        text = self.path.read_bytes()
        if all(name.isidentifier() and text.count(f"def {name}(".encode()) == 1 for name in names):
            return f"{self.path}:{','.join(names)}"
        return None

    def texts(self) -> dict[str, bytes]:
        """Return the code to keep with a sweep, by file name."""
        texts = self.command.texts() if self.command else {}
        for file, name in self.code.names().items():
            unique_name = f"{len(texts)}/{name}" if name in texts else name
            texts[unique_name] = self.code.read(file)
        if self.given:
            name = f"given_{self.attribute}.py"
            for function in closure.functions(self.given):
                with suppress(OSError, TypeError):  # Python may not have its source
                    texts[name] = texts.get(name, b"") + inspect.getsource(function).encode()
        return texts

    def late_imports(self) -> list[str]:
        """Return the large libraries that the user's functions import inside themselves, to be imported ahead."""
        if not self.is_user_code:
            return []
        code = b"\n".join(self.texts().values())
        if re.search(rb"environ|putenv", code):  # it may mean to set variables before they are imported
            return []
        return list(dict.fromkeys(name.decode() for name in _INDENTED_IMPORT.findall(code)))

    def mirrored(self, folder: Path) -> "Source":
        """Write the code below a folder, for a machine that lacks it, and return the source of that copy."""
        path = storage.below(folder, self.path) if self.path else None
        return replace(self, code=self.code.mirrored(folder), path=path)

    @contextmanager
    def as_script(self) -> Iterator[None]:
        """Hide sweeper's command line for the length of the block, since the user's code may parse `sys.argv`."""
        before = sys.argv
        if self.is_user_code and self.given is None:
            sys.argv = [str(self.path or self.reference)]
        try:
            yield
        finally:
            sys.argv = before

    def load(self) -> Objective:
        """Import the objective and return it. A plain function is wrapped in an `Objective`."""
        try:
            with self.code.active(), self.as_script(), output.sent_to_stderr():
                loaded = self._import()
        except Refusal:
            raise
        except (Exception, SystemExit) as error:
            raise Refusal(self._explain_failed_import(error)) from None
        if isinstance(loaded, Objective):
            return self.revealing(loaded)
        try:
            inspect.signature(loaded).bind("params", "trial")
        except (TypeError, ValueError):
            raise Refusal(f"objective={self.reference} must be a function of two arguments, (params, trial).") from None
        return self.revealing(Objective(train=loaded))

    def revealing(self, objective: Objective) -> Objective:
        """Return an objective whose trials get the credentials that the placeholders in their parameters stand for."""
        if not self.secrets:
            return objective
        credentials.remember(self.secrets.values())
        stages: dict[str, Any] = {}
        for name in ("train", "fit", "evaluate", "estimate", "export"):
            if stage := getattr(objective, name):
                stages[name] = functools.partial(_call_with_secrets, stage, self.secrets)
        if objective.check:
            stages["check"] = functools.partial(_check_with_secrets, objective.check, self.secrets)
        return replace(objective, **stages)

    def _import(self) -> Any:
        """Return the object that the reference names."""
        if self.command:
            return self.command.objective
        if self.pickled is not None:
            return self.given or cloudpickle.loads(self.pickled)
        module = self.code.load(self.path) if self.path and not self.module else importlib.import_module(self.module)
        if not hasattr(module, self.attribute):
            names = [name for name, value in vars(module).items() if _may_be_objective(value)]
            raise Refusal(f"objective={self.reference}: there is no {self.attribute}. {nearest(self.attribute, names)}")
        return getattr(module, self.attribute)

    def _explain_failed_import(self, error: BaseException) -> str:
        """Return a message that says where in the user's code the import failed, and why."""
        stack = traceback.extract_tb(error.__traceback__)
        own_frames = [frame for frame in stack if Path(frame.filename) in self.code.files]
        where = f" ({own_frames[-1].filename}, line {own_frames[-1].lineno})" if own_frames else ""
        why = f"{type(error).__name__}: {error}"
        if isinstance(error, SystemExit) and any(Path(frame.filename).stem == "argparse" for frame in stack):
            why = 'it wants command-line arguments. Call parse_args under `if __name__ == "__main__":`.'
        return f"objective={self.reference} fails to import{where}: {why}"


def _call_with_secrets(stage: Callable[..., Any], secrets: dict[str, str], params: Params, *arguments: Any) -> Any:
    """Call one of an objective's functions, with credentials in place of their placeholders."""
    return stage(credentials.revealed(params, secrets), *arguments)


def _check_with_secrets(
    check: Callable[[Params, Context], Checked | None], secrets: dict[str, str], params: Params, context: Context
) -> Checked | None:
    """Call an objective's check with credentials, and take them out of its answer, which is stored."""
    checked = check(credentials.revealed(params, secrets), context)
    return checked and Checked(**credentials.concealed(vars(checked), secrets))


def _may_be_objective(value: Any) -> bool:
    """Return whether a module's member is of a kind that `objective=` could name."""
    return inspect.isfunction(value) or isinstance(value, Objective)


def _hash_of_files(attribute: str, main: Path, files: imports.Files, code: Snapshot) -> str:
    """Return the hash of an objective's name and files. The main file's name is left out, so it can be renamed."""
    digests = {}
    for file, root in files.items():
        name = "" if file == main else file.relative_to(root).as_posix()
        digests[name] = code.digest(file)
    return storage.digest([attribute, digests])


def _find_module(name: str, origin: Path) -> tuple[Path, Path]:
    """Return a module's file, and the folder that it is imported from."""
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
