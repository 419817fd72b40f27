"""What `sweeper data` says about a data set."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sweeper.errors import Refusal
from sweeper.fewshot.data import prepare
from sweeper.fewshot.data.words import split_words
from sweeper.fewshot.defaults import complete, entries, tasks_of
from sweeper.trial import Context

LENGTH_SAMPLE = 50_000


def describe(settings: Mapping[str, Any]) -> dict[str, Any]:
    """`settings` holds `data`, and any `data.*` and `episode.*` keys."""
    task = settings.get("data.task", tasks_of(settings["data"])[0])
    config = complete({"model": "tfidf", "data.task": task, **settings}, Context())
    data, episode = prepare.read(config.data), config.episode
    texts = sorted(set().union(*data.members.values()))
    lengths = [len(split_words(text)) for text in texts[:: 1 + len(texts) // LENGTH_SAMPLE]]
    splits: dict[str, list[str]] = {}
    try:
        if episode.kind == "classify":
            notes = prepare.for_classes(config.data)[1]
        else:
            corpus, notes = prepare.arrange(
                data, config.data, episode.per_class, episode.classes, episode.kind == "nway"
            )
            splits = {split: [corpus.classes[c] for c in classes] for split, classes in corpus.splits.items()}
    except Refusal as refusal:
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
