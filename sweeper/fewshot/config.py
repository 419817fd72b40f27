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
    """A name or a path; see [Data](data.md)."""
    task: Literal["labels", "missing_word"] = "labels"
    """What a class is; a file of plain text has missing words."""
    text: str | None = None
    """The column; found if not given."""
    label: str | None = None
    """The column; found if not given."""
    separator: str | None = None
    """What joins several labels."""
    encoding: str | None = None
    """The text encoding of your files, such as `cp1251`, where it is not UTF-8."""
    split_seed: Annotated[int, _Checked(lambda value: value, ge=0)] = 0
    """Splits the classes."""
    reference: Literal["single", "multi"] = "single"
    """ACD's references: of one aspect, or of several."""
    train_pool: Literal["single", "multi"] = "multi"
    """ACD's training texts, likewise."""
    shuffle_labels: bool = False
    """A control on which nothing should beat chance."""
    test: str | None = None
    """A test file of the training classes. It selects `episode.kind=classify`."""
    test_classes: Names | None = None
    """[Class names](data.md#choosing-the-classes)."""
    val_classes: Names | None = None
    """Likewise."""


@dataclass(frozen=True)
class EpisodeConfig(Section):
    kind: Kind = "one_class"
    """`encoder`, `frozen` and `tfidf` can choose."""
    support: Count = 10
    """One-class: support examples."""
    query: Count = 10
    """Queries an episode; for N-way, one a class."""
    draw: Literal["independent", "paper"] = "independent"
    """One-class: see [Methods](methods.md#one-class-episodes)."""
    ways: Several = 5
    """N-way: classes an episode."""
    shots: Count = 1
    """Examples a class; for `classify`, at most."""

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
    """A name from [Methods](methods.md), or `file.py:Class`."""
    family: Family = "classical"
    code: str = ""
    """`module:Class`; with `source`, the name of the class in that file."""
    source: str | None = None
    max_tokens: Several = 64
    """Of each text."""
    vectors: str = "distilbert/distilbert-base-uncased"
    """[Word vectors](data.md#word-vectors)."""
    train_words: bool = False
    """By default [by the learner](methods.md#learners)."""
    dropout: Annotated[float, _Checked(lambda value: value, ge=0, lt=1)] = 0.1
    """In training."""
    encoder: str | None = None
    """A hub name or a folder."""
    revision: str | None = None
    """Of a hub model; by default the cached one."""
    layers: Count | None = None
    """How many to keep; by default all."""
    heads: Count | None = None
    """How to re-split attention; by default as pretrained."""
    train_layers: Whole = 2
    """How many of the encoder's top layers train."""
    metric: Annotated[str, _Checked(_metric)] = "cosine"
    """Or `euclidean`, `poincare`, `minkowskiP` for P from 1 to 99, `minkowskiinf`."""
    fce: bool = True
    """Matching: full context embeddings."""
    steps: Count = 5
    """Matching: steps of the attending LSTM."""
    pooling: Annotated[str, _Checked(_pooling)] = "sum"
    """Of word vectors; the [encoder](methods.md#the-sentence-encoder) has its own."""
    normalize: bool = False
    """Features, before the metric."""
    scale: Rate = 0.01
    """Matching: of the initial word vectors."""
    temperature: Rate = 0.2
    """Divides the scores; for [matching](methods.md#n-way-episodes), by the metric."""
    head: Literal["mean", "ridge"] = "mean"
    """Of the baselines."""
    ridge: Rate = 1.0
    """The penalty of `model.head=ridge`."""


@dataclass(frozen=True)
class TrainConfig(Section):
    lr: Rate = 1e-3
    """Adam's outer rate."""
    inner_lr: Rate = 0.1
    """The rate of the inner steps."""
    inner_steps: Annotated[int, _Checked(_number, ge=1, le=10_000)] = 1
    """In training."""
    tasks: Count = 5
    """Episodes a batch."""
    batches: Count = 400
    """Batches an epoch."""
    epochs: Whole = 100
    """At most; 5 for naive transformers. 0 trains nothing."""
    patience: Count = 3
    """Epochs without a better validation score."""


@dataclass(frozen=True)
class AdaptConfig(Section):
    """How a split is scored: `select` on validation after each epoch, `eval` at the end."""

    lr: Rate = 0.1
    """Meta-learners follow `train.inner_lr`, except on transformers."""
    steps: Steps = 3
    """Or `train.inner_steps` if that is more."""
    optimizer: Literal["sgd", "adam"] = "sgd"
    """Of those steps."""
    adapt: Literal["task", "batch"] = "task"
    """To each task, or to a batch's pooled support."""
    tasks: Count = 5
    """Episodes a batch."""
    batches: Count = 300
    """Of validation, and of test."""


@dataclass(frozen=True)
class Config(Section):
    data: DataConfig = field(default_factory=DataConfig)
    episode: EpisodeConfig = field(default_factory=EpisodeConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    learner: str = "maml"
    """A name from [Methods](methods.md#learners), or `file.py:Class`."""
    own: dict[str, Any] = field(default_factory=dict)
    """Every `learner.*` key, without that prefix."""
    train: TrainConfig = field(default_factory=TrainConfig)
    select: AdaptConfig = field(default_factory=AdaptConfig)
    eval: AdaptConfig = field(default_factory=AdaptConfig)
    precision: Literal["fp32", "tf32", "bf16"] = "fp32"
    """Part of a trial's key."""
    deterministic: bool | None = None
    """Makes a [GPU repeatable](clusters.md#cards); part of the key."""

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
