"""The sentences under a table that say what the task was, and what was trained."""

from pathlib import Path
from typing import Any

from sweeper.fewshot.config import Config
from sweeper.fewshot.episodes import kind_of
from sweeper.fewshot.families import family_of
from sweeper.fewshot.families.base import TRAINED_PART
from sweeper.fewshot.labels import LABELS
from sweeper.trial import Context


def model_name(config: Config) -> str:
    """Return what people call the model."""
    return LABELS.get(f"model={config.model.name}", f"the {Path(config.model.name).name} model")


def task(config: Config, settings: dict[str, Any], context: Context) -> str:
    """Return a sentence such as "5-way 1-shot tasks on HuffPost." It leaves out what the sweep varies."""
    words = []
    for key, unit in (("episode.support", "example"), ("episode.ways", "way"), ("episode.shots", "shot")):
        if key in settings and key not in context.axes:
            words.append(f"{settings[key]}-{unit}")
    if config.episode.kind == "one_class":
        words.append("one-class")
    if config.data.task == "missing_word":
        words.append("missing-word")
    words.append("tasks" if kind_of(config.episode).has_training_classes else "classification")
    if "data" not in context.axes:
        words += ["on", LABELS.get(f"data={config.data.name}", Path(config.data.name).name)]
    return _sentence(" ".join(words))


def training(config: Config, settings: dict[str, Any], context: Context) -> list[str]:
    """Return the sentences on a model that is not trained, or not as a whole."""
    if "learner" not in settings or not kind_of(config.episode).has_training_classes:
        return []
    family = family_of(config)
    if not config.train.epochs:
        cause = "train.epochs" if family.can_train else "model.train_layers"
        where = f" at 0 {LABELS[cause]}" if cause in context.axes else ""
        return [_sentence(f"{model_name(config)} is not trained{where}")]
    sentences = []
    part = family.trained_part()
    if part and not any(key in context.axes for key in TRAINED_PART):
        sentences.append(f"Of {model_name(config)}, training changes only {part}.")
    if config.train.shared_tasks and "train.shared_tasks" not in context.axes:
        sentences.append(f"All seeds train on the same {config.train.shared_tasks:,} tasks, and validate on the same.")
    return sentences


def _sentence(words: str) -> str:
    """Return the words with a capital and a full stop."""
    return f"{words[0].upper()}{words[1:]}."
