"""The few-shot trainer's settings. Defaults here are the classical one-class models'; `defaults.py` has the rest."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from sweeper.errors import Refusal, explain, nearest


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("give a number")
    return value


Count = Annotated[int, BeforeValidator(_not_boolean), Field(ge=1, le=10_000_000)]
Steps = Annotated[int, BeforeValidator(_not_boolean), Field(ge=0, le=10_000)]
Rate = Annotated[float, BeforeValidator(_not_boolean), Field(gt=0, allow_inf_nan=False)]
Family = Literal["classical", "transformer", "matching", "frozen", "tfidf"]
METRICS = ("cosine", "euclidean", "poincare", "minkowski1", "minkowski3")


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)


class DataConfig(Section):
    name: str = "docstrings"
    task: Literal["labels", "missing_word"] = "labels"
    text: str | None = None
    label: str | None = None
    separator: str | None = None
    split_seed: Annotated[int, Field(ge=0)] = 0
    reference: Literal["single", "multi"] = "single"
    train_pool: Literal["single", "multi"] = "multi"
    shuffle_labels: bool = False


class EpisodeConfig(Section):
    kind: Literal["one_class", "nway"] = "one_class"
    support: Count = 10
    query: Count = 10
    draw: Literal["independent", "paper"] = "independent"
    ways: Annotated[Count, Field(ge=2)] = 5
    shots: Count = 1

    @property
    def per_class(self) -> int:
        """How many examples one episode can ask of one class."""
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
        return (self.ways * self.shots if self.kind == "nway" else self.support) + self.query


class ModelConfig(Section):
    name: str = "bica"
    family: Family = "classical"
    code: str = ""
    """`module:Class`; with `source`, the name of the class in that file."""
    source: str | None = None
    max_tokens: Annotated[Count, Field(ge=2)] = 64
    vectors: str = "distilbert/distilbert-base-uncased"
    train_words: bool = False
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    encoder: str | None = None
    revision: str | None = None
    layers: Count | None = None
    heads: Count | None = None
    metric: str = "cosine"
    fce: bool = True
    steps: Count = 5
    pooling: Literal["sum", "mean", "max"] = "sum"
    normalize: bool = False
    scale: Rate = 0.01
    temperature: Rate = 0.2
    head: Literal["mean", "ridge"] = "mean"
    ridge: Rate = 1.0

    @field_validator("metric")
    @classmethod
    def _known_metric(cls, name: str) -> str:
        if name in METRICS or re.fullmatch(r"minkowski([1-9]\d?(\.\d+)?|inf)", name):
            return name
        raise ValueError(f"unknown metric (minkowskiP takes any P from 1 to 99, or inf). {nearest(name, METRICS)}")


class TrainConfig(Section):
    lr: Rate = 1e-3
    inner_lr: Rate = 0.1
    inner_steps: Annotated[Steps, Field(ge=1)] = 1
    tasks: Count = 5
    batches: Count = 400
    epochs: Count = 100
    patience: Count = 3


class AdaptConfig(Section):
    """How a split is scored: `select` on validation after each epoch, `eval` at the end."""

    lr: Rate = 0.1
    steps: Steps = 3
    optimizer: Literal["sgd", "adam"] = "sgd"
    adapt: Literal["task", "batch"] = "task"
    tasks: Count = 5
    batches: Count = 300


class Config(Section):
    data: DataConfig = DataConfig()
    episode: EpisodeConfig = EpisodeConfig()
    model: ModelConfig = ModelConfig()
    learner: Literal["naive", "finetune", "maml", "fomaml", "anil"] = "maml"
    train: TrainConfig = TrainConfig()
    select: AdaptConfig = AdaptConfig()
    eval: AdaptConfig = AdaptConfig()
    precision: Literal["fp32", "tf32", "bf16"] = "fp32"

    @classmethod
    def of(cls, params: Mapping[str, Any]) -> "Config":
        """From dotted keys, where `data` and `model` stand for `data.name` and `model.name`."""
        nested: dict[str, Any] = {}
        for key, value in params.items():
            section, _, name = (f"{key}.name" if key in ("data", "model") else key).partition(".")
            if name:
                nested.setdefault(section, {})[name] = value
            else:
                nested[section] = value
        try:
            return cls.model_validate(nested)
        except ValidationError as error:
            raise Refusal(re.sub(r"^(data|model)\.name", r"\1", str(explain(error)))) from None

    def flat(self) -> dict[str, Any]:
        flat: dict[str, Any] = {}
        for section, content in self.model_dump().items():
            if isinstance(content, dict):
                flat |= {section if name == "name" else f"{section}.{name}": value for name, value in content.items()}
            else:
                flat[section] = content
        return flat


DERIVED = ("model.family", "model.code", "model.source")
KEYS = tuple(key for key in Config().flat() if key not in DERIVED)
