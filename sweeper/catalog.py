"""The YAML under `search_spaces/`, the user's before the package's, read the way people mean it."""

import re
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import yaml

from sweeper.errors import Refusal, nearest
from sweeper.storage import expanded

MAX_SPEC_BYTES = 1_000_000
MAX_SPEC_VALUES = 500_000

_HERE = Path(__file__).parent
BUILT_IN = _HERE / "search_spaces" if (_HERE / "search_spaces").is_dir() else _HERE.parent / "search_spaces"

# YAML 1.2's scalars: 1e-5 is a number; no, on, 007, 1:30 and dates are strings.
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*(_[0-9]{3})*)",
    "float": r"[-+]?((\.[0-9]+|[0-9]+\.[0-9]*)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+|\.(inf|Inf|INF))",
    "merge": r"<<",
}
# Unquoted, these are Hydra's, Tune's, Optuna's or Python's ways to write a sweep, and these may be.
EXPRESSION = re.compile(
    r"(int|float|sort|shuffle|tag|list|choice|range|interval|glob|(log)?uniform|randint|(np|numpy|tune|hp|trial)\.[\w.]+)\(.*"
    r"|\([^)]*|[^(]*\d\)"
)
SUSPECT = re.compile(r"None|\(.*,.*\)|.*\$\{.*|\?\?\?|[-+\d.e]+( ?, ?[-+\d.e]+)+|[\d.]+ ?(\*\*?|/) ?-?[\d.]+")
_TUPLE = "tag:yaml.org,2002:python/tuple"


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value} is repeated", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    """Quotes whatever either YAML version would read as something other than a string."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


for _kind, _pattern in _SCALARS.items():
    for _class in (_Loader, _Dumper):
        _class.add_implicit_resolver(f"tag:yaml.org,2002:{_kind}", re.compile(f"^(?:{_pattern})$"), None)
_Dumper.add_implicit_resolver("!other", re.compile(f"^(?:{EXPRESSION.pattern}|{SUSPECT.pattern})$"), None)
_Dumper.add_representer(tuple, lambda dumper, value: dumper.represent_sequence(_TUPLE, value, flow_style=True))
_Loader.add_constructor(_TUPLE, lambda loader, node: tuple(loader.construct_sequence(node, deep=True)))  # type: ignore[arg-type]


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_SPEC_BYTES:
            raise Refusal(f"{path} is larger than {MAX_SPEC_BYTES:,} bytes, the limit for a spec.")
        content = yaml.load(path.read_bytes(), _Loader)
        _check_size(content, path)
    except OSError as error:
        raise Refusal(f"Cannot read {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise Refusal(f"{path}{line}: {error.problem}.") from None
    except (yaml.YAMLError, RecursionError):
        raise Refusal(f"{path} is not YAML text in UTF-8 or UTF-16.") from None
    except (ValueError, KeyError) as error:
        raise Refusal(f"{path} holds a value that is not what its tag says: {error}.") from None
    if not isinstance(content, dict | None):
        raise Refusal(f"{path} must hold keys with values, such as `seeds: 5`.")
    return {str(key): value for key, value in (content or {}).items()}


def yaml_nodes(path: Path) -> yaml.Node | None:
    """As written, quotes and lines included. For a file that `read_yaml` has taken."""
    found: yaml.Node | None = yaml.compose(path.read_bytes(), _Loader)
    return found


def _check_size(content: Any, path: Path) -> None:
    """Aliases let a small file stand for an endless one."""
    pending = [content]
    for _ in range(MAX_SPEC_VALUES):
        if not pending:
            return
        item = pending.pop()
        if isinstance(item, dict | list | tuple):
            pending.extend(item.values() if isinstance(item, dict) else item)
        elif not isinstance(item, str | int | float | None):
            raise Refusal(f"{path} holds a {type(item).__name__}; use numbers, strings, lists and mappings.")
    raise Refusal(f"{path} expands to more than {MAX_SPEC_VALUES:,} values, the limit for a spec.")


def dump_yaml(content: Mapping[str, Any]) -> str:
    return yaml.dump(dict(content), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


def entries(group: str) -> dict[str, Path]:
    """Every name on offer in a group (`ablation`, `search`, `model`, `data`, `preset`)."""
    folders = (BUILT_IN / group, Path.cwd() / "search_spaces" / group)
    return {path.stem: path for folder in folders for path in sorted(folder.glob("*.y*ml"))}


def find(group: str, name: str, beside: Path | None = None) -> Path:
    """The file for a name on offer, or for a path."""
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
    """`{"a": {"b": 1}}` as `{"a.b": 1}`."""
    flat: dict[str, Any] = {}
    for key, value in content.items():
        if isinstance(value, Mapping) and value and all(isinstance(name, str) for name in value):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat
