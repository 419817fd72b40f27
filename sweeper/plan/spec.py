"""The checked spec of a sweep."""

import json
import math
import re
import typing
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictInt, model_validator

from sweeper.trial import SPEC_FORMAT, Mode

FORMAT = SPEC_FORMAT
MAX_TRIALS = 100_000
BUILT_IN_OBJECTIVE = "sweeper.fewshot:objective"
ROW = "row"  # the axis of `rows` and `without`
GIVE_A_UNIT = "give a time with its unit, such as 2h, 1h30m or 45s"
_SECONDS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}

Whole = Annotated[StrictInt, BeforeValidator(lambda value: int(value) if str(value).isdecimal() else value)]
Positive = Annotated[Whole, Field(ge=1)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


def listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def same(value: Any, other: Any, among: Sequence[Any] = ()) -> bool:
    """`true` is never 1, and 1.0 is 1 only where the values that it is `among` do not have both."""
    if value != other or isinstance(value, bool) != isinstance(other, bool):
        return False
    return type(value) is type(other) or not {type(value), type(other)} <= {type(one) for one in among if one == value}


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)


class Dimension(Section):
    """A range, of integers if both bounds are; a list of choices; or what the objective has `suggested`."""

    low: StrictInt | float | None = None
    high: StrictInt | float | None = None
    log: bool = False
    choices: list[Any] | None = None
    when: dict[str, Any] = {}
    suggested: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.suggested:
            if (self.low, self.high, self.choices, self.log) != (None, None, None, False):
                raise ValueError("suggested takes the place of bounds and choices")
        elif self.choices is not None:
            if not self.choices or self.low is not None or self.high is not None or self.log:
                raise ValueError("give one or more choices, and no bounds beside them")
            stored = {repr(choice): json.dumps(choice, default=repr) for choice in self.choices}
            if len(set(stored.values())) < len(stored):
                raise ValueError("a study cannot tell a tuple from the same list, or a key 1 from '1'; keep one")
        elif self.low is None or self.high is None:
            raise ValueError("give low and high, or choices")
        elif not -math.inf < self.low < self.high < math.inf:
            raise ValueError(f"low ({self.low}) must be below high ({self.high}), and both finite")
        elif self.log and self.low <= 0:
            raise ValueError(f"a log scale needs low above 0, not {self.low}")
        return self

    def holds(self, value: Any) -> bool:
        if self.choices is not None:
            return any(same(value, choice, self.choices) for choice in self.choices)
        number = isinstance(value, int if self.integer else int | float) and not isinstance(value, bool)
        return number and bool(self.ends[0] <= value <= self.ends[1])

    def nearest(self, value: Any) -> Any:
        """The value, or else the end that it lies beyond, or else the middle."""
        if self.holds(value):
            return value
        if self.choices is not None:
            return self.choices[0]
        low, high = self.ends
        if isinstance(value, int | float) and not isinstance(value, bool) and not math.isnan(value):
            value = min(max(value, low), high)
        else:
            value = math.sqrt(low * high) if self.log else (low + high) / 2
        return round(value) if self.integer else float(value)

    def identity(self) -> dict[str, Any]:
        return self.model_dump(exclude={"when", "suggested"})

    @property
    def integer(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)

    @property
    def ends(self) -> list[Any]:
        if self.choices is not None:
            return self.choices
        return [self.low, self.high] if self.integer else [float(end or 0) for end in (self.low, self.high)]


Space = dict[str, Annotated[list[Dimension], BeforeValidator(listed)]]


class Search(Section):
    trials: Positive = 20
    budget: Annotated[Positive, Field(le=MAX_TRIALS)] | None = None
    """In full trainings. It selects the search by rounds, in place of `trials`."""
    check: bool | None = None
    """For tuning luck."""
    scope: Literal["cell", "shared"] = "cell"
    sampler: Literal["tpe", "random"] = "tpe"
    pruner: Literal["median", "hyperband", "none"] = "median"
    warmup: Annotated[Whole, Field(ge=0)] = 0
    width: Positive = 4
    space: Space = {}
    spaces: dict[str, Space] = {}
    """What the names on a `search` axis stand for."""


def _distinct(names: Any) -> Any:
    """One name is the same in a list as without."""
    if not isinstance(names, list):
        return names
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError("give a score's name, or a list of names")
    return names[0] if len(set(names)) == 1 else list(dict.fromkeys(names))


class Metric(Section):
    name: str | None = None
    mode: Mode | None = None
    compare: Annotated[str | list[str] | None, BeforeValidator(_distinct)] = None
    """With several, the first leads the table."""
    modes: dict[str, Mode] = {}
    """The directions of other scores than `name`."""

    @property
    def compared(self) -> list[str]:
        return listed(self.compare) if self.compare else []


class Resources(Section):
    cpus: Annotated[Amount, Field(gt=0)] | None = None
    gpus: Amount | None = None
    memory_gb: Amount | None = None
    parallel: Positive | None = None


class Ray(Section):
    address: str | None = None
    wait: bool = False


class TrialLimits(Section):
    timeout: Annotated[Amount, Field(gt=0)] | None = None
    retries: Annotated[Whole, Field(ge=0)] = 2
    give_up: Annotated[Whole, Field(ge=0)] = 5


class Keep(Section):
    gb: Amount = 2.0


class Tracking(Section):
    enabled: bool = True
    experiment: str | None = None


def seconds_in(duration: Any) -> float | None:
    """Of text such as `2h`, `1h30m` or `45s`."""
    part = r"(\d+\.?\d*) ?(d|h|min|m|s) ?"
    if not isinstance(duration, str) or not re.fullmatch(f"(?:{part})+", duration):
        return None
    return sum(float(number) * _SECONDS[unit[0]] for number, unit in re.findall(part, duration))


def _duration(value: Any) -> Any:
    if value is not None and not seconds_in(value):
        raise ValueError(GIVE_A_UNIT)
    return value


def _count_or_auto(value: Any) -> Any:
    if value != "auto" and not (str(value).isdecimal() and int(value) > 0):
        raise ValueError("give a whole number greater than or equal to 1, or auto")
    return value


class Spec(Section):
    format: int = FORMAT
    name: str = "sweep"
    description: str = ""
    objective: str = BUILT_IN_OBJECTIVE
    command: str | None = None
    command_style: Annotated[Literal["flags", "hydra", "wandb"] | None, Field(alias="command.style")] = None
    command_scores: Annotated[str | None, Field(alias="command.scores")] = None
    command_cwd: Annotated[str | None, Field(alias="command.cwd")] = None
    command_wandb: Annotated[bool, Field(alias="command.wandb")] = False
    preset: str | None = None
    metric: Metric = Metric()
    params: dict[str, Any] = {}
    files: Annotated[list[str], BeforeValidator(listed)] = []
    grid: dict[str, Annotated[list[Any], BeforeValidator(listed), Field(min_length=1)]] = {}
    when: dict[str, dict[str, Any]] = {}
    """For an axis that applies only under a condition. A file has it inside the axis."""
    rows: dict[str, dict[str, Any]] = {}
    zip: list[list[str]] = []
    exclude: Annotated[list[dict[str, Any]], BeforeValidator(listed)] = []
    conditions: Annotated[list[str], BeforeValidator(listed)] = []
    baseline: Any = None
    labels: dict[str, str] = {}
    search: Search = Search()
    seeds: Annotated[Positive | Literal["auto"], BeforeValidator(_count_or_auto)] = 5
    seeds_max: Annotated[Whole, Field(ge=2, le=MAX_TRIALS, alias="seeds.max")] = 30
    seeds_margin: Annotated[Amount | None, Field(alias="seeds.margin")] = None
    first_seed: Annotated[Whole, Field(ge=0, le=10**9)] = 0
    # How and where it runs; none of this changes which sweep it is.
    out: str = "sweeps"
    runner: Literal["ray", "inline"] = "ray"
    time: Annotated[str | None, BeforeValidator(_duration)] = None
    resources: Resources = Resources()
    trial: TrialLimits = TrialLimits()
    ray: Ray = Ray()
    keep: Keep = Keep()
    mlflow: Tracking = Tracking()

    @property
    def looks(self) -> list[int]:
        """Under `seeds=auto`: each is about half as many again as the one before."""
        looks = [4, 6, 9, 13, 20, 30]
        while looks[-1] < self.seeds_max:
            looks.append(looks[-1] * 3 // 2)
        return [*(n for n in looks if n < self.seeds_max), self.seeds_max] if self.seeds == "auto" else []

    @property
    def most_seeds(self) -> int:
        return self.seeds_max if self.seeds == "auto" else self.seeds


def _keys(model: type[BaseModel], prefix: str = "") -> list[str]:
    keys = []
    for name, hint in typing.get_type_hints(model).items():
        if name in model.model_fields:
            keys += (
                _keys(hint, f"{name}.")
                if isinstance(hint, type) and issubclass(hint, Section)
                else [prefix + (model.model_fields[name].alias or name)]
            )
    return keys


OWN_KEYS = (*(key for key in _keys(Spec) if key != "when"), "ablation", "search", "metric", "without")
LATER_KEYS = (
    *(
        "time",
        "seeds.max",
        "seeds.margin",
        "search.budget",
        "search.check",
        "metric.modes",
        "rows",
        "without",
        "labels",
    ),
    *(key for key in OWN_KEYS if key.startswith("command")),
)
"""The first release lacked these, so an objective may have a parameter of the same name, which goes first."""
SECTIONS = tuple(dict.fromkeys(key.partition(".")[0] for key in OWN_KEYS if "." in key))
