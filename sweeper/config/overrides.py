"""`key=value` arguments, in Hydra's override grammar."""

import ast
import math
import os
import random
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, IntervalSweep, QuotedString, RangeSweep
from hydra.errors import HydraException

from sweeper import catalog
from sweeper.config.foreign import spelt_twice
from sweeper.config.spec import MAX_TRIALS
from sweeper.errors import Refusal, redact
from sweeper.storage import expanded

_FUNCTION = re.compile(r"(range|choice|interval|tag|sort|shuffle|glob|int|float|str|bool)\(")
_SORTED = re.compile(r"sort\( *(?:sweep=)?((?:range|shuffle)\((?!\[).*\)) *(?:, *reverse=(true|false) *)?\)", re.I)
_VERBATIM = ("out", "ablation", "objective", "name", "description", "ray.address", "mlflow.experiment")
_COMMAND = ("command", "command.scores", "command.cwd")


@dataclass(frozen=True)
class Axis:
    values: list[Any]


@dataclass(frozen=True)
class Searched:
    dimension: dict[str, Any]


@dataclass(frozen=True)
class Override:
    key: str
    value: Any
    """A value, an `Axis` or a `Searched`."""
    adds: bool = False
    """`+key=value`: a parameter that the spec need not have declared."""
    deletes: bool = False
    text: str = field(default="", compare=False)
    """As it was typed."""


def parse(argument: str) -> Override:
    key, equals, text = argument.partition("=")
    bare = key.strip().lstrip("+~")
    if key.startswith("~") and bare:
        return Override(bare, None, deletes=True)
    if not equals or not bare:
        raise Refusal(f"{redact(argument)}: arguments have the form key=value, such as ablation=heads.")
    verbatim = bare in _VERBATIM and not text.startswith(("'", '"'))
    try:
        value = text if verbatim else _value(argument, text)
    except Refusal:
        if bare not in _COMMAND:
            raise
        value = text
    return Override(bare, value, adds=key.startswith("+"), text=text)


def as_command(override: Override) -> Override:
    """A command line is none of Hydra's grammar. Quotes around the whole of it are taken off."""
    if override.key not in _COMMAND or override.deletes:
        return override
    whole = re.fullmatch(r"""'([^']*)'|"([^"]*)\"""", override.text)
    return replace(override, value=override.text[1:-1] if whole else override.text)


def by_key(overrides: Sequence[Override]) -> tuple[dict[str, Override], list[str]]:
    """Mappings for one key add up. Of anything else the last holds; the warnings say so."""
    typed: dict[str, Override] = {}
    warnings = []
    for override in overrides:
        before = typed.get(override.key)
        if before and isinstance(before.value, dict) and isinstance(override.value, dict):
            override = replace(override, value=_merged(before.value, override.value), adds=before.adds or override.adds)
        elif before and (before.text, before.deletes) != (override.text, override.deletes):
            dropped = f"~{before.key}" if before.deletes else f"{before.key}={redact(before.text)}"
            warnings.append(f"{before.key} is given twice; the last holds, not {dropped}.")
            override = replace(override, adds=before.adds or override.adds)
        typed[override.key] = override
    return typed, warnings


def _merged(first: dict[Any, Any], second: dict[Any, Any]) -> dict[Any, Any]:
    both = {
        k: _merged(first[k], v) for k, v in second.items() if isinstance(v, dict) and isinstance(first.get(k), dict)
    }
    return first | second | both


def _steps(sweep: RangeSweep) -> list[Any]:
    """In decimal arithmetic, where 0.1 + 3 × 0.1 is not below 0.4."""
    ends: tuple[Any, ...] = (sweep.start, sweep.stop, sweep.step)
    if not sweep.step or not all(map(math.isfinite, ends)):
        raise ValueError("a range needs finite ends, and a step other than 0")
    start, stop, step = (Decimal(repr(end)) for end in ends)
    kind = int if all(isinstance(end, int) for end in ends) else float
    return [kind(start + n * step) for n in range(min(math.ceil((stop - start) / step), MAX_TRIALS + 1))]


def _tuples(text: str) -> Any:
    """`(1,2)`, or `(1,1),(1,2)` for an axis, as Python reads them."""
    with suppress(ValueError, SyntaxError, TypeError, RecursionError):
        found = ast.literal_eval(f"[{text}]") if text.startswith("(") else []
        if found and all(isinstance(value, tuple) for value in found):
            return Axis(found) if len(found) > 1 else found[0]
    return None


def _value(argument: str, text: str) -> Any:
    if "\0" not in text and re.search(r"[,\[{(\\]", text) and os.path.exists(expanded(text)):  # noqa: PTH110
        return text
    if (tuples := _tuples(text)) is not None:
        return tuples
    if ordering := _SORTED.fullmatch(text):
        # Hydra turns a range around by its ends, which gives other values where the step does not divide it.
        return Axis(sorted(_value(argument, ordering[1]).values, reverse=(ordering[2] or "").lower() == "true"))
    try:
        override = _parsed(text)
    except (HydraException, RecursionError) as error:
        if _FUNCTION.match(text):
            raise Refusal(f"{argument}: {str(error).splitlines()[0]}") from None
        # Hydra's grammar rejects accents, `~`, brackets and `?a=b` unless quoted; people type them bare.
        parts = text.split(",") if "://" not in text and text.strip(",") else [text]
        if len(parts) > 1 and not all(part.strip() for part in parts):
            raise Refusal(f"{argument}: a value between commas is empty.") from None
        if len(parts) > 1 and any(part.count(a) != part.count(b) for part in parts for a, b in ("()", "[]", "{}")):
            raise Refusal(f"{argument}: its commas lie inside brackets that cannot be read. Quote its texts.") from None
        return Axis([_value(argument, part.strip()) for part in parts]) if len(parts) > 1 else text
    found = override._value
    if override.type.name == "EXTEND_LIST":
        raise Refusal(f"{argument}: extend_list() is not supported; give the whole list.")
    if isinstance(found, IntervalSweep):
        return Searched({"low": found.start, "high": found.end, "log": "log" in found.tags})
    if not override.is_sweep_override():
        return _plain(found)
    if not isinstance(found, ChoiceSweep | RangeSweep):
        if not (names := found.filter(list(catalog.entries(argument.partition("=")[0].lstrip("+"))))):
            raise Refusal(f"{argument}: glob() matches no name. It chooses among those that `sweeper list` shows.")
        return Axis(names)
    if not re.search("""['"\\[{]|str\\(|range\\(""", text) and (twice := spelt_twice(re.split(r"[(), ]+", text))):
        raise Refusal(f"{argument}: {twice}.")
    try:
        values = found.list if isinstance(found, ChoiceSweep) else _steps(found)
    except (HydraException, ValueError) as error:
        raise Refusal(f"{argument}: {error}") from None
    if any(isinstance(value, ChoiceSweep | RangeSweep | IntervalSweep) for value in values):
        raise Refusal(f"{argument}: a sweep cannot be one of several values. List the values themselves.")
    if found.shuffle:
        random.Random(text).shuffle(values)
    if not 0 < len(values) <= MAX_TRIALS:
        raise Refusal(f"{argument} must give between 1 and {MAX_TRIALS:,} values, the limit on trials.")
    return Searched({"choices": _plain(values)}) if "search" in found.tags else Axis(_plain(values))


def _parsed(text: str) -> Any:
    """`shuffle` follows from the text, so that the same command is the same sweep."""
    state = random.getstate()
    random.seed(text)
    try:
        return OverridesParser.create().parse_override(f"key={text}")
    finally:
        random.setstate(state)


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    return value.text if isinstance(value, QuotedString) else value
