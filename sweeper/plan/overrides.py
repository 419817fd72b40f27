"""`key=value` arguments, in Hydra's override grammar."""

import itertools
import os
import re
from dataclasses import dataclass
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, IntervalSweep, QuotedString, RangeSweep
from hydra.errors import HydraException

from sweeper.errors import Refusal, redact
from sweeper.plan.spec import MAX_TRIALS
from sweeper.storage import expanded

_FUNCTION = re.compile(r"(range|choice|interval|tag|sort|shuffle|glob|int|float|str|bool)\(")
_VERBATIM = ("out", "ablation", "objective", "name", "description", "ray.address", "mlflow.experiment")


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


def parse(argument: str) -> Override:
    key, equals, text = argument.partition("=")
    bare = key.strip().lstrip("+~")
    if key.startswith("~") and bare:
        return Override(bare, None, deletes=True)
    if not equals or not bare:
        raise Refusal(f"{redact(argument)}: arguments have the form key=value, such as ablation=heads.")
    verbatim = bare in _VERBATIM and not text.startswith(("'", '"'))
    return Override(bare, text if verbatim else _value(argument, text), adds=key.startswith("+"))


def _value(argument: str, text: str) -> Any:
    if "\0" not in text and re.search(r"[,\[{(\\]", text) and os.path.exists(expanded(text)):  # noqa: PTH110
        return text
    try:
        override = OverridesParser.create().parse_override(f"key={text}")
    except (HydraException, RecursionError) as error:
        if _FUNCTION.match(text):
            raise Refusal(f"{argument}: {str(error).splitlines()[0]}") from None
        # Hydra's grammar rejects accents, `~`, brackets and `?a=b` unless quoted; people type them bare.
        parts = text.split(",") if "://" not in text and text.strip(",") else [text]
        if len(parts) > 1 and not all(part.strip() for part in parts):
            raise Refusal(f"{argument}: a value between commas is empty.") from None
        return Axis([_value(argument, part.strip()) for part in parts]) if len(parts) > 1 else text
    found = override._value
    if isinstance(found, IntervalSweep):
        return Searched({"low": found.start, "high": found.end, "log": "log" in found.tags})
    if not override.is_sweep_override():
        return _plain(found)
    if not isinstance(found, ChoiceSweep | RangeSweep):
        raise Refusal(f"{argument}: glob() is not supported; list the values.")
    try:
        values = found.list if isinstance(found, ChoiceSweep) else list(itertools.islice(found.range(), MAX_TRIALS + 1))
    except (HydraException, ValueError) as error:
        raise Refusal(f"{argument}: {error}") from None
    if not 0 < len(values) <= MAX_TRIALS:
        raise Refusal(f"{argument} must give between 1 and {MAX_TRIALS:,} values, the limit on trials.")
    return Searched({"choices": _plain(values)}) if "search" in found.tags else Axis(_plain(values))


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {str(_plain(key)): _plain(item) for key, item in value.items()}
    return value.text if isinstance(value, QuotedString) else value
