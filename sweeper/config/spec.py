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
    """Trials in each study, in place of a budget."""
    budget: Annotated[Positive, Field(le=MAX_TRIALS)] | None = None
    """Full trainings in each study; 10 for a named search. It selects the [search by rounds](search.md)."""
    check: bool | None = None
    """[Check leads for tuning luck](statistics.md#tuning-luck); on wherever cells are tuned apart."""
    scope: Literal["cell", "shared"] = "cell"
    """A study for each cell, or one for each condition."""
    sampler: Literal["tpe", "random"] = "tpe"
    """Optuna's."""
    pruner: Literal["median", "hyperband", "none"] = "median"
    """With a budget, only `none` can be chosen."""
    warmup: Annotated[Whole, Field(ge=0)] = 0
    """A trial's first reports of the metric, which cannot prune it; epochs, for the few-shot trainer."""
    width: Positive = 4
    """With `search.trials`: a study's trials at once. Changing it changes the study."""
    space: Space = {}
    """`{low, high, log}` or `{choices}` for each parameter, with an optional `when: {key: value}` on an axis, a fixed
    value or another dimension, and a list for alternatives. `{suggested: true}` takes the objective's range."""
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
    """What searches and exports select on; `val/acc` for the few-shot trainer."""
    mode: Mode | None = None
    """Its direction; by default [by its name](statistics.md#direction)."""
    compare: Annotated[str | list[str] | None, BeforeValidator(_distinct)] = None
    """What cells are compared on; by default the same score, on test. With several, the first leads the table."""
    modes: dict[str, Mode] = {}
    """The directions of other scores, as `metric.modes.NAME=min`."""

    @property
    def compared(self) -> list[str]:
        return listed(self.compare) if self.compare else []


class Resources(Section):
    cpus: Annotated[Amount, Field(gt=0)] | None = None
    """For each trial; by default by the machine."""
    gpus: Amount | None = None
    """For each trial; by default [packed by memory](clusters.md#cards). 0 hides the cards."""
    memory_gb: Amount | None = None
    """For each trial; by default what the objective states."""
    parallel: Positive | None = None
    """The most trials at once; by default all that fit."""


class Ray(Section):
    address: str | None = None
    """A cluster's `host:port`, `auto` or `local`; by default a private Ray."""
    wait: bool = False
    """Wait for nodes that do not exist yet."""


class TrialLimits(Section):
    timeout: Annotated[Amount, Field(gt=0)] | None = None
    """In seconds."""
    retries: Annotated[Whole, Field(ge=0)] = 2
    """After a worker dies."""
    give_up: Annotated[Whole, Field(ge=0)] = 5
    """Like failures at the start that stop a sweep; 0 never stops."""


class Keep(Section):
    gb: Amount = 2.0
    """The workspace's bound on weights and checkpoints."""


class Tracking(Section):
    enabled: bool = True
    """Log to MLflow."""
    experiment: str | None = None
    """By default the sweep's name."""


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
    """Of the sweep's folder and MLflow experiment; a file's name stands in."""
    description: str = ""
    """Heads the table and the report."""
    objective: str = BUILT_IN_OBJECTIVE
    """`file.py:function` or `package.module:function`; by default the few-shot trainer."""
    command: str | None = None
    """[A program as the objective](commands.md)."""
    command_style: Annotated[Literal["flags", "hydra", "wandb"] | None, Field(alias="command.style")] = None
    """How parameters are written on its command line."""
    command_scores: Annotated[str | None, Field(alias="command.scores")] = None
    """A file that holds its scores."""
    command_cwd: Annotated[str | None, Field(alias="command.cwd")] = None
    """The folder that it runs in."""
    command_wandb: Annotated[bool, Field(alias="command.wandb")] = False
    """Stand in for the script's `wandb`; on for a W&B sweep file."""
    preset: str | None = None
    """`quick`, or `full` if `data` is a path. For your own objective none, unless its file has `presets.quick`."""
    metric: Metric = Metric()
    params: dict[str, Any] = {}
    """[Fixed values](ablations.md#your-own-ablation)."""
    files: Annotated[list[str], BeforeValidator(listed)] = []
    """Parameters that name input files; for a command, also paths."""
    grid: dict[str, Annotated[list[Any], BeforeValidator(listed), Field(min_length=1)]] = {}
    """The axes, each with its values."""
    when: dict[str, dict[str, Any]] = {}
    """For an axis that applies only under a condition. A file has it inside the axis."""
    rows: dict[str, dict[str, Any]] = {}
    """[Named cells](ablations.md#named-rows-and-one-part-at-a-time)."""
    zip: list[list[str]] = []
    """Groups of axes that move together."""
    exclude: Annotated[list[dict[str, Any]], BeforeValidator(listed)] = []
    """Cells to leave out."""
    conditions: Annotated[list[str], BeforeValidator(listed)] = []
    """Axes that cells are compared within, not across."""
    baseline: Any = None
    """An axis value, or `baseline.AXIS=VALUE`; by default cells are compared with the best."""
    labels: dict[str, str] = {}
    """[Readable names](paper.md#names) for keys, values and scores."""
    search: Search = Search()
    seeds: Annotated[Positive | Literal["auto"], BeforeValidator(_count_or_auto)] = 5
    """Final trials a cell, or [until settled](statistics.md#seeds-until-settled). The quick preset has 2, or the
    ablation's own."""
    seeds_max: Annotated[Whole, Field(ge=2, le=MAX_TRIALS, alias="seeds.max")] = 30
    """The limit of `seeds=auto`, which it implies."""
    seeds_margin: Annotated[Amount | None, Field(alias="seeds.margin")] = None
    """The difference too small to matter, in the score's own unit: 0.01 is one point of accuracy. Under `auto`, 1 point
    or 1% of the best mean."""
    first_seed: Annotated[Whole, Field(ge=0, le=10**9)] = 0
    """Seeds count up from it."""
    # How and where it runs; none of this changes which sweep it is.
    out: str = "sweeps"
    """The workspace: a folder, or [an address](clusters.md#surviving-the-head)."""
    runner: Literal["ray", "inline"] = "ray"
    """`inline` runs trials one by one in this process."""
    time: Annotated[str | None, BeforeValidator(_duration)] = None
    """A [bound on this launch](ablations.md#a-bound-on-time), such as `2h`, `1h30m` or `45s`."""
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
