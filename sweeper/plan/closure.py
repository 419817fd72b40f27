"""Functions given in Python, as from a notebook: what they depend on, and how they reach a worker."""

import dataclasses
import dis
import functools
import hashlib
import inspect
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import cloudpickle

from sweeper import codec, storage
from sweeper.errors import Refusal
from sweeper.trial import Objective

_PACKAGE = Path(__file__).parent.parent


def installed(path: Path) -> bool:
    """Whether a file belongs to Python or a library, rather than to the user."""
    libraries = (Path(sysconfig.get_path("stdlib")), _PACKAGE)
    return bool({"site-packages", "dist-packages"} & set(path.parts)) or any(path.is_relative_to(f) for f in libraries)


def module_files(name: Sequence[str], root: Path) -> Iterator[Path]:
    """The files under `root` that importing a dotted name would run."""
    for depth in range(1, len(name) + 1):
        base = root.joinpath(*name[:depth])
        for path in (base.with_name(f"{base.name}.py"), base / "__init__.py"):
            if path.is_file() and not path.is_relative_to(_PACKAGE):
                yield path


def _file_of(item: Any) -> Path | None:
    module = item if inspect.ismodule(item) else sys.modules.get(getattr(item, "__module__", None) or "")
    file = getattr(module, "__file__", None)
    return Path(file).resolve() if file else None


def _users_own(item: Any) -> bool:
    file = _file_of(item)
    return not installed(file) if file else getattr(item, "__module__", "builtins") not in sys.builtin_module_names


def fingerprint(given: Any, root: Path) -> tuple[str, list[Path]]:
    """A hash of a function's code and of the values, functions and classes it uses; and the user's modules it uses.

    The rest of the script or notebook is left out, so changing the call to `sweeper.run` invalidates nothing.
    """
    seen: dict[int, Any] = {}
    modules: list[Path] = []

    def code(body: types.CodeType, scope: Mapping[str, Any]) -> Any:
        used = []
        for instruction in dis.get_instructions(body):
            if instruction.opname == "IMPORT_NAME":
                modules.extend(module_files(instruction.argval.split("."), root))
            elif instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and instruction.argval in scope:
                used.append(visit(scope[instruction.argval]))
        constants = [code(c, scope) if isinstance(c, types.CodeType) else visit(c) for c in body.co_consts]
        return [body.co_code.hex(), body.co_names, constants, used]

    def visit(item: Any) -> Any:
        if item is None or isinstance(item, bool | int | float | str | bytes | complex | range | Path):
            return repr(item)
        if isinstance(item, set | frozenset):
            return sorted(storage.digest(visit(part)) for part in item)
        if isinstance(item, tuple):
            return [visit(part) for part in item]
        if id(item) in seen:
            return "seen"
        seen[id(item)] = item
        if isinstance(item, list | dict):
            return [visit(part) for part in (item.items() if isinstance(item, dict) else item)]
        if inspect.ismodule(item):
            if (file := _file_of(item)) and not installed(file):
                modules.append(file)
            return item.__name__
        if isinstance(item, Objective):
            return [visit(part) for part in (item.train, item.fit, item.evaluate, item.check)]
        if isinstance(item, functools.partial):
            return visit((item.func, item.args, item.keywords))
        if inspect.ismethod(item):
            return visit((item.__func__, item.__self__))
        if inspect.isfunction(item) and not installed(Path(item.__code__.co_filename)):
            if (file := _file_of(item)) and file.is_relative_to(root) and item.__module__ != home:
                modules.append(file)
            cells = [cell.cell_contents for cell in item.__closure__ or () if cell != types.CellType()]
            return [code(item.__code__, item.__globals__), visit((item.__defaults__, item.__kwdefaults__, cells))]
        if isinstance(item, staticmethod | classmethod | property) or "__wrapped__" in getattr(item, "__dict__", ()):
            return visit(item.fget if isinstance(item, property) else item.__wrapped__)
        if inspect.isclass(item) and _users_own(item):
            members = {k: v for k, v in vars(item).items() if not k.startswith("_") or inspect.isfunction(v)}
            return visit((item.__bases__, members))
        if inspect.isclass(item) or inspect.isroutine(item):
            return [getattr(item, "__module__", None), getattr(item, "__qualname__", None)]
        return data(item)

    def data(item: Any) -> Any:
        if dataclasses.is_dataclass(item) or (_users_own(type(item)) and hasattr(item, "__dict__")):
            return visit((type(item), getattr(item, "__dict__", None) or dataclasses.astuple(item)))
        try:
            content = codec.pack(item.state_dict() if hasattr(item, "state_dict") else item)
        except TypeError:
            content = dumps(item)
        return hashlib.sha256(content).hexdigest()

    home = getattr((given.train or given.fit) if isinstance(given, Objective) else given, "__module__", None)
    return storage.digest(visit(given)), sorted({file for file in modules if file.is_relative_to(root)})


def dumps(given: Any) -> bytes:
    """The function's own module goes by value: a worker may not be able to import it."""
    function = (given.train or given.fit) if isinstance(given, Objective) else given
    module = sys.modules.get(getattr(function, "__module__", None) or "")
    by_value = module is not None and module.__name__ != "__main__" and _users_own(function)
    try:
        if by_value:
            cloudpickle.register_pickle_by_value(module)
        return bytes(cloudpickle.dumps(given))
    except Exception as error:
        raise Refusal(
            f"The objective uses something that cannot be sent to a worker ({error}). Create it inside."
        ) from None
    finally:
        if by_value:
            cloudpickle.unregister_pickle_by_value(module)


def loads(pickled: bytes) -> Any:
    return cloudpickle.loads(pickled)
