"""Functions given in Python, as from a notebook: what they depend on, and how they reach a worker."""

import dataclasses
import dis
import functools
import hashlib
import inspect
import sys
import types
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import cloudpickle

from sweeper import codec, storage
from sweeper.errors import Refusal
from sweeper.objectives import imports
from sweeper.trial import Objective


def file_of(module: Any) -> Path | None:
    """Of one of the user's own modules."""
    file = getattr(module, "__file__", None)
    return Path(file).resolve() if file and Path(file).is_file() and not imports.installed(Path(file)) else None


def _users_own(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return kind.__module__ == "__main__" or module is None or file_of(module) is not None


def functions(given: Any) -> list[Any]:
    """Those that a result can depend on."""
    if not isinstance(given, Objective):
        return [given]
    return [function for function in (given.train, given.fit, given.evaluate, given.check) if function]


class Fingerprint:
    """A hash of a function's code and of the values, functions, classes and modules it uses, as they are in memory.

    The rest of its script or notebook is left out, so changing the call to `sweeper.run` invalidates nothing.
    """

    def __init__(self, given: Any, home: str, roots: Sequence[Path]) -> None:
        self.home, self.roots = home, roots
        self.files: imports.Files = {}
        self.modules: list[types.ModuleType] = []
        self.doubt = ""
        """Why equal hashes may not mean equal results."""
        self._seen: dict[int, tuple[int, Any]] = {}
        self._names: set[str] = set()
        self._arguments: list[tuple[str, ...]] = []
        self._keywords: set[Any] = set()
        content = [self._visit(given)]
        # Of a module, only what the code names counts; that code may name more in turn.
        done: set[tuple[str, str]] = set()
        while more := sorted(
            {(module.__name__, name) for module in self.modules for name in self._named(module)} - done
        ):
            done.update(more)
            by_name = {module.__name__: module for module in self.modules}
            content += [[name, self._visit(vars(by_name[module])[name])] for module, name in more if name != "__file__"]
        # The order of arguments counts where they may be passed by name.
        content += [names for names in self._arguments if names[1:] and not self._keywords.isdisjoint(("**", *names))]
        self.digest = storage.digest(content)

    def _named(self, module: types.ModuleType) -> set[str]:
        computed = not self._names.isdisjoint(("getattr", "vars", "__dict__"))
        return {name for name in vars(module) if name in self._names or (computed and not name.startswith("__"))}

    def _use(self, module: Any) -> None:
        if (file := file_of(module)) and module.__name__ != self.home and module not in self.modules:
            self.modules.append(module)
            self.files[file] = imports.root_of(file, module.__name__)

    def _code(self, body: types.CodeType, scope: Mapping[str, Any]) -> Any:
        used, importing = [], []
        self._names.update(body.co_names)
        self._arguments.append(body.co_varnames[: body.co_argcount + body.co_kwonlyargcount])
        self._keywords.update(name for names in body.co_consts if isinstance(names, tuple) for name in names)
        for instruction in dis.get_instructions(body):
            self._keywords.update(["**"] * (instruction.opname == "DICT_MERGE"))
            if instruction.opname == "IMPORT_NAME":
                importing = instruction.argval.split(".")
                self.files |= imports.module_files(importing, self.roots)
            elif instruction.opname == "IMPORT_FROM":
                self.files |= imports.module_files([*importing, instruction.argval], self.roots)
            elif instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and instruction.argval in scope:
                used.append(self._visit(scope[instruction.argval]))
            elif instruction.opname == "LOAD_GLOBAL" and instruction.argval in ("globals", "eval", "exec"):
                self.doubt = f"{body.co_name} calls {instruction.argval}(), so what it uses cannot be told"
        constants = [self._code(c, scope) if isinstance(c, types.CodeType) else self._visit(c) for c in body.co_consts]
        return [body.co_code.hex(), body.co_names, constants, used]

    def _visit(self, item: Any) -> Any:
        if item is None or isinstance(item, bool | int | float | str | bytes | complex | range | Path):
            return repr(item)
        if isinstance(item, set | frozenset):
            return sorted(storage.digest(self._visit(part)) for part in item)
        if isinstance(item, tuple):
            return [self._visit(part) for part in item] + self._beyond_items(item)
        if id(item) in self._seen:
            return {"seen": self._seen[id(item)][0]}
        self._seen[id(item)] = (len(self._seen), item)
        if isinstance(item, list | dict):
            parts = item.items() if isinstance(item, dict) else item
            return [self._visit(part) for part in parts] + self._beyond_items(item)
        if inspect.ismodule(item):
            self._use(item)
            return item.__name__
        if isinstance(item, Objective):
            return self._visit((item.train, item.fit, item.evaluate, item.check))
        if isinstance(item, functools.partial):
            return self._visit((item.func, item.args, item.keywords))
        if inspect.ismethod(item):
            return self._visit((item.__func__, item.__self__))
        if inspect.isfunction(item) and not imports.installed(Path(item.__code__.co_filename)):
            self._use(sys.modules.get(item.__module__))
            cells = _closed_over(item)
            return [
                self._code(item.__code__, item.__globals__),
                self._visit((item.__defaults__, item.__kwdefaults__, cells)),
                *([self._visit(own)] if (own := {k: v for k, v in vars(item).items() if k != "__wrapped__"}) else ()),
            ]
        if isinstance(item, property):
            return self._visit((item.fget, item.fset, item.fdel) if item.fset or item.fdel else item.fget)
        if isinstance(item, staticmethod | classmethod) or "__wrapped__" in getattr(item, "__dict__", ()):
            return self._visit((item.__wrapped__, *more) if (more := _decoration(item)) else item.__wrapped__)
        if inspect.isclass(item) and _users_own(item):
            hidden = ("__", "_abc_")
            members = {k: v for k, v in vars(item).items() if not k.startswith(hidden) or inspect.isfunction(v)}
            return self._visit((item.__bases__, members))
        if inspect.isclass(item) or inspect.isroutine(item) or inspect.isdatadescriptor(item):
            # A library's routine can carry the user's values: `table.get`, or what a factory returned.
            owner = getattr(item, "__self__", None)
            bound = _closed_over(item) if owner is None or inspect.ismodule(owner) else [owner]
            return [getattr(item, "__module__", None), getattr(item, "__qualname__", None), *map(self._visit, bound)]
        return self._data(item)

    def _beyond_items(self, item: Any) -> list[Any]:
        """What a subclass of a container adds to it."""
        more = [type(item)] * _users_own(type(item)) + [getattr(item, n, None) for n in ("__dict__", "default_factory")]
        return [self._visit(part) for part in more if part]

    def _data(self, item: Any) -> Any:
        if dataclasses.is_dataclass(item):
            return self._visit((type(item), *(getattr(item, field.name) for field in dataclasses.fields(item))))
        # A network is its layers and their settings as well as its weights.
        if (_users_own(type(item)) or hasattr(item, "state_dict")) and hasattr(item, "__dict__"):
            return self._visit((type(item), vars(item)))
        try:
            content = codec.pack(item)
        except (TypeError, RuntimeError):
            try:
                content = cloudpickle.dumps(item)
            except Exception:  # whatever its own reduction raises
                self.doubt = f"it uses a {type(item).__qualname__}, whose value cannot be told"
                return type(item).__qualname__
        content += b"frozen" * (getattr(item, "requires_grad", True) is False and type(item).__name__ == "Parameter")
        return hashlib.sha256(content).hexdigest()


def _closed_over(function: Any) -> list[Any]:
    return [cell.cell_contents for cell in getattr(function, "__closure__", None) or () if ": empty>" not in repr(cell)]


def _decoration(wrapper: Any) -> list[Any]:
    """What a library's decorator adds: its arguments, or the overloads of `singledispatch`."""
    if hasattr(wrapper, "registry"):
        return [dict(wrapper.registry)]
    parts = [getattr(part, "__self__", part) for part in _closed_over(wrapper) if part is not wrapper.__wrapped__]
    settings = []
    for part in parts:
        names = (
            [*getattr(part, "__dict__", ()), *getattr(type(part), "__slots__", ())]
            if not inspect.isroutine(part)
            else []
        )
        values = [part, *(getattr(part, name, None) for name in names if not name.startswith(("prev", "__")))]
        settings += [repr(v) for v in values if isinstance(v, str | int | float) or type(v).__name__ == "dtype"]
    return settings


def dumps(given: Any, by_value: Iterable[types.ModuleType]) -> bytes:
    """The user's modules go as they are in memory, which is what was fingerprinted."""
    modules = [module for module in by_value if sys.modules.get(module.__name__) is module]
    try:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        return bytes(cloudpickle.dumps(given))
    except Exception as error:
        raise Refusal(
            f"The objective uses something that cannot be sent to a worker ({error}). Create that, or import the "
            "module that holds it, inside the function."
        ) from None
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
