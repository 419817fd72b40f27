"""The few-shot trainer's settings. Defaults here are the classical one-class models'; `defaults.py` has the rest.

They are plain dataclasses that pydantic checks in `Config.of`, so that models also run where pydantic is missing.
"""

import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Annotated, Any, ClassVar, Literal

from sweeper.errors import Refusal, explain, nearest

METRICS = ("cosine", "euclidean", "poincare", "minkowski1", "minkowski3")
POOLINGS = ("sum", "mean", "max", "cls", "last", "sqrt", "weighted")


class _Checked:
    """An annotation: a function that sees the value first, and pydantic's limits."""

    def __init__(self, first: Callable[[Any], Any], **limits: Any) -> None:
        self.first, self.limits = first, limits

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic import BeforeValidator, Field

        return handler.generate_schema(Annotated[source, Field(**self.limits), BeforeValidator(self.first)])


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("give a number")
    return value


def _metric(name: Any) -> Any:
    if name in METRICS or re.fullmatch(r"minkowski([1-9]\d?(\.\d+)?|inf)", str(name)):
        return name
    raise ValueError(f"unknown metric (minkowskiP takes any P from 1 to 99, or inf). {nearest(str(name), METRICS)}")


def _pooling(name: Any) -> Any:
    if unknown := [part for part in str(name).split("+") if part not in POOLINGS]:
        raise ValueError(f"unknown name. {nearest(unknown[0], POOLINGS)}")
    return name


def _names(given: Any) -> list[Any]:
    names = given if isinstance(given, list | tuple) else [given]
    return [str(name).lower() if isinstance(name, bool) else name for name in names]


Count = Annotated[int, _Checked(_number, ge=1, le=10_000_000)]
Several = Annotated[int, _Checked(_number, ge=2, le=10_000_000)]
Whole = Annotated[int, _Checked(_number, ge=0, le=10_000_000)]
Steps = Annotated[int, _Checked(_number, ge=0, le=10_000)]
Rate = Annotated[float, _Checked(_number, gt=0, allow_inf_nan=False)]
Names = Annotated[tuple[str, ...], _Checked(_names, min_length=1)]
Kind = Literal["one_class", "nway", "classify"]
Family = Literal["classical", "transformer", "encoder", "matching", "frozen", "tfidf"]


class Section:
    __pydantic_config__: ClassVar[Any] = {"extra": "forbid", "coerce_numbers_to_str": True}


@dataclass(frozen=True)
class DataConfig(Section):
    name: str = "docstrings"
    task: Literal["labels", "missing_word"] = "labels"
    text: str | None = None
    label: str | None = None
    separator: str | None = None
    split_seed: Annotated[int, _Checked(lambda value: value, ge=0)] = 0
    reference: Literal["single", "multi"] = "single"
    train_pool: Literal["single", "multi"] = "multi"
    shuffle_labels: bool = False
    test: str | None = None
    test_classes: Names | None = None
    val_classes: Names | None = None


@dataclass(frozen=True)
class EpisodeConfig(Section):
    kind: Kind = "one_class"
    support: Count = 10
    query: Count = 10
    draw: Literal["independent", "paper"] = "independent"
    ways: Several = 5
    shots: Count = 1

    @property
    def per_class(self) -> int:
        """How many examples one episode can ask of one class."""
        if self.kind == "classify":
            return self.shots
        if self.kind == "nway":
            return self.shots + -(-self.query // self.ways)
        if self.draw == "paper":
            return 1 + (self.support + self.query + 1) // 2
        return 1 + (self.support + 1) // 2 + (self.query + 1) // 2

    @property
    def classes(self) -> int:
        return self.ways if self.kind == "nway" else 2

    @property
    def texts(self) -> int:
        """Of the support and the queries together."""
        return (self.support if self.kind == "one_class" else self.ways * self.shots) + self.query


@dataclass(frozen=True)
class ModelConfig(Section):
    name: str = "bica"
    family: Family = "classical"
    code: str = ""
    """`module:Class`; with `source`, the name of the class in that file."""
    source: str | None = None
    max_tokens: Several = 64
    vectors: str = "distilbert/distilbert-base-uncased"
    train_words: bool = False
    dropout: Annotated[float, _Checked(lambda value: value, ge=0, lt=1)] = 0.1
    encoder: str | None = None
    revision: str | None = None
    layers: Count | None = None
    heads: Count | None = None
    train_layers: Whole = 2
    metric: Annotated[str, _Checked(_metric)] = "cosine"
    fce: bool = True
    steps: Count = 5
    pooling: Annotated[str, _Checked(_pooling)] = "sum"
    normalize: bool = False
    scale: Rate = 0.01
    temperature: Rate = 0.2
    head: Literal["mean", "ridge"] = "mean"
    ridge: Rate = 1.0


@dataclass(frozen=True)
class TrainConfig(Section):
    lr: Rate = 1e-3
    inner_lr: Rate = 0.1
    inner_steps: Annotated[int, _Checked(_number, ge=1, le=10_000)] = 1
    tasks: Count = 5
    batches: Count = 400
    epochs: Whole = 100
    patience: Count = 3


@dataclass(frozen=True)
class AdaptConfig(Section):
    """How a split is scored: `select` on validation after each epoch, `eval` at the end."""

    lr: Rate = 0.1
    steps: Steps = 3
    optimizer: Literal["sgd", "adam"] = "sgd"
    adapt: Literal["task", "batch"] = "task"
    tasks: Count = 5
    batches: Count = 300


@dataclass(frozen=True)
class Config(Section):
    data: DataConfig = field(default_factory=DataConfig)
    episode: EpisodeConfig = field(default_factory=EpisodeConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    learner: str = "maml"
    """A name; with `learner.source`, that of the class in that file."""
    own: dict[str, Any] = field(default_factory=dict)
    """Every `learner.*` key, without that prefix."""
    train: TrainConfig = field(default_factory=TrainConfig)
    select: AdaptConfig = field(default_factory=AdaptConfig)
    eval: AdaptConfig = field(default_factory=AdaptConfig)
    precision: Literal["fp32", "tf32", "bf16"] = "fp32"
    deterministic: bool | None = None

    @classmethod
    def of(cls, params: Mapping[str, Any]) -> "Config":
        """From dotted keys, where `data` and `model` stand for `data.name` and `model.name`."""
        from pydantic import ValidationError

        try:
            config: Config = _validator().validate_python(_nested(params))
        except ValidationError as error:
            raise Refusal(re.sub(r"^(data|model)\.name", r"\1", str(explain(error)))) from None
        return config

    @classmethod
    def unchecked(cls, params: Mapping[str, Any]) -> "Config":
        """The same, from values that are known to be right."""
        make: dict[str, Any] = {item.name: item.default_factory for item in fields(cls)}
        return cls(**{key: make[key](**v) if isinstance(v, dict) else v for key, v in _nested(params).items()})

    def flat(self) -> dict[str, Any]:
        flat: dict[str, Any] = {}
        for section, content in asdict(self).items():
            if section == "own":
                flat |= {f"learner.{name}": value for name, value in content.items()}
            elif isinstance(content, dict):
                flat |= {section if name == "name" else f"{section}.{name}": value for name, value in content.items()}
            else:
                flat[section] = content
        return {key: list(value) if isinstance(value, tuple) else value for key, value in flat.items()}


@functools.cache
def _validator() -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(Config)


def _nested(params: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in params.items():
        section, _, name = (f"{key}.name" if key in ("data", "model") else key).partition(".")
        if name:
            nested.setdefault("own" if section == "learner" else section, {})[name] = value
        else:
            nested[section] = value
    return nested


DERIVED = ("model.family", "model.code", "model.source")
KEYS = tuple(key for key in Config().flat() if key not in DERIVED)
