"""Setting parameters in a YAML, JSON or TOML file, as a person would by editing it. All else keeps its meaning."""

import copy
import json
from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml
from yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from sweeper.errors import Refusal

_MERGE = "tag:yaml.org,2002:merge"
_TEXT = "tag:yaml.org,2002:str"
MAX_NAMES = 20_000


@dataclass(frozen=True)
class ConfigFile:
    """A program's configuration, as it was at launch."""

    path: Path
    text: str

    @classmethod
    def read(cls, path: Path) -> "ConfigFile":
        """Read a file, and refuse one in which nothing can be set."""
        if path.suffix.lower() not in (".yaml", ".yml", ".json", ".toml"):
            raise Refusal(f"command.config={path.name}: give a file that ends in .yaml, .yml, .json or .toml.")
        try:
            content = path.read_bytes()
            file = cls(path, content.decode(json.detect_encoding(content)))
            if not isinstance(file._parsed(), MappingNode | Mapping):
                raise ValueError("it must map names to values")
        except OSError as error:
            raise Refusal(f"command.config: cannot read {path}: {error.strerror}.") from None
        except (ValueError, yaml.YAMLError, RecursionError) as error:
            raise Refusal(f"command.config: cannot read {path}: {' '.join(str(error).split())}") from None
        return file

    @cached_property
    def values(self) -> dict[str, Any]:
        """Return every setting and group by its dotted name. A list's items go by their numbers."""
        found: dict[str, Any] = {}
        pending = [("", self._parsed())]
        while pending and len(found) < MAX_NAMES:
            prefix, holder = pending.pop(0)
            for key, value in _members(holder).items():
                found[f"{prefix}{key}"] = _plain(value)
                pending.append((f"{prefix}{key}.", value))
        return found

    def with_values(self, values: Mapping[str, Any]) -> str:
        """Return the file's text with these values at their dotted names."""
        content = self._parsed()
        for name, given in values.items():
            value = json.loads(json.dumps(given)) if isinstance(given, tuple) else given
            try:
                if isinstance(content, MappingNode):
                    _set_node(content, name, value)
                else:
                    _set_item(content, name, value)
            except (TypeError, ValueError):
                raise Refusal(f"{name}={json.dumps(given)} cannot be written into {self.path.name}.") from None
        if isinstance(content, MappingNode):
            return str(yaml.serialize(content, allow_unicode=True, width=1_000_000))
        if self.path.suffix.lower() == ".toml":
            return str(content.as_string())
        return json.dumps(content, indent=2)

    def _parsed(self) -> Any:
        """Return the file's content. YAML stays a syntax tree, which keeps tags and the spelling of each value."""
        if self.path.suffix.lower() == ".json":
            return json.loads(self.text)
        if self.path.suffix.lower() == ".toml":
            import tomlkit

            return tomlkit.parse(self.text)
        return yaml.compose(self.text, yaml.SafeLoader)


def _members(holder: Any) -> dict[str, Any]:
    """Return what a mapping or a list holds, by name or by number. That includes what YAML merges into it."""
    if isinstance(holder, MappingNode):
        merged: dict[str, Any] = {}
        for key, value in holder.value:
            if key.tag == _MERGE:
                for other in value.value if isinstance(value, SequenceNode) else [value]:
                    merged = _members(other) | merged
        return merged | {str(key.value): value for key, value in holder.value if key.tag != _MERGE}
    if isinstance(holder, Mapping):
        return dict(holder)
    items = holder.value if isinstance(holder, SequenceNode) else holder
    return {str(index): item for index, item in enumerate(items)} if isinstance(items, list) else {}


def _plain(value: Any) -> Any:
    """Return a single value as Python has it, or None for a group or a value with a tag of its own."""
    if isinstance(value, ScalarNode) and value.tag in yaml.SafeLoader.yaml_constructors:
        return yaml.SafeLoader("").construct_object(value)
    return None if isinstance(value, Node | Mapping | list) else value


def _first_step(holder: Any, name: str) -> tuple[str, str]:
    """Cut a dotted name into a key of `holder` and the rest. A key may have dots itself."""
    keys = [key for key in _members(holder) if f"{name}.".startswith(f"{key}.")]
    key = max(keys, key=len, default=name.partition(".")[0])
    return key, name[len(key) + 1 :]


def _set_item(holder: Any, name: str, value: Any) -> None:
    """Set a value in the content of a JSON or TOML file."""
    key, rest = _first_step(holder, name)
    if not isinstance(holder, MutableMapping) and key not in _members(holder):
        raise TypeError(name)
    index = key if isinstance(holder, MutableMapping) else int(key)
    if not rest:
        holder[index] = value
        return
    if _members(holder).get(key) is None:
        holder[index] = {}
    _set_item(holder[index], rest, value)


def _set_node(holder: Node, name: str, value: Any) -> None:
    """Set a value in a YAML tree. Aliases follow a change of their anchor, but not the other way round."""
    key, rest = _first_step(holder, name)
    node = _own_node(holder, key)
    if rest:
        if node.tag.endswith(":null"):
            _overwrite(node, MappingNode("tag:yaml.org,2002:map", []))
        _set_node(node, rest, value)
        return
    new = yaml.SafeDumper(None).represent_data(value)  # type: ignore[arg-type]
    if isinstance(new, ScalarNode) and new.tag == _TEXT:
        new.style = "'"  # Readers differ on what a bare `1e-3` or `no` is.
    _overwrite(node, new)


def _overwrite(node: Node, new: Node) -> None:
    """Give a node another's content in place, so that its aliases have it too."""
    marks = {"start_mark": node.start_mark, "end_mark": node.end_mark}
    node.__class__ = type(new)
    node.__dict__ = vars(new) | marks


def _own_node(holder: Node, key: str) -> Node:
    """Return the node under a key, after putting a copy in the place of an alias or of a merged or missing entry."""
    if isinstance(holder, SequenceNode) and key in _members(holder):
        item: Node = holder.value[int(key)]
        return item
    if not isinstance(holder, MappingNode):
        raise TypeError(key)
    node: Node
    for index, (key_node, node) in enumerate(holder.value):
        if str(key_node.value) == key:
            is_alias = node.start_mark and key_node.start_mark and node.start_mark.index < key_node.start_mark.index
            if is_alias:
                holder.value[index] = (key_node, node := _detached(node))
            return node
    node = _detached(_members(holder).get(key) or ScalarNode("tag:yaml.org,2002:null", "null"))
    holder.value.append((ScalarNode(_TEXT, key), node))
    return node


def _detached(node: Node) -> Node:
    """Return a copy of a node that no alias refers to."""
    copied = copy.deepcopy(node)
    copied.start_mark = None
    return copied
