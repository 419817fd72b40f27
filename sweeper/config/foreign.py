"""Catches the notation of Hydra, Tune, W&B or Python in a YAML file, where it would silently mean something else."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from sweeper import catalog
from sweeper.errors import Refusal

_SECTIONS_WITH_VALUES = ("params", "grid", "rows", "without", "search", "space", "parameters", "exclude", "baseline")

_SWEEP_FUNCTION = re.compile(
    r"(int|float|sort|shuffle|tag|list|choice|range|interval|glob|(log)?uniform|randint"
    r"|(np|numpy|tune|hp|trial)\.[\w.]+)\(.*"
)
# Inside `[…]` or `{…}`, YAML cuts `(3, 3)` at its comma into `(3` and `3)`.
_HALF_A_TUPLE = re.compile(r"\([^)]*|[^(]*\d\)")
_WHOLE_TUPLE = re.compile(r"\(.*,.*\)")
_PROBABLY_NOT_TEXT = re.compile(
    r"""None
    | .*\$\{.* | \?\?\?                     # Hydra's interpolation, and its mark of a missing value
    | [-+\d.e]+ (\ ?,\ ?[-+\d.e]+)+         # numbers with commas between them
    | [\d.]+\ ?(\*\*?|/)\ ?-?[\d.]+         # arithmetic
    | [-+]?\.\d+[eE]\d+                     # a number such as .5e3, which needs a 0 before its point
    """,
    re.VERBOSE,
)
_DECIMAL = re.compile(r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)")

_WANDB_RANGE_KEYS = {"distribution", "min", "max", "q", "values"}
_RANGE_LIKE_KEYS = ({"min", "max"}, {"value"}, {"low", "high"}, {"low", "high", "log"}, {"choices"})


def review(path: Path) -> list[str]:
    """Refuse what can only be a mistake in a file that `catalog.read_yaml` accepted. Return warnings of what may be."""
    root = catalog.yaml_nodes(path)
    if root is None:
        return []
    warnings = []
    for keys, node in _walk(root, ()):
        inside = keys[2:] if keys[:1] == ("presets",) else keys
        if len(inside) < 2 or inside[0] not in _SECTIONS_WITH_VALUES:
            continue
        section = inside[0]
        where = f"{path}, line {node.start_mark.line + 1}: {'.'.join(keys)}"
        if _is_unquoted(node) and str(node.tag).endswith(":str"):
            warnings += _review_text(node.value, where)
        elif isinstance(node, SequenceNode) and (section == "grid" or keys[-1] in ("choices", "values")):
            refuse_number_spelt_twice([item.value for item in node.value if _is_unquoted(item)], where)
        elif isinstance(node, MappingNode) and section in ("params", "grid"):
            warnings += _review_mapping({str(key.value) for key, _ in node.value}, section, keys[-1], where)
    return warnings


def refuse_number_spelt_twice(texts: Iterable[str], where: str) -> None:
    """Refuse values such as the versions 3.1 and 3.10, which are written differently but are one number."""
    spellings: dict[float, str] = {}
    for text in texts:
        if _DECIMAL.fullmatch(text):
            first = spellings.setdefault(float(text), text)
            if first != text:
                raise Refusal(
                    f"{where}: {text} is the number {first} again. To keep them apart, write '{first}' and '{text}'."
                )


def _walk(node: Node, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Node]]:
    """Yield a node and all values below it, each with the keys that lead to it."""
    yield keys, node
    if isinstance(node, MappingNode):
        for key, value in node.value:
            yield from _walk(value, (*keys, str(key.value)))
    elif isinstance(node, SequenceNode):
        for item in node.value:
            yield from _walk(item, keys)


def _is_unquoted(node: Node) -> bool:
    """Return whether a node is a single value that was written without quotes."""
    return isinstance(node, ScalarNode) and node.style is None


def _review_text(text: str, where: str) -> list[str]:
    """Refuse unquoted text that was meant to be evaluated, and return a warning if it may have been."""
    if _SWEEP_FUNCTION.fullmatch(text):
        raise Refusal(
            f"{where}: {text} is not evaluated in a file. List an axis under grid, and a range under search.space; "
            "or quote it, to pass the text."
        )
    if _HALF_A_TUPLE.fullmatch(text):
        raise Refusal(
            f"{where}: a tuple in round brackets is not evaluated in a file, and would be cut at its commas into "
            f'pieces such as "{text}". Use square brackets, as in [3, 3]; or quote it, to pass the text.'
        )
    if _WHOLE_TUPLE.fullmatch(text):
        return [f"{where}: {text} is passed as text. Use square brackets for a list, or quote it if text is meant."]
    if _PROBABLY_NOT_TEXT.fullmatch(text):
        return [f"{where}: {text} is passed as text. Quote it if that is meant."]
    return []


def _review_mapping(names: set[str], section: str, parameter: str, where: str) -> list[str]:
    """Refuse a W&B range under `params` or `grid`, and return a warning if the mapping looks like another range."""
    if "distribution" in names and len(names) > 1 and names <= _WANDB_RANGE_KEYS:
        raise Refusal(f"{where} is a W&B range. Put it under search.space, as {{low: …, high: …}}.")
    if names in _RANGE_LIKE_KEYS or (section == "params" and names == {"values"}):
        read_as = " and ".join(f"{parameter}.{name}" for name in sorted(names))
        return [f"{where} is read as the parameters {read_as}, not as a value, an axis or a range."]
    return []
