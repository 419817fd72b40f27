"""What `sweeper data` says about a data set."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sweeper.errors import Refusal
from sweeper.fewshot.config import Config
from sweeper.fewshot.data import prepare, sources, splitting
from sweeper.fewshot.data.corpus import Labelled
from sweeper.fewshot.data.words import split_words
from sweeper.fewshot.defaults import complete, entries, tasks_of
from sweeper.fewshot.episodes import kind_of
from sweeper.trial import Context

LENGTH_SAMPLE = 50_000


def describe(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the data's classes, splits, lengths and notes. `settings` holds `data`, `data.*` and `episode.*`."""
    usual_task = tasks_of(settings["data"], settings.get("data.encoding"))[0]
    # The model only has to be one that takes every kind of episode.
    config = complete({"model": "tfidf", "data.task": usual_task, **settings}, Context())
    data = sources.read(config.data)
    texts = sorted(set().union(*data.members.values()))
    lengths = [len(split_words(text)) for text in texts[:: 1 + len(texts) // LENGTH_SAMPLE]]
    try:
        splits, notes = _splits_and_notes(data, config)
    except Refusal as refusal:
        splits = {}
        notes = [*data.notes, f"Not usable as it is. {refusal}"]
    return {
        "format": 1,
        "data": config.data.name,
        "task": config.data.task,
        "examples": len(texts),
        "classes": {name: len(data.members[name]) for name in sorted(data.members)},
        "fingerprint": data.fingerprint(),
        "columns": data.columns,
        "splits": splits,
        "words": {"least": min(lengths), "median": int(np.median(lengths)), "most": max(lengths)},
        "understood": data.understood,
        "notes": [note for note in notes if note not in data.understood],
        "credit": entries("data").get(config.data.name, {}).get("credit"),
    }


def _splits_and_notes(data: Labelled, config: Config) -> tuple[dict[str, list[str]], list[str]]:
    """Return the classes of each split and the notes, as a launch would have them."""
    kind = kind_of(config.episode)
    if not kind.has_training_classes:
        _, notes = prepare.classification_corpus(config.data)
        return {}, notes
    corpus, notes = splitting.arrange(data, config.data, kind.per_class, kind.classes, kind.needs_single_labels)
    splits = {split: [corpus.classes[index] for index in indices] for split, indices in corpus.splits.items()}
    return splits, notes
