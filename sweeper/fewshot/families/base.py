"""The questions that every family of models answers about itself."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from sweeper.fewshot.config import Config

SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MASK_ENCODER = "distilbert/distilbert-base-uncased"

ADAPTATION = ("lr", "steps", "optimizer", "adapt")
SELECT_ADAPTATION = tuple(f"select.{name}" for name in ADAPTATION)
EVAL_ADAPTATION = tuple(f"eval.{name}" for name in ADAPTATION)
INNER_LOOP = ("train.inner_lr", "train.inner_steps")

Unused = Iterator[tuple[tuple[str, ...], str]]
"""Each item is some settings that have no effect, and the reason. `train.` stands for all of `train.*`."""

# Each group of model settings, and what is said of a model whose family does not read it.
LAYERS = ("model.layers", "model.heads")
TRAINED_PART = ("model.train_layers", "model.lora_rank")
HUB_ENCODER = ("model.encoder", "model.revision")
PROMPT = ("model.prompt",)
WORD_VECTORS = ("model.vectors", "model.train_words")
DROPOUT = ("model.dropout",)
MATCHING = ("model.metric", "model.fce", "model.steps", "model.scale")
POOLING = ("model.pooling", "model.normalize", "model.temperature")
BASELINE_HEAD = ("model.head", "model.ridge")
_WHY_NOT_READ = {
    LAYERS: "is not a trained transformer",
    TRAINED_PART: "has no transformer layers to train",
    HUB_ENCODER: "has no hub encoder",
    PROMPT: "has no sentence encoder",
    WORD_VECTORS: "has no word vectors",
    DROPOUT: "has no dropout",
    MATCHING: "is not a matching network",
    POOLING: "is not a matching network or model=encoder",
    BASELINE_HEAD: "is not a training-free baseline, or has a learner",
}


@dataclass(frozen=True)
class SearchRanges:
    """These are the ends of the ranges that the learners suggest for `search=lr_steps`."""

    lr: tuple[float, float] = (1e-4, 1e-2)
    inner_lr: tuple[float, float] = (1e-2, 1.0)
    inner_steps: tuple[int, int] = (1, 5)
    finetune_lr: tuple[float, float] = (1e-2, 1.0)


class Family:
    """A family of models shares settings, defaults and ranges. Subclasses override what differs from this."""

    only_kind: ClassVar[str | None] = None
    """Its models run this kind of episode alone. With None they run any."""
    reads: ClassVar[tuple[tuple[str, ...], ...]] = ()
    """Its models read these groups of `model.*` settings."""
    takes_learner: ClassVar[bool] = True
    """The setting `learner` chooses how its models train and adapt."""
    is_baseline: ClassVar[bool] = False
    """Its models take no gradient steps, and are only fitted to the training texts."""
    uses_gpu: ClassVar[bool] = True
    """Its models compute with torch, and so gain from a GPU."""
    with_learner: ClassVar[str | None] = None
    """This model, with no layer trained, stands in where a learner that needs no training is named."""
    is_sentence_encoder: ClassVar[bool] = False
    """Its models read one text at a time, with the pooling and dense layers that their encoder names."""
    uses_pooler: ClassVar[bool] = False
    """Its models read the encoder's pooler, where the architecture has one."""
    wrapper: ClassVar[str | None] = None
    """This `module:Class` is built in place of the model's own class."""

    defaults: ClassVar[Mapping[str, Any]] = {}
    """These defaults lie under the learner's, the preset's and the model's own."""
    supervised_defaults: ClassVar[Mapping[str, Any]] = {}
    """These defaults hold under naive training and fine-tuning."""
    ranges: ClassVar[SearchRanges] = SearchRanges()
    tests_with_inner_lr: ClassVar[bool] = True
    """A meta-learner adapts to test tasks at its inner loop's rate."""
    most_adapted_val_tasks: ClassVar[int | None] = None
    """Validation after each epoch has at most this many tasks by default, where it adapts to each."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.model = config.model

    @classmethod
    def of(cls, config: Config) -> "Family":
        """Return the family's object for these settings."""
        return cls(config)

    @property
    def preset_section(self) -> str:
        """Return the section of a preset's `trainer` that holds this family's values."""
        return self.model.family

    @property
    def can_train(self) -> bool:
        """Return whether `train.epochs` may be above zero."""
        return True

    def model_defaults(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the defaults of `model.*` that follow from the other settings, which are in `values`."""
        return {}

    def check(self) -> None:
        """Raise `Refusal` for settings that this family cannot run."""

    def unused(self, given: Mapping[str, Any]) -> Unused:
        """Yield the settings that have no effect on this model, given those that the user set."""
        for group, why in _WHY_NOT_READ.items():
            if group not in self.reads:
                yield group, f"model={self.model.name} {why}"

    def trained_part(self) -> str | None:
        """Return the words for the part of the model that trains, where the table should name it."""
        return None

    def forward_cost(self, resolved: Mapping[str, Any]) -> float:
        """Return the rough cost of a task's forward pass, where a classical model's is 1."""
        return 1.0

    def shares_features_across_depths(self, adapts: bool) -> bool:
        """Return whether one cached pass through the encoder serves every `model.layers`."""
        return False


def default_encoder(values: Mapping[str, Any]) -> str:
    """Return the encoder for single texts: one that was trained on blanks for missing words, or else on sentences."""
    return MASK_ENCODER if values["data.task"] == "missing_word" else SENTENCE_ENCODER
