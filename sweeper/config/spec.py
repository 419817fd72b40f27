"""The spec: a sweep's settings as one typed, frozen value.

Each field is a key that users can set. Its docstring is its entry in docs/configuration.md (scripts/key_tables.py).
"""

import json
import math
import re
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictInt, model_validator

from sweeper.config.values import as_list, is_number, same_value
from sweeper.trial import Mode

FORMAT = 3
MAX_TRIALS = 100_000
BUILT_IN_OBJECTIVE = "sweeper.fewshot:objective"
ROW = "row"  # This is the axis that `rows` and `without` make.
NO_SEARCH = "none"  # On a `search` axis, this is the value of the cells that are not tuned.
_SECONDS = {"d": 86_400, "h": 3600, "min": 60, "m": 60, "s": 1}


def seconds_in(duration: Any) -> float | None:
    """Return the seconds in text such as `2h`, `1h30m` or `45s`, or None for anything else."""
    part = r"(\d+\.?\d*) ?(d|h|min|m|s) ?"
    if not isinstance(duration, str) or not re.fullmatch(f"(?:{part})+", duration):
        return None
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, duration))


def _digits_as_integer(value: Any) -> Any:
    """Read text such as "007" as an integer."""
    return int(value) if str(value).isdecimal() else value


def _require_duration(value: Any) -> Any:
    """Reject a time that is zero or has no unit."""
    if value is not None and not seconds_in(value):
        raise ValueError("give a time with its unit, such as 2h, 1h30m or 45s. A parameter goes as params.time")
    return value


def _require_count_or_auto(value: Any) -> Any:
    """Reject a number of seeds with one message, where pydantic would give one for each alternative."""
    if value != "auto" and not (str(value).isdecimal() and int(value) > 0):
        raise ValueError("give a whole number greater than or equal to 1, or auto")
    return value


def _require_current_format(value: Any) -> Any:
    """Reject a typed format. A file's own format has been upgraded by the time that it gets here."""
    if value != FORMAT:
        raise ValueError("this key belongs to stored specs; remove it. A parameter goes as params.format")
    return value


def _distinct_names(names: Any) -> Any:
    """Drop repeated names of scores, and unwrap a list of one, so that equal settings give the same sweep."""
    if not isinstance(names, list):
        return names
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError("give a score's name, or a list of names")
    distinct = list(dict.fromkeys(names))
    return distinct[0] if len(distinct) == 1 else distinct


Whole = Annotated[StrictInt, BeforeValidator(_digits_as_integer)]
Positive = Annotated[Whole, Field(ge=1)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Section(BaseModel):
    """A group of settings that cannot be changed and refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)


class Dimension(Section):
    """What a search may choose for one parameter: a range, a list of choices, or the objective's suggestion."""

    low: StrictInt | float | None = None
    high: StrictInt | float | None = None
    log: bool = False
    choices: list[Any] | None = None
    when: dict[str, Any] = {}
    """The dimension applies only where these parameters have these values."""
    suggested: bool = False
    """The objective's own range takes the place of bounds and choices."""
    integer: bool | None = None
    """The range has only whole numbers. By default that follows from the parameter's value, or else the bounds."""
    natural: bool = False
    """Nothing lies beyond the range's ends, so a best value there casts no doubt on a verdict."""

    @model_validator(mode="after")
    def _require_one_form(self) -> Self:
        """Reject anything but a usable range, usable choices or a suggestion."""
        has_range = self.low is not None or self.high is not None or self.log
        if self.suggested:
            if has_range or self.choices is not None:
                raise ValueError("suggested takes the place of bounds and choices")
        elif self.choices is not None:
            if has_range or not self.choices:
                raise ValueError("give one or more choices, and no bounds beside them")
            as_json = {repr(choice): json.dumps(choice, default=repr) for choice in self.choices}
            if len(set(as_json.values())) < len(as_json):
                raise ValueError("a study cannot tell a tuple from the same list, or a key 1 from '1'; keep one")
        elif self.low is None or self.high is None:
            raise ValueError("give low and high, or choices")
        elif not -math.inf < self.low < self.high < math.inf:
            raise ValueError(f"low ({self.low}) must be below high ({self.high}), and both finite")
        elif self.log and self.low <= 0:
            raise ValueError(f"a log scale needs low above 0, not {self.low}")
        elif self.integer and (self.low % 1 or self.high % 1):
            raise ValueError(f"integer needs whole bounds, not {self.low} and {self.high}")
        return self

    @property
    def is_whole(self) -> bool:
        """Return whether this is a range of integers, which it is if both bounds are."""
        return isinstance(self.low, int) and isinstance(self.high, int)

    @property
    def ends(self) -> list[Any]:
        """Return the two bounds of a range, or all of the choices."""
        if self.choices is not None:
            return self.choices
        if self.is_whole:
            return [self.low, self.high]
        return [float(self.low or 0), float(self.high or 0)]

    def holds(self, value: Any) -> bool:
        """Return whether the search could choose `value`."""
        if self.choices is not None:
            return any(same_value(value, choice, self.choices) for choice in self.choices)
        if not is_number(value) or (self.is_whole and not isinstance(value, int)):
            return False
        low, high = self.ends
        return bool(low <= value <= high)

    def nearest(self, value: Any) -> Any:
        """Return the closest value that the search could choose. Failing that, return the first choice or middle."""
        if self.holds(value):
            return value
        if self.choices is not None:
            return self.choices[0]
        low, high = self.ends
        if is_number(value) and not math.isnan(value):
            value = min(max(value, low), high)
        elif self.log:
            value = math.sqrt(low * high)
        else:
            value = (low + high) / 2
        return round(value) if self.is_whole else float(value)

    def identity(self) -> dict[str, Any]:
        """Return the part of this dimension that goes into a study's key."""
        return self.model_dump(include={"low", "high", "log", "choices"})


# A space gives each parameter a list of alternatives, of which the first whose `when` holds is used.
Space = dict[str, Annotated[list[Dimension], BeforeValidator(as_list)]]


class Search(Section):
    """How cells are tuned."""

    budget: Annotated[Positive, Field(le=MAX_TRIALS)] = 10
    """Each [search](search.md) spends this many full trainings. `search.trials` is another name for it."""
    repeats: Annotated[Positive, Field(le=100)] = 3
    """Where seeds show a lead or equivalence, [search each cell this many times in all](statistics.md#tuning-luck)."""
    check: bool = True
    """Check each claim by repeating its cells' searches. If `false`, a verdict is only about the chosen settings."""
    scope: Literal["cell", "shared"] = "cell"
    """Run a study for each cell, or one for each condition."""
    sampler: Literal["gp", "tpe", "random"] = "gp"
    """Values come from a Gaussian process, from Optuna's TPE, or at random."""
    pruner: Literal["hyperband", "none"] = "hyperband"
    """Poor trials are paused by successive halving. With `none`, every trial runs to its end."""
    warmup: Annotated[Whole, Field(ge=0)] = 0
    """A trial is not paused at its first N reports of the metric. The few-shot trainer reports once an epoch."""
    width: Positive = 1
    """A study runs this many trainings' worth of trials at once. It then learns a little less from each."""
    space: Space = {}
    """Give each parameter `{low, high, log}` or `{choices}`, or a list of alternatives. `when: {key: value}` ties one
    to an axis, a fixed value or another dimension. `{suggested: true}` takes the objective's range. For `integer`
    and `natural`, see [Searches](search.md#ranges)."""
    spaces: dict[str, Space] = {}
    """These are the spaces that the names on a `search` axis stand for."""


class Metric(Section):
    """Which scores are selected and compared on."""

    name: str | None = None
    """Searches and exports select on this score. The few-shot trainer uses `val/acc`."""
    mode: Mode | None = None
    """This is the score's direction. By default it [follows from its name](statistics.md#direction)."""
    compare: Annotated[str | list[str] | None, BeforeValidator(_distinct_names)] = None
    """Cells are compared on these scores. The default is `metric.name`, on test if the objective declares that."""
    modes: dict[str, Mode] = {}
    """Give the directions of other scores as `metric.modes.NAME=min`."""
    epoch: Literal["last", "best"] = "last"
    """A trial's scores are read at its last report, or at the one that is best on `metric.name`."""
    tune_on_test: bool = False
    """Allow a search to select on a test score. The table's caption then says so."""

    @property
    def compared(self) -> list[str]:
        """Return the scores under `compare` as a list."""
        return as_list(self.compare) if self.compare else []


class Resources(Section):
    """What each trial is given."""

    cpus: Annotated[Amount, Field(gt=0)] | None = None
    """Each trial gets this many CPUs. By default that depends on the machine."""
    gpus: Amount | None = None
    """Each trial gets this many GPUs, and 0 hides them. By default trials are [packed by memory](clusters.md)."""
    memory_gb: Amount | None = None
    """Each trial needs this much memory. By default it is what the objective states."""
    parallel: Positive | None = None
    """At most this many trials run at once. By default all that fit do."""


class Ray(Section):
    """Which Ray runs the trials."""

    address: str | None = None
    """Connect to a cluster's `host:port`, to `auto` or to `local`. By default a private Ray is started."""
    wait: bool = False
    """Wait for nodes that do not exist yet."""


class Slurm(Section):
    """Which jobs `cluster=slurm` asks the queue for."""

    partition: str | None = None
    """Worker jobs go to this partition. By default it is the cluster's."""
    workers: Positive = 4
    """At most this many worker jobs are queued or running at once."""
    time: str | int | None = None
    """Each worker job has this limit, such as `4h`. By default it is a day, or the partition's limit."""
    options: dict[str, Any] = {}
    """These further options go to `sbatch`, as in `{account: lab, qos: normal}`."""


class TrialLimits(Section):
    """When a trial, or a failing sweep, is given up."""

    timeout: Annotated[Amount, Field(gt=0)] | None = None
    """A trial fails after this many seconds."""
    retries: Annotated[Whole, Field(ge=0)] = 2
    """A trial whose worker dies is tried again this many times."""
    give_up: Annotated[Whole, Field(ge=0)] = 5
    """Stop the sweep when its first N trials all fail with the same error. 0 turns this off."""


class Keep(Section):
    """How much the workspace keeps."""

    gb: Amount = 2.0
    """The workspace keeps this many gigabytes of weights and checkpoints, and as many of what commands wrote."""


class Tracking(Section):
    """How results are logged to MLflow."""

    enabled: bool = True
    """Log to MLflow."""
    experiment: str | None = None
    """Log to this experiment. By default it has the sweep's name."""


class Spec(Section):
    """All settings of one sweep. Those from `out` on say how and where it runs, and do not change which sweep it is."""

    format: Annotated[int, BeforeValidator(_require_current_format)] = FORMAT
    name: str = "sweep"
    """This names the sweep's folder and MLflow experiment. By default it is the ablation file's name."""
    description: str = ""
    """This text heads the table and the report."""
    objective: str = BUILT_IN_OBJECTIVE
    """Run `file.py:function` or `package.module:function`. The default is the few-shot trainer."""
    command: str | None = None
    """Run [a program as the objective](commands.md)."""
    command_style: Annotated[
        Literal["flags", "equals", "hydra", "none", "wandb"] | None, Field(alias="command.style")
    ] = None
    """Parameters go on the command line as `--name value`, `--name=value`, `name=value`, or not at all. `wandb` is
    another name for `equals`."""
    command_config: Annotated[str | None, Field(alias="command.config")] = None
    """Parameters are set in each trial's copy of this YAML, JSON or TOML file."""
    command_adds: Annotated[list[str], BeforeValidator(as_list), Field(alias="command.adds")] = []
    """The program's configuration need not have these parameters. Typing `+name=` lists one here."""
    command_scores: Annotated[str | None, Field(alias="command.scores")] = None
    """The program writes its scores to this CSV or JSON file, or this folder of TensorBoard events."""
    command_items: Annotated[str | None, Field(alias="command.items")] = None
    """The program writes [each test item's score](commands.md#test-items) to this CSV or JSON Lines file."""
    command_shared: Annotated[list[str], BeforeValidator(as_list), Field(alias="command.shared")] = []
    """Trials may write to these files and folders, such as a cache, which are neither copied nor keyed."""
    command_cwd: Annotated[str | None, Field(alias="command.cwd")] = None
    """The program runs in a copy of this folder."""
    command_wandb: Annotated[bool, Field(alias="command.wandb")] = False
    """Run the program's W&B calls offline, and read its scores from them. A W&B sweep file turns this on."""
    preset: str | None = None
    """The default is `quick`, or `full` if `data` is a path. Your own objective has none, unless its file has
    `presets.quick`."""
    metric: Metric = Metric()
    params: dict[str, Any] = {}
    """These parameters have [fixed values](ablations.md#your-own-ablation)."""
    files: Annotated[list[str], BeforeValidator(as_list)] = []
    """These parameters name input files. A command may also list paths that it reads outside its project."""
    grid: dict[str, Annotated[list[Any], BeforeValidator(as_list), Field(min_length=1)]] = {}
    """These are the axes, each with its values."""
    when: dict[str, dict[str, Any]] = {}
    """An axis listed here applies only where its rule holds. A file has the rule inside the axis."""
    unset: dict[str, dict[str, Any]] = {}
    """Leave a parameter unset in the cells that match its rule, as in `{dropout: {model: [sn, ca]}}`."""
    rows: dict[str, dict[str, Any]] = {}
    """These are [named cells](ablations.md#named-rows-and-one-part-at-a-time)."""
    zip: list[list[str]] = []
    """The axes in each of these groups move together."""
    exclude: Annotated[list[dict[str, Any]], BeforeValidator(as_list)] = []
    """Leave out the cells that match any of these rules."""
    conditions: Annotated[list[str], BeforeValidator(as_list)] = []
    """Cells are compared within these axes, not across them."""
    baseline: Any = None
    """Compare with the cell of this axis value, or of `baseline.AXIS=VALUE`. By default it is the best cell."""
    labels: dict[str, str] = {}
    """Give keys, values and scores [readable names](paper.md#names)."""
    search: Search = Search()
    seeds: Annotated[Positive | Literal["auto"], BeforeValidator(_require_count_or_auto)] = 5
    """Run this many final trials a cell, or add more [until settled](statistics.md#seeds-until-settled). The quick
    preset has 2, or the ablation's own."""
    seeds_max: Annotated[Whole, Field(ge=2, le=MAX_TRIALS, alias="seeds.max")] = 30
    """This limits `seeds=auto`, which it implies."""
    seeds_margin: Annotated[Amount | None, Field(alias="seeds.margin")] = None
    """A smaller difference does not matter. It is in the score's own unit, so 0.01 is one point of accuracy. Under
    `auto` the default is 1 point, or 1% of the best mean."""
    first_seed: Annotated[Whole, Field(ge=0, le=10**9)] = 0
    """Seeds count up from this one."""
    out: str = "sweeps"
    """The workspace is this folder, or [an address](clusters.md#surviving-the-head)."""
    runner: Literal["ray", "inline"] = "ray"
    """`inline` runs trials one by one, without Ray."""
    cluster: Literal["slurm"] | None = None
    """This names where workers come from: `slurm` takes them from [a Slurm queue](clusters.md)."""
    slurm: Slurm = Slurm()
    time: Annotated[str | None, BeforeValidator(_require_duration)] = None
    """[End this launch](ablations.md#a-bound-on-time) within a time such as `2h`, `1h30m` or `45s`."""
    resources: Resources = Resources()
    trial: TrialLimits = TrialLimits()
    ray: Ray = Ray()
    keep: Keep = Keep()
    mlflow: Tracking = Tracking()

    @property
    def interim_seeds(self) -> list[int]:
        """Return the numbers of seeds at which `seeds=auto` makes an interim analysis. Each is about half more."""
        if self.seeds != "auto":
            return []
        counts = [4, 6, 9, 13, 20, 30]
        while counts[-1] < self.seeds_max:
            counts.append(counts[-1] * 3 // 2)
        return [count for count in counts if count < self.seeds_max] + [self.seeds_max]

    @property
    def most_seeds(self) -> int:
        """Return the largest number of seeds that a cell may get."""
        return self.seeds_max if self.seeds == "auto" else self.seeds


def _dotted_keys(section: type[Section], prefix: str = "") -> list[str]:
    """Return the keys of a section's fields, as users write them."""
    keys = []
    for name, field in section.model_fields.items():
        if isinstance(field.default, Section):
            keys += _dotted_keys(type(field.default), f"{name}.")
        else:
            keys.append(prefix + (field.alias or name))
    return keys


_SHORT_FORMS = ("ablation", "search", "search.trials", "metric", "without")
# These keys belong to the sweep. Any other key is a parameter of the objective.
OWN_KEYS = (*(key for key in _dotted_keys(Spec) if key != "when"), *_SHORT_FORMS)
# These are the first parts of the dotted ones, such as `search`.
SECTIONS = frozenset(key.partition(".")[0] for key in OWN_KEYS if "." in key)
