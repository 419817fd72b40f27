"""Parses `key=value` arguments, which follow Hydra's override grammar."""

import ast
import math
import os
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, Glob, IntervalSweep, QuotedString, RangeSweep
from hydra.core.override_parser.types import Override as HydraOverride
from hydra.errors import HydraException

from sweeper import catalog
from sweeper.config.foreign import refuse_number_spelt_twice
from sweeper.config.spec import MAX_TRIALS
from sweeper.errors import Refusal, redact
from sweeper.storage import expanded

_TEXT_KEYS = ("out", "ablation", "objective", "name", "description", "ray.address", "mlflow.experiment",
              "slurm.partition")  # fmt: skip
_COMMAND_KEYS = ("command", "command.scores", "command.cwd", "command.config", "command.items")

_HYDRA_FUNCTION = re.compile(r"(range|choice|interval|tag|sort|shuffle|glob|int|float|str|bool)\(")
_SORTED_SWEEP = re.compile(
    r"sort\( *(?:sweep=)?(?P<sweep>(?:range|shuffle)\((?!\[).*\)) *(?:, *reverse=(?P<reverse>true|false) *)?\)",
    re.IGNORECASE,
)
_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")
_NOT_BARE_NUMBERS = re.compile(r"""['"\[{]|str\(|range\(""")


@dataclass(frozen=True)
class Axis:
    """Several values that were typed for one key, such as `1,2`. They become an axis of the grid."""

    values: list[Any]
    pattern: Glob | None = field(default=None, compare=False)
    """They were chosen by this `glob()`, which a Hydra app applies to its own group instead."""


@dataclass(frozen=True)
class Searched:
    """A range or choices that were typed for a key, such as `interval(0,1)`. They become a search dimension."""

    dimension: dict[str, Any]


@dataclass(frozen=True)
class Override:
    """One parsed argument."""

    key: str
    value: Any
    """This is a plain value, an `Axis` or a `Searched`."""
    adds: bool = False
    """It was typed as `+key=value`, which allows a parameter that no file declares."""
    deletes: bool = False
    """It was typed as `~key`, which removes the key."""
    text: str = field(default="", compare=False)
    """This is the value as it was typed."""


def parse(argument: str) -> Override:
    """Parse one argument of the form `key=value`, `+key=value` or `~key`."""
    prefixed_key, equals, text = argument.partition("=")
    key = prefixed_key.strip().lstrip("+~")
    if key and prefixed_key.startswith("~"):
        return Override(key, None, deletes=True)
    if not key or not equals:
        raise Refusal(f"{redact(argument)}: arguments have the form key=value, such as ablation=heads.")
    is_text = key in _TEXT_KEYS or (key.startswith("slurm.options.") and "," in text)
    if key in _COMMAND_KEYS:
        value = text[1:-1] if _QUOTED.fullmatch(text) else text
    elif is_text and not text.startswith(("'", '"')):
        value = text
    else:
        value = _parse_value(text, argument)
    return Override(key, value, adds=prefixed_key.startswith("+"), text=text)


def by_key(overrides: Sequence[Override]) -> tuple[dict[str, Override], list[str]]:
    """Return one override for each key, and a warning for each that a later one replaced. Mappings add up."""
    typed: dict[str, Override] = {}
    warnings = []
    for override in overrides:
        earlier = typed.get(override.key)
        if earlier is None:
            typed[override.key] = override
            continue
        value = override.value
        if isinstance(earlier.value, dict) and isinstance(value, dict):
            value = _merge_mappings(earlier.value, value)
        elif (earlier.text, earlier.deletes) != (override.text, override.deletes):
            dropped = f"~{earlier.key}" if earlier.deletes else redact(f"{earlier.key}={earlier.text}")
            warnings.append(f"{earlier.key} is given twice; the last holds, not {dropped}.")
        typed[override.key] = replace(override, value=value, adds=earlier.adds or override.adds)
    return typed, warnings


def _merge_mappings(first: dict[Any, Any], second: dict[Any, Any]) -> dict[Any, Any]:
    """Return `second` laid over `first`, at every depth."""
    merged = dict(first)
    for key, value in second.items():
        if isinstance(value, dict) and isinstance(first.get(key), dict):
            value = _merge_mappings(first[key], value)
        merged[key] = value
    return merged


def _parse_value(text: str, argument: str) -> Any:
    """Return the value, `Axis` or `Searched` that `text` stands for. Refusals quote the whole `argument`."""
    if _is_path_with_punctuation(text):
        return text
    tuples = _parse_tuples(text)
    if tuples:
        return Axis(tuples) if len(tuples) > 1 else tuples[0]
    sorting = _SORTED_SWEEP.fullmatch(text)
    if sorting:
        # Hydra turns a range around by its ends, which gives other values where the step does not divide it.
        values = _parse_value(sorting["sweep"], argument).values
        return Axis(sorted(values, reverse=str(sorting["reverse"]).lower() == "true"))
    try:
        parsed = _parse_with_hydra(text)
    except (HydraException, RecursionError) as error:
        if _HYDRA_FUNCTION.match(text):
            raise Refusal(f"{argument}: {str(error).splitlines()[0]}") from None
        return _parse_bare_text(text, argument)
    return _convert(parsed, text, argument)


def _is_path_with_punctuation(text: str) -> bool:
    """Return whether `text` names an existing file whose commas or brackets must not be read as grammar."""
    if "\0" in text or not re.search(r"[,\[{(\\]", text):
        return False
    return os.path.exists(expanded(text))  # noqa: PTH110 (Path.exists raises on a name that is too long)


def _parse_tuples(text: str) -> list[tuple[Any, ...]]:
    """Return the tuples in text such as `(1,2)` or `(1,1),(1,2)`. Any other text gives an empty list."""
    if not text.startswith("("):
        return []
    try:
        values = ast.literal_eval(f"[{text}]")
    except (ValueError, SyntaxError, TypeError, RecursionError):
        return []
    return list(values) if all(isinstance(value, tuple) for value in values) else []


def _parse_with_hydra(text: str) -> HydraOverride:
    """Run Hydra's parser. Its `shuffle` is seeded by the text, so that the same command is the same sweep."""
    state = random.getstate()
    random.seed(text)
    try:
        return OverridesParser.create().parse_override(f"key={text}")
    finally:
        random.setstate(state)


def _parse_bare_text(text: str, argument: str) -> Any:
    """Read text that Hydra takes only in quotes: accents, `~`, brackets and `?a=b`. Commas still make an axis."""
    if "," not in text or "://" in text or not text.strip(","):
        return text
    parts = [part.strip() for part in text.split(",")]
    if not all(parts):
        raise Refusal(f"{argument}: a value between commas is empty.") from None
    if not all(map(_has_balanced_brackets, parts)):
        raise Refusal(f"{argument}: its commas lie inside brackets that cannot be read. Quote its texts.") from None
    return Axis([_parse_value(part, argument) for part in parts])


def _has_balanced_brackets(text: str) -> bool:
    """Return whether `text` closes as many brackets of each kind as it opens."""
    return all(text.count(opening) == text.count(closing) for opening, closing in ("()", "[]", "{}"))


def _convert(parsed: HydraOverride, text: str, argument: str) -> Any:
    """Turn the result of Hydra's parser into a value, an `Axis` or a `Searched`."""
    value = parsed._value  # `value()` would drop a sweep's kind and tags.
    if isinstance(value, IntervalSweep):
        return Searched({"low": value.start, "high": value.end, "log": "log" in value.tags})
    if isinstance(value, Glob):
        return _matching_names(value, argument)
    if isinstance(value, ChoiceSweep | RangeSweep):
        values = _sweep_values(value, text, argument)
        return Searched({"choices": values}) if "search" in value.tags else Axis(values)
    return _unquote(value)


def _matching_names(pattern: Glob, argument: str) -> Axis:
    """Return the names in the catalog that an argument such as `model=glob(b*)` chooses."""
    group = argument.partition("=")[0].lstrip("+")
    return Axis(pattern.filter(list(catalog.entries(group))), pattern)


def _sweep_values(sweep: ChoiceSweep | RangeSweep, text: str, argument: str) -> list[Any]:
    """Return the values of a list of choices or of a range."""
    if not _NOT_BARE_NUMBERS.search(text):
        refuse_number_spelt_twice(re.split(r"[(), ]+", text), argument)
    values = sweep.list if isinstance(sweep, ChoiceSweep) else _range_values(sweep, argument)
    if any(isinstance(value, ChoiceSweep | RangeSweep | IntervalSweep) for value in values):
        raise Refusal(f"{argument}: a sweep cannot be one of several values. List the values themselves.")
    if sweep.shuffle:
        random.Random(text).shuffle(values)
    if not 0 < len(values) <= MAX_TRIALS:
        raise Refusal(f"{argument} must give between 1 and {MAX_TRIALS:,} values, the limit on trials.")
    return [_unquote(value) for value in values]


def _range_values(sweep: RangeSweep, argument: str) -> list[Any]:
    """Return a range's values, at most one beyond the limit. Decimals keep 0.1 + 3 × 0.1 from falling below 0.4."""
    numbers: tuple[Any, ...] = (sweep.start, sweep.stop, sweep.step)
    if not sweep.step or not all(map(math.isfinite, numbers)):
        raise Refusal(f"{argument}: a range needs finite ends, and a step other than 0")
    start, stop, step = (Decimal(repr(number)) for number in numbers)
    number_type = int if all(isinstance(number, int) for number in numbers) else float
    count = min(math.ceil((stop - start) / step), MAX_TRIALS + 1)
    return [number_type(start + index * step) for index in range(count)]


def _unquote(value: Any) -> Any:
    """Replace Hydra's quoted strings by plain ones, at every depth."""
    if isinstance(value, list):
        return [_unquote(item) for item in value]
    if isinstance(value, dict):
        return {_unquote(key): _unquote(item) for key, item in value.items()}
    if isinstance(value, QuotedString):
        return value.text
    return value
