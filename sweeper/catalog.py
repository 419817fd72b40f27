"""Finds the named YAML files under `search_spaces/`, and reads and writes YAML 1.2 within limits."""

import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.representer import SafeRepresenter

from sweeper.errors import Refusal, nearest
from sweeper.storage import expanded

MAX_SPEC_BYTES = 1_000_000
MAX_SPEC_VALUES = 500_000
MAX_SPEC_DEPTH = 100

# A wheel has the folder inside the package, and a checkout has it beside the package.
_PACKAGE = Path(__file__).parent
BUILT_IN = _PACKAGE / "search_spaces" if (_PACKAGE / "search_spaces").is_dir() else _PACKAGE.parent / "search_spaces"

_TAG = "tag:yaml.org,2002:"
_TUPLE_TAG = f"{_TAG}python/tuple"
_ORDINARY_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]*(_[0-9]{3})*)")
_NEEDS_QUOTES = re.compile(r"(?is)none|yes|no|on|off|\?\?\?|[-+.]*\d.*|.*([()]|\$\{).*|[-+\d.e, */]+")


def entries(group: str) -> dict[str, Path]:
    """Return the file of every name in a group, such as `ablation` or `model`. The user's hide the package's."""
    files = {}
    for folder in (BUILT_IN / group, Path.cwd() / "search_spaces" / group):
        for path in sorted(folder.glob("*.y*ml")):
            files[path.stem] = path
    return files


def find(group: str, name: str, beside: Path | None = None) -> Path:
    """Return the file for a name in a group, or for a path that starts from `beside` or the working folder."""
    known = entries(group)
    if name in known:
        return known[name]
    path = (beside or Path.cwd()) / expanded(name)
    for candidate in (path, Path(f"{path}.yaml"), path / "spec.yaml"):
        if candidate.is_file():
            return candidate.resolve()
    if "/" in name or name.endswith((".yaml", ".yml")):
        raise Refusal(f"{group}={name}: there is no file {path}.")
    raise Refusal(f"{group}={name}: unknown name. {nearest(name, known)}")


def flatten(content: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested settings under dotted keys: `{"a": {"b": 1}}` becomes `{"a.b": 1}`."""
    flat: dict[str, Any] = {}
    for key, value in content.items():
        if is_group(value):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def is_group(value: Any) -> bool:
    """Return whether a value is a group of named settings. An empty mapping, or one such as `{0: 1}`, is a value."""
    return isinstance(value, Mapping) and len(value) > 0 and all(isinstance(name, str) for name in value)


class _Constructor(SafeConstructor):
    """Builds numbers, text, lists and mappings, and the tuples that `dump_yaml` writes."""

    def construct_tuple(self, node: Node) -> tuple[Any, ...]:
        """Build a tuple from a sequence."""
        return tuple(self.construct_sequence(node, deep=True))

    def construct_integer(self, node: Node) -> int | str:
        """Build an integer, but keep identifiers such as `007`, `0x1F` and `1_2` as text."""
        if _ORDINARY_INTEGER.fullmatch(node.value):
            return int(node.value)
        return str(node.value)

    def refuse_type(self, node: Node) -> None:
        """Refuse a type that no parameter can have."""
        problem = f"!!{str(node.tag).removeprefix(_TAG)} is not supported; use numbers, strings, lists and mappings"
        raise MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


_Constructor.add_constructor(_TUPLE_TAG, _Constructor.construct_tuple)
_Constructor.add_constructor(f"{_TAG}int", _Constructor.construct_integer)
# YAML 1.2 has no dates and gives `=` no meaning, but the library still reads both as version 1.1 did.
_Constructor.add_constructor(f"{_TAG}timestamp", _Constructor.construct_yaml_str)
_Constructor.add_constructor(f"{_TAG}value", _Constructor.construct_yaml_str)
_Constructor.add_constructor(f"{_TAG}binary", _Constructor.refuse_type)
_Constructor.add_constructor(f"{_TAG}set", _Constructor.refuse_type)


class _Representer(SafeRepresenter):
    """Writes settings so that they read back exactly, and without a warning."""

    def ignore_aliases(self, data: Any) -> bool:
        """Write a repeated value out in full."""
        return True

    def represent_text(self, text: str) -> Node:
        """Quote text that a reader could take for a number, a switch or an expression."""
        style = "'" if _NEEDS_QUOTES.fullmatch(text) else None
        return self.represent_scalar(f"{_TAG}str", text, style=style)

    def represent_tuple(self, value: tuple[Any, ...]) -> Node:
        """Tag a tuple, which would otherwise come back as a list."""
        return self.represent_sequence(_TUPLE_TAG, value, flow_style=True)


_Representer.add_representer(str, _Representer.represent_text)
_Representer.add_representer(tuple, _Representer.represent_tuple)


def _yaml() -> YAML:
    """Return a new reader and writer. One cannot be shared, since it keeps the state of its last document."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    yaml.Representer = _Representer
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 1_000_000  # Folding a long line can change the spaces in its text.
    return yaml


def dump_yaml(content: Mapping[str, Any]) -> str:
    """Return settings as YAML text, in their own order."""
    text = io.StringIO()
    _yaml().dump(dict(content), text)
    return text.getvalue()


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the settings in a YAML file. A file that is malformed or beyond the limits is refused."""
    try:
        if path.stat().st_size > MAX_SPEC_BYTES:
            raise Refusal(f"{path} is larger than {MAX_SPEC_BYTES:,} bytes, the limit for a spec.")
        root = yaml_nodes(path)
        if root is None:
            return {}
        _check_nodes(root, path)
        content = _yaml().constructor.construct_document(root)
    except OSError as error:
        raise Refusal(f"Cannot read {path}: {error.strerror}.") from None
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise Refusal(f"{path}{line}: {error.problem}.") from None
    except YAMLError:
        raise Refusal(f"{path} is not YAML text in UTF-8 or UTF-16.") from None
    except RecursionError:
        raise _too_deep(path) from None
    except (ValueError, LookupError, TypeError) as error:
        raise Refusal(f"{path} holds a value that is not what its tag says: {error}.") from None
    if content is None:
        return {}
    if not isinstance(content, dict):
        raise Refusal(f"{path} must hold keys with values, such as `seeds: 5`.")
    return {str(key): value for key, value in content.items()}


def yaml_nodes(path: Path) -> Node | None:
    """Return a file's syntax tree, which still knows each value's quotes and line. No limit is checked."""
    root: Node | None = _yaml().compose(io.BytesIO(path.read_bytes()))
    return root


def _check_nodes(root: Node, path: Path) -> None:
    """Refuse a repeated key, and a document that is too large or deep once its aliases and merge keys are followed.

    This runs before any value is built, because a few lines of aliases can stand for billions of values.
    """
    pending = [(root, 1)]
    values = 1
    while pending:
        node, depth = pending.pop()
        if depth > MAX_SPEC_DEPTH:
            raise _too_deep(path)
        children = []
        if isinstance(node, SequenceNode):
            children = node.value
            values += len(node.value)
        elif isinstance(node, MappingNode):
            _refuse_repeated_key(node, path)
            children = [child for pair in node.value for child in pair]
            values += len(node.value)
        if values > MAX_SPEC_VALUES:
            raise Refusal(f"{path} expands to more than {MAX_SPEC_VALUES:,} values, the limit for a spec.")
        pending += [(child, depth + 1) for child in children]


def _refuse_repeated_key(mapping: MappingNode, path: Path) -> None:
    """Refuse a key that is written twice. The library overlooks one in a mapping that also has a merge key."""
    seen = set()
    for key, _ in mapping.value:
        if isinstance(key, ScalarNode):
            if key.value in seen:
                raise Refusal(f"{path}, line {key.start_mark.line + 1}: the key {key.value} is repeated.")
            seen.add(key.value)


def _too_deep(path: Path) -> Refusal:
    """Return the refusal of a file that is nested too deeply."""
    return Refusal(f"{path} is nested more than {MAX_SPEC_DEPTH} levels deep, the limit for a spec.")
