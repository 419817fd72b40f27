"""The hash of a function that is given in Python, as from a notebook.

It covers the function's code, and the values, functions, classes and modules that it uses, as they are in memory. The
rest of its script or notebook is left out, so changing the call to `sweeper.run` invalidates nothing.

Trial keys hold this hash. Any change to what is described, or to the order of describing, reruns users' trials.
"""

import dataclasses
import dis
import functools
import hashlib
import inspect
import sys
import types
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from sweeper import codec, storage
from sweeper.objectives import imports
from sweeper.objectives.closure import file_of, pickled
from sweeper.trial import Objective

ANY_KEYWORD = "**"


class Fingerprint:
    """Describe an object and all that it refers to as JSON-like data, and hash that."""

    def __init__(self, given: Any, home: str, roots: Sequence[Path]) -> None:
        """`home` names the module that defines `given`. `roots` are the folders of the user's modules."""
        self.home = home
        self.roots = roots
        self.files: imports.Files = {}
        """These are the user's files that the code uses or imports."""
        self.modules: list[types.ModuleType] = []
        """These are the user's modules that the code uses, other than `home`."""
        self.why_not_reusable = ""
        """This says why equal hashes may not mean equal results, if there is a reason."""
        self._seen: dict[int, tuple[int, Any]] = {}
        """This maps the id of each described object to its number, and to the object, so that the id stays taken."""
        self._names_in_code: set[str] = set()
        self._argument_lists: list[tuple[str, ...]] = []
        self._keywords_in_calls: set[Any] = set()

        description = [self._describe(given)]
        description += self._describe_module_members()
        description += self._argument_orders()
        self.digest = storage.digest(description)

    def _describe_module_members(self) -> list[Any]:
        """Describe the members of the user's modules that the code names. Their code may name more in turn."""
        description = []
        done: set[tuple[str, str]] = set()
        while pending := sorted(self._named_members() - done):
            done.update(pending)
            modules = {module.__name__: module for module in self.modules}
            for module_name, name in pending:
                if name != "__file__":
                    description.append([name, self._describe(vars(modules[module_name])[name])])
        return description

    def _named_members(self) -> set[tuple[str, str]]:
        """Return module and name of each member that the code names. Code that computes names may mean any."""
        computes_names = not self._names_in_code.isdisjoint(("getattr", "vars", "__dict__"))
        members = set()
        for module in self.modules:
            for name in vars(module):
                if name in self._names_in_code or (computes_names and not name.startswith("__")):
                    members.add((module.__name__, name))
        return members

    def _argument_orders(self) -> list[tuple[str, ...]]:
        """Return the argument names of the functions that may be called by keyword, where their order matters."""
        return [
            names
            for names in self._argument_lists
            if len(names) > 1 and not self._keywords_in_calls.isdisjoint((ANY_KEYWORD, *names))
        ]

    def _describe(self, item: Any) -> Any:
        """Describe any object. One that was described before is referred to by its number, which ends cycles."""
        if item is None or isinstance(item, bool | int | float | str | bytes | complex | range | Path):
            return repr(item)
        if isinstance(item, set | frozenset):
            return sorted(storage.digest(self._describe(part)) for part in item)
        if isinstance(item, tuple):
            return self._describe_container(item)

        if id(item) in self._seen:
            number, _ = self._seen[id(item)]
            return {"seen": number}
        self._seen[id(item)] = (len(self._seen), item)

        if isinstance(item, list | dict):
            return self._describe_container(item)
        if inspect.ismodule(item):
            self._note_module(item)
            return item.__name__
        if isinstance(item, Objective):
            return self._describe((item.train, item.fit, item.evaluate, item.check))
        if isinstance(item, functools.partial):
            return self._describe((item.func, item.args, item.keywords))
        if inspect.ismethod(item):
            return self._describe((item.__func__, item.__self__))
        if inspect.isfunction(item) and not imports.installed(Path(item.__code__.co_filename)):
            return self._describe_function(item)
        if isinstance(item, property):
            return self._describe_property(item)
        if isinstance(item, staticmethod | classmethod) or "__wrapped__" in getattr(item, "__dict__", ()):
            return self._describe_decorated(item)
        if inspect.isclass(item) and _is_users_class(item):
            return self._describe_class(item)
        if inspect.isclass(item) or inspect.isroutine(item) or inspect.isdatadescriptor(item):
            return self._describe_library_object(item)
        return self._describe_instance(item)

    def _describe_container(self, container: tuple[Any, ...] | list[Any] | dict[Any, Any]) -> list[Any]:
        """Describe a container's items, and then what a subclass adds to them."""
        items = container.items() if isinstance(container, dict) else container
        description = [self._describe(item) for item in items]
        additions = [getattr(container, "__dict__", None), getattr(container, "default_factory", None)]
        if _is_users_class(type(container)):
            additions.insert(0, type(container))
        return description + [self._describe(addition) for addition in additions if addition]

    def _describe_function(self, function: types.FunctionType) -> list[Any]:
        """Describe one of the user's functions: its code, its defaults, what it closes over and its attributes."""
        self._note_module(sys.modules.get(function.__module__))
        description = [
            self._describe_code(function.__code__, function.__globals__),
            self._describe((function.__defaults__, function.__kwdefaults__, _closed_over(function))),
        ]
        attributes = {name: value for name, value in vars(function).items() if name != "__wrapped__"}
        if attributes:
            description.append(self._describe(attributes))
        return description

    def _describe_code(self, code: types.CodeType, scope: Mapping[str, Any]) -> list[Any]:
        """Describe bytecode with its constants, and the global values of `scope` that it reads."""
        self._note_names(code)
        self._note_imports(code)
        global_values = []
        for instruction in dis.get_instructions(code):
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and instruction.argval in scope:
                global_values.append(self._describe(scope[instruction.argval]))
            elif instruction.opname == "LOAD_GLOBAL" and instruction.argval in ("globals", "eval", "exec"):
                self.why_not_reusable = f"{code.co_name} calls {instruction.argval}(), so what it uses cannot be told"
        constants = []
        for constant in code.co_consts:
            if isinstance(constant, types.CodeType):  # an inner function
                constants.append(self._describe_code(constant, scope))
            else:
                constants.append(self._describe(constant))
        return [code.co_code.hex(), code.co_names, constants, global_values]

    def _describe_property(self, item: property) -> Any:
        """Describe a property by its functions."""
        if item.fset or item.fdel:
            return self._describe((item.fget, item.fset, item.fdel))
        return self._describe(item.fget)

    def _describe_decorated(self, wrapper: Any) -> Any:
        """Describe a function that a library's decorator has wrapped, with the decorator's settings."""
        settings = _decorator_settings(wrapper)
        if settings:
            return self._describe((wrapper.__wrapped__, *settings))
        return self._describe(wrapper.__wrapped__)

    def _describe_class(self, kind: type) -> Any:
        """Describe one of the user's classes by its bases and members, without those that Python adds."""
        members = {
            name: member
            for name, member in vars(kind).items()
            if inspect.isfunction(member) or not name.startswith(("__", "_abc_"))
        }
        return self._describe((kind.__bases__, members))

    def _describe_library_object(self, item: Any) -> list[Any]:
        """Describe a library's class or function by name, with any values that it carries, as `table.get` does."""
        owner = getattr(item, "__self__", None)
        carried = _closed_over(item) if owner is None or inspect.ismodule(owner) else [owner]
        name = [getattr(item, "__module__", None), getattr(item, "__qualname__", None)]
        return name + [self._describe(value) for value in carried]

    def _describe_instance(self, item: Any) -> Any:
        """Describe an instance by its class and attributes where those can be trusted, and else by its bytes."""
        if dataclasses.is_dataclass(item):
            names = [field.name for field in dataclasses.fields(item)]
            values = [getattr(item, name) for name in names]
            if other_attributes := {
                name: value for name, value in getattr(item, "__dict__", {}).items() if name not in names
            }:
                values.append(other_attributes)
            return self._describe((type(item), *values))
        is_network = hasattr(item, "state_dict")  # its layers and their settings count, as well as its weights
        if (is_network or _is_users_class(type(item))) and hasattr(item, "__dict__"):
            return self._describe((type(item), vars(item)))
        content = _serialized(item)
        if content is None:
            self.why_not_reusable = f"it uses a {type(item).__qualname__}, whose value cannot be told"
            return type(item).__qualname__
        if type(item).__name__ == "Parameter" and getattr(item, "requires_grad", True) is False:
            content += b"frozen"
        return hashlib.sha256(content).hexdigest()

    def _note_module(self, module: Any) -> None:
        """Note that the code uses a module, if that is one of the user's."""
        file = file_of(module)
        if file and module.__name__ != self.home and module not in self.modules:
            self.modules.append(module)
            self.files[file] = imports.root_of(file, module.__name__)

    def _note_names(self, code: types.CodeType) -> None:
        """Note the names that some code reads, its arguments, and the keywords with which it may call others."""
        self._names_in_code.update(code.co_names)
        self._argument_lists.append(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
        for constant in code.co_consts:
            if isinstance(constant, tuple):  # Python keeps the keywords of a call in a tuple
                self._keywords_in_calls.update(constant)
        if any(instruction.opname == "DICT_MERGE" for instruction in dis.get_instructions(code)):
            self._keywords_in_calls.add(ANY_KEYWORD)

    def _note_imports(self, code: types.CodeType) -> None:
        """Note the user's files that the import statements inside some code would run."""
        module: list[str] = []
        for instruction in dis.get_instructions(code):
            if instruction.opname == "IMPORT_NAME":
                module = instruction.argval.split(".")
                self.files |= imports.module_files(module, self.roots)
            elif instruction.opname == "IMPORT_FROM":
                self.files |= imports.module_files([*module, instruction.argval], self.roots)


def _is_users_class(kind: type) -> bool:
    """Return whether a class was defined in the user's script, notebook or modules."""
    module = sys.modules.get(kind.__module__)
    return kind.__module__ == "__main__" or module is None or file_of(module) is not None


def _serialized(item: Any) -> bytes | None:
    """Return an object as bytes, or None if it can be neither packed nor pickled."""
    with suppress(TypeError, RuntimeError):
        return codec.pack(item)
    with suppress(Exception):  # whatever the object's own `__reduce__` raises
        return pickled(item)
    return None


def _closed_over(function: Any) -> list[Any]:
    """Return the values of the variables that a function takes from the functions around it."""
    values = []
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # the variable has not been assigned yet
            values.append(cell.cell_contents)
    return values


def _decorator_settings(wrapper: Any) -> list[Any]:
    """Return what a library's decorator adds to a function: its arguments, or the overloads of `singledispatch`."""
    if hasattr(wrapper, "registry"):
        return [dict(wrapper.registry)]
    settings = []
    for captured in _closed_over(wrapper):
        if captured is wrapper.__wrapped__:
            continue
        holder = getattr(captured, "__self__", captured)
        for value in [holder, *_attribute_values(holder)]:
            if isinstance(value, str | int | float) or type(value).__name__ == "dtype":
                settings.append(repr(value))
    return settings


def _attribute_values(holder: Any) -> list[Any]:
    """Return an object's attributes, without those in which torch's context managers save the previous state."""
    if inspect.isroutine(holder):
        return []
    names = [*getattr(holder, "__dict__", ()), *getattr(type(holder), "__slots__", ())]
    return [getattr(holder, name, None) for name in names if not name.startswith(("prev", "__"))]
