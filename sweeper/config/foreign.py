"""What users of other tools write in a file, and would here be taken for something else."""

import re
from collections.abc import Iterator
from pathlib import Path

import yaml

from sweeper import catalog
from sweeper.errors import Refusal

_SECTIONS = ("params", "grid", "rows", "without", "search", "parameters")
_AXIS = "List an axis under grid, and a range under search.space; or quote it, to pass the text."


def _nodes(node: yaml.Node, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], yaml.Node]]:
    yield path, node
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            yield from _nodes(value, (*path, str(key.value)))
    elif isinstance(node, yaml.SequenceNode):
        for value in node.value:
            yield from _nodes(value, path)


def spelt_twice(texts: list[str]) -> str | None:
    """A message, if two of them are one number."""
    seen: dict[tuple[bool, float], str] = {}
    for text in texts:
        if re.fullmatch(r"[-+]?(\d+\.\d*|\.\d+|\d+)([eE][-+]?\d+)?", text):
            first = seen.setdefault((text.lstrip("+-").isdigit(), float(text)), text)
            if first != text and not text.lstrip("+-").isdigit():
                return f"{text} is the number {first} again. To keep them apart, write '{first}' and '{text}'"
    return None


def review(path: Path) -> list[str]:
    """Refuses what can only be a mistake, and returns warnings of what may be one."""
    root, warnings = catalog.yaml_nodes(path), []
    for keys, node in _nodes(root, ()) if root else ():
        start = 2 if keys[:1] == ("presets",) else 0
        if len(keys) < start + 2 or keys[start] not in _SECTIONS:
            continue
        where, section = f"{path}, line {node.start_mark.line + 1}: {'.'.join(keys)}", keys[start]
        if isinstance(node, yaml.ScalarNode) and node.style is None and node.tag.endswith("str"):
            if catalog.EXPRESSION.fullmatch(node.value):
                raise Refusal(f"{where}: {node.value} is not evaluated in a file. {_AXIS}")
            if catalog.SUSPECT.fullmatch(node.value):
                warnings.append(f"{where}: {node.value} is passed as text. Quote it if that is meant.")
        elif isinstance(node, yaml.SequenceNode) and (section == "grid" or keys[-1] in ("choices", "values")):
            bare = [part.value for part in node.value if isinstance(part, yaml.ScalarNode) and part.style is None]
            if message := spelt_twice(bare):
                raise Refusal(f"{where}: {message}.")
        elif isinstance(node, yaml.MappingNode) and section in ("params", "grid"):
            names = {str(key.value) for key, _ in node.value}
            if "distribution" in names and len(names) > 1 and names <= {"distribution", "min", "max", "q", "values"}:
                raise Refusal(f"{where} is a W&B range. Put it under search.space, as {{low: …, high: …}}.")
            if names in ({"min", "max"}, {"value"}, {"low", "high"}, {"low", "high", "log"}, {"choices"}) or (
                section == "params" and names == {"values"}
            ):
                taken = " and ".join(f"{keys[-1]}.{name}" for name in sorted(names))
                warnings.append(f"{where} is read as the parameters {taken}, not as a value, an axis or a range.")
    return warnings
