"""Turning a `data` setting into a corpus file in the cache, checked against the episodes to be drawn from it."""

import functools
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from sweeper import codec, storage
from sweeper.errors import Refusal
from sweeper.fewshot.config import DataConfig, EpisodeConfig
from sweeper.fewshot.data import classify, named, sources, splitting, user_data
from sweeper.fewshot.data.corpus import Corpus
from sweeper.fewshot.episodes import EpisodeKind, kind_of

CACHE_VERSION = 3
"""Raise this when the same files and settings come to give another corpus, or other notes."""

Facts = dict[str, Any]
"""What the checks need to know of a corpus. It is stored beside it, so that they need not read the data again."""


@dataclass(frozen=True)
class Prepared:
    """A corpus file, with notes for the user on how it was made."""

    path: Path
    notes: list[str]
    shots: int = 0
    """For `episode.kind=classify`, this many examples of each class are drawn."""


def prepare(config: DataConfig, episode: EpisodeConfig, per_class: int, least: int) -> Prepared:
    """Return a corpus whose splits share no class.

    The sweep's largest episode takes `least` classes and `per_class` examples of each. Preparing for that one gives
    every cell the same splits.
    """
    kind = kind_of(episode)
    single_label = kind.needs_single_labels
    if named.is_named(config):
        per_class = 0  # no class of theirs is dropped, so episodes of every size share one file

    def build() -> tuple[Corpus, Facts]:
        data = sources.read(config)
        corpus, notes = splitting.arrange(data, config, per_class, least, single_label)
        sizes = corpus.unambiguous.sizes if single_label else corpus.members.sizes
        smallest = [corpus.classes[sizes.argmin()], int(sizes.min())]
        return corpus, {"notes": [*data.understood, *notes], "smallest": smallest}

    path, facts = _cached(replace(config, test=None), sources.paths(config), [per_class, least, single_label], build)
    _check_class_size(config, kind, *facts["smallest"])
    return Prepared(path, facts["notes"])


def _check_class_size(config: DataConfig, kind: EpisodeKind, name: str, size: int) -> None:
    """Refuse an episode that takes more examples than a class has, and say which size would fit."""
    lacking = kind.per_class - size
    if lacking <= 0:
        return
    support_size = getattr(kind.config, kind.support_key.removeprefix("episode."))
    # With a reference, the size counts the examples of two classes. Otherwise it is already per class.
    most = support_size - (2 * lacking if kind.has_reference else lacking)
    remedy = f"use {most} or fewer" if most > 0 else "use a smaller episode.query"
    raise Refusal(
        f"{kind.support_key}={support_size} with episode.query={kind.config.query} takes {kind.per_class} examples of "
        f'a class, but class "{name}" of data={config.name} has {size}; {remedy}.'
    )


def prepare_classification(config: DataConfig, shots: int, chosen: bool) -> Prepared:
    """Return a corpus whose splits have the same classes.

    Unless the user has `chosen` the number of shots, it is cut down to the size of the smallest class.
    """

    def build() -> tuple[Corpus, Facts]:
        corpus, notes = classification_corpus(config)
        train_sizes = corpus.members.sizes[corpus.splits["train"]]
        return corpus, {
            "notes": notes,
            "validation": int(corpus.members.sizes[corpus.splits["val"]].sum()),
            "smallest": [corpus.classes[train_sizes.argmin()], int(train_sizes.min())],
            "largest": int(train_sizes.max()),
        }

    paths = sources.paths(config)
    if config.test:
        paths.append(sources.test_path(config))
    path, facts = _cached(config, paths, ["classify"], build)
    name, size = facts["smallest"]
    if size < shots and chosen:
        raise Refusal(f'episode.shots={shots}, but class "{name}" has {size} training examples; use {size} or fewer.')
    if facts["largest"] == 1 and not facts["validation"]:
        raise Refusal("With one example a class, none is left to validate on. Add some, or use `sweeper predict`.")

    shots = min(shots, size)
    notes = list(facts["notes"])
    if not chosen:
        notes.append(f"Each seed draws episode.shots={shots} examples of each class.")
    if shots == facts["largest"]:
        notes.append(
            f"With episode.shots={shots} every seed has the same examples, so intervals and comparisons do not cover "
            "the luck of their choice. Fewer shots would."
        )
    return Prepared(path, notes, shots)


def classification_corpus(config: DataConfig) -> tuple[Corpus, list[str]]:
    """Read the data and its test file, and return the corpus of `episode.kind=classify` with notes for the user."""
    if config.task != "labels":
        raise Refusal(f"episode.kind=classify needs labelled texts, not data.task={config.task}.")
    reading = sources.read_rows(config)
    notes = [*reading.understood, *reading.notes]
    test_rows = None
    if config.test:
        test = user_data.read_rows(sources.test_path(config), config)
        test_rows = test.rows
        notes += [f"data.test: {note}" for note in (*test.understood, *test.notes)]
    corpus, split_notes = classify.arrange(reading.rows, test_rows, config)
    return corpus, [*notes, *split_notes]


def _cached(
    config: DataConfig, paths: list[Path], purpose: list[Any], build: Callable[[], tuple[Corpus, Facts]]
) -> tuple[Path, Facts]:
    """Return the corpus file and its facts, calling `build` unless the cache has them for these files and `purpose`."""
    key = storage.digest([CACHE_VERSION, asdict(config), [storage.content_digest(path) for path in paths], *purpose])
    path = storage.cache_dir() / "prepared" / f"{key}.corpus"
    try:
        return path, _stored_facts(path, path.stat().st_mtime_ns)
    except (OSError, ValueError):
        corpus, facts = build()
    storage.write(path, corpus.to_bytes())
    storage.write(path.with_suffix(".json"), json.dumps(facts))
    return path, facts


@functools.lru_cache(maxsize=64)
def _stored_facts(path: Path, _modified: int) -> Facts:
    """Return the facts beside a corpus file, or raise if it is damaged. Each version of the file is checked once."""
    if not codec.intact(path.read_bytes()):
        raise codec.Damaged
    return dict(json.loads(path.with_suffix(".json").read_text()))
