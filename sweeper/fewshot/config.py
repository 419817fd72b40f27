"""These are the few-shot trainer's settings, with the classical models' defaults. `defaults.py` lays on the others.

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


class _Rule:
    """This annotation gives pydantic a function that sees the value first, and limits such as `ge=1`."""

    def __init__(self, validator: Callable[[Any], Any], **limits: Any) -> None:
        self.validator = validator
        self.limits = limits

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic import BeforeValidator, Field

        return handler.generate_schema(Annotated[source, Field(**self.limits), BeforeValidator(self.validator)])


def _number(value: Any) -> Any:
    """Refuse true and false, which pydantic would take for 1 and 0."""
    if isinstance(value, bool):
        raise ValueError("give a number")
    return value


def _as_given(value: Any) -> Any:
    """Accept any value, leaving it to the limits."""
    return value


def _metric(name: Any) -> Any:
    """Refuse a name that is no distance or similarity."""
    if name in METRICS or re.fullmatch(r"minkowski([1-9]\d?(\.\d+)?|inf)", str(name)):
        return name
    raise ValueError(f"unknown metric (minkowskiP takes any P from 1 to 99, or inf). {nearest(str(name), METRICS)}")


def _pooling(name: Any) -> Any:
    """Refuse anything but known poolings, which may be joined by `+`."""
    for part in str(name).split("+"):
        if part not in POOLINGS:
            raise ValueError(f"unknown name. {nearest(part, POOLINGS)}")
    return name


def _names(given: Any) -> list[Any]:
    """Turn one class name or several into a list. A class may be called true or false."""
    names = given if isinstance(given, list | tuple) else [given]
    return [str(name).lower() if isinstance(name, bool) else name for name in names]


Count = Annotated[int, _Rule(_number, ge=1, le=10_000_000)]
Several = Annotated[int, _Rule(_number, ge=2, le=10_000_000)]
Whole = Annotated[int, _Rule(_number, ge=0, le=10_000_000)]
Steps = Annotated[int, _Rule(_number, ge=0, le=10_000)]
Rate = Annotated[float, _Rule(_number, gt=0, allow_inf_nan=False)]
Names = Annotated[tuple[str, ...], _Rule(_names, min_length=1)]
Precision = Literal["fp32", "tf32", "bf16"]
Kind = Literal["one_class", "nway", "classify"]
Family = Literal["classical", "transformer", "encoder", "matching", "frozen", "tfidf"]


class Section:
    """A group of settings refuses unknown keys."""

    __pydantic_config__: ClassVar[Any] = {"extra": "forbid", "coerce_numbers_to_str": True}


@dataclass(frozen=True)
class DataConfig(Section):
    """These settings say where the texts come from, and how they are split."""

    name: str = "docstrings"
    """Name a data set or a path; see [Data](data.md)."""
    task: Literal["labels", "missing_word"] = "labels"
    """A class is a label, or a word that is blanked out of sentences, as for a file of plain text."""
    text: str | None = None
    """Read the texts from this column; by default it is found."""
    label: str | None = None
    """Read the labels from this column; by default it is found."""
    separator: str | None = None
    """This character separates a text's several labels."""
    alike_labels: Literal["merge", "keep"] | None = None
    """Make one class of labels such as `Billing` and `billing`, or keep them apart. By default they are refused."""
    encoding: str | None = None
    """Read data files in this encoding, such as `cp1251` or `utf-16`, where they are not UTF-8."""
    split_seed: Annotated[int, _Rule(_as_given, ge=0)] = 0
    """This seed splits the classes into training, validation and test."""
    reference: Literal["single", "multi"] = "single"
    """Draw ACD's references from the sentences with one aspect, or with several."""
    train_pool: Literal["single", "multi"] = "multi"
    """Draw ACD's training texts from the sentences with one aspect, or with several."""
    shuffle_labels: bool = False
    """Shuffle the labels, as a control on which nothing should beat chance."""
    test: str | None = None
    """Test on this file or folder, which has the training classes. It selects `episode.kind=classify`."""
    test_classes: Names | None = None
    """Test on [these classes](data.md#choosing-the-classes)."""
    val_classes: Names | None = None
    """Validate on these classes."""


@dataclass(frozen=True)
class EpisodeConfig(Section):
    """These settings give an episode its shape."""

    kind: Kind = "one_class"
    """The models `encoder`, `frozen` and `tfidf` run any kind; the others run one."""
    support: Count = 10
    """A one-class episode has this many support examples."""
    query: Count = 10
    """An episode has this many queries; an N-way episode has one a class by default."""
    draw: Literal["independent", "paper"] = "independent"
    """Draw [one-class episodes](methods.md#one-class-episodes) as the paper does, or without its leak."""
    ways: Several = 5
    """An N-way episode has this many classes."""
    shots: Whole = 1
    """Each class has this many examples; for `classify`, at most this many. 0 needs `model.label_names`."""
    folds: Several | None = None
    """Cross-validate `classify` on the drawn examples, in this many folds. All examples are then drawn by default."""


@dataclass(frozen=True)
class ModelConfig(Section):
    """These settings choose and shape the model. Each family reads some of them."""

    name: str = "bica"
    """Name a model from [Methods](methods.md), or give `file.py:Class`."""
    family: Family = "classical"
    code: str = ""
    """This is `module:Class`; with `source`, it is the name of the class in that file."""
    source: str | None = None
    max_tokens: Several = 64
    """Cut each text after this many tokens. A sentence encoder's default is its own `max_seq_length`."""
    vectors: str = "distilbert/distilbert-base-uncased"
    """Use these [word vectors](data.md#word-vectors)."""
    train_words: bool = False
    """Train the word vectors too. The default depends on [the learner](methods.md#learners)."""
    dropout: Annotated[float, _Rule(_as_given, ge=0, lt=1)] = 0.1
    """Drop this share of the activations in training."""
    encoder: str | None = None
    """Load the encoder from this hub name or folder."""
    revision: str | None = None
    """Use this revision of a hub model; by default the cached one."""
    prompt: str | None = None
    """Put this before every text that a sentence encoder reads; by default, the encoder's own default prompt."""
    own_modules: bool | None = None
    label_names: bool | str | None = None
    """Let each class's [name](data.md#class-names) join its examples, or its description from this file."""
    layers: Count | None = None
    """Keep this many of the encoder's first layers; by default all."""
    heads: Count | None = None
    """Re-split attention into this many heads; by default as pretrained."""
    train_layers: Whole | None = None
    """Train only this many of a transformer's top layers; by default everything trains. With 0, a head alone does."""
    lora_rank: Count | None = None
    """Train [low-rank updates](methods.md#training-less-of-a-transformer) of this rank, in place of the layers."""
    metric: Annotated[str, _Rule(_metric)] = "cosine"
    """Compare by `cosine`, `euclidean`, `poincare`, `minkowskiP` for P from 1 to 99, or `minkowskiinf`."""
    fce: bool = True
    """A matching network uses full context embeddings."""
    steps: Count = 5
    """A matching network's attending LSTM takes this many steps."""
    pooling: Annotated[str, _Rule(_pooling)] = "sum"
    """Pool a text's vectors in this way. A [sentence encoder](methods.md#the-sentence-encoder) has its own default."""
    normalize: bool = False
    """Scale the features to unit length before they are compared."""
    scale: Rate = 0.01
    """A matching network's word vectors start at this scale."""
    temperature: Rate = 0.2
    """Divide the scores by this. For [matching](methods.md#n-way-episodes) the default depends on the metric."""
    head: Literal["mean", "ridge"] = "mean"
    """A baseline classifies by class means or by ridge regression."""
    ridge: Rate = 1.0
    """This is the penalty of `model.head=ridge`."""


@dataclass(frozen=True)
class TrainConfig(Section):
    """These settings control the outer and the inner loop of training."""

    lr: Rate = 1e-3
    """This is Adam's learning rate in the outer loop."""
    inner_lr: Rate = 0.1
    """This is the learning rate of the inner steps."""
    inner_steps: Annotated[int, _Rule(_number, ge=1, le=10_000)] = 1
    """Take this many inner steps on each training task."""
    tasks: Count = 5
    """A batch has this many episodes."""
    batches: Count = 400
    """An epoch has this many batches."""
    epochs: Whole = 100
    """Train for at most this many epochs; 5 for naive transformers. 0 trains nothing."""
    patience: Count = 3
    """Stop after this many epochs without a better validation score."""
    shared_tasks: Count | None = None
    """Train every seed on the same this many tasks, and validate all on the same ones, so that encodings are reused."""


@dataclass(frozen=True)
class AdaptConfig(Section):
    """These settings say how a split is scored: `select` on validation after each epoch, `eval` at the end."""

    lr: Rate = 0.1
    """Adapt at this rate. Meta-learners follow `train.inner_lr`, except where a pair transformer's layers train."""
    steps: Steps = 3
    """Adapt for this many steps, or by default for `train.inner_steps` if that is more."""
    optimizer: Literal["sgd", "adam"] = "sgd"
    """Take those steps with this optimiser."""
    adapt: Literal["task", "batch"] = "task"
    """Adapt to each task, or to a batch's pooled support."""
    tasks: Count = 5
    """A batch has this many episodes."""
    batches: Count = 300
    """Score this many batches."""


@dataclass(frozen=True)
class Config(Section):
    """This is the whole configuration of one trial."""

    data: DataConfig = field(default_factory=DataConfig)
    episode: EpisodeConfig = field(default_factory=EpisodeConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    learner: str = "maml"
    """Name a learner from [Methods](methods.md#learners), or give `file.py:Class`."""
    own: dict[str, Any] = field(default_factory=dict)
    """This holds every `learner.*` key, without that prefix."""
    train: TrainConfig = field(default_factory=TrainConfig)
    select: AdaptConfig = field(default_factory=AdaptConfig)
    eval: AdaptConfig = field(default_factory=AdaptConfig)
    precision: Precision = "fp32"
    """Compute at this precision, which is part of a trial's key."""
    deterministic: bool | None = None
    """Make a [GPU repeatable](clusters.md#gpus). This is part of a trial's key."""

    @classmethod
    def of(cls, params: Mapping[str, Any]) -> "Config":
        """Check and build a configuration from dotted keys. `data` and `model` stand for their `.name`."""
        from pydantic import ValidationError

        try:
            config: Config = _validator().validate_python(_nested(params))
        except ValidationError as error:
            raise Refusal(re.sub(r"^(data|model)\.name", r"\1", str(explain(error)))) from None
        return config

    @classmethod
    def unchecked(cls, params: Mapping[str, Any]) -> "Config":
        """Build a configuration from values that are known to be right, without pydantic."""
        sections: dict[str, Any] = {item.name: item.default_factory for item in fields(cls)}
        nested = _nested(params)
        for name, value in nested.items():
            if isinstance(value, dict):
                nested[name] = sections[name](**value)
        return cls(**nested)

    def flat(self) -> dict[str, Any]:
        """Return all settings under dotted keys, as `of` takes them."""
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
    """Return pydantic's validator for `Config`, which takes a while to build."""
    from pydantic import TypeAdapter

    return TypeAdapter(Config)


def _nested(params: Mapping[str, Any]) -> dict[str, Any]:
    """Group dotted keys by their section."""
    nested: dict[str, Any] = {}
    for key, value in params.items():
        section, _, name = key.partition(".")
        if key in ("data", "model"):
            nested.setdefault(key, {})["name"] = value
        elif not name:
            nested[key] = value
        elif section == "learner":
            nested.setdefault("own", {})[name] = value
        else:
            nested.setdefault(section, {})[name] = value
    return nested


DERIVED = ("model.family", "model.code", "model.source", "model.own_modules")
KEYS = tuple(key for key in Config().flat() if key not in DERIVED)
