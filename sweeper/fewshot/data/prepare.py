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
from sweeper.fewshot.data import alike, classify, label_names, named, sources, splitting, user_data
from sweeper.fewshot.data.corpus import Corpus, load
from sweeper.fewshot.episodes import EpisodeKind, kind_of
from sweeper.fewshot.episodes.classify import Classify

CACHE_VERSION = 4
"""Raise this when the same files and settings come to give another corpus, or other notes."""

_NO_SHOTS = "With episode.shots=0, classes are known by their names alone"
_ONE_EXAMPLE = (
    "With one example a class, none is left to validate on. Add some, or use `sweeper predict`. Else validation must "
    "go by the classes' names alone"
)

Facts = dict[str, Any]
"""What the checks need to know of a corpus. It is stored beside it, so that they need not read the data again."""


@dataclass(frozen=True)
class Prepared:
    """A corpus file, with notes for the user on how it was made."""

    path: Path
    notes: list[str]
    shots: int = 0
    """This many examples of each class are drawn, where `episode.kind` is `classify`."""
    cross_validates: bool = False
    """This is true if validation is by folds of those examples."""
    needs_names: str | None = None
    """Every class must have a name that says something, for this reason."""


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
    return Prepared(path, facts["notes"], needs_names=None if kind.has_reference or episode.shots else _NO_SHOTS)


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


def prepare_classification(config: DataConfig, episode: EpisodeConfig, chosen: bool) -> Prepared:
    """Return a corpus whose splits have the same classes.

    Unless the user has `chosen` the number of shots, a class with fewer examples gives all that it has.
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
    name, smallest = facts["smallest"]
    largest, shots = facts["largest"], episode.shots
    if chosen and smallest < shots:
        raise Refusal(
            f'episode.shots={shots}, but class "{name}" has {smallest} training examples; use {smallest} or fewer.'
        )
    if not chosen:
        shots = largest if episode.folds else min(shots, largest)

    notes = list(facts["notes"])
    if smallest < shots:
        notes.append(f'Each seed draws up to {shots} examples of a class; "{name}" has the fewest, {smallest}.')
    elif not chosen:
        notes.append(f"Each seed draws episode.shots={shots} examples of each class.")
    if shots == largest:
        notes.append(
            f"With episode.shots={shots} every seed has the same examples, so intervals and comparisons do not cover "
            "the luck of their choice. Fewer shots would."
        )
    kind = Classify(replace(episode, shots=shots))
    cross_validates = not facts["validation"] and kind.cross_validates(smallest, largest)
    if episode.folds and not cross_validates:
        others = "the data's validation rows" if facts["validation"] else "the examples that were not drawn"
        notes.append(f"Validation is not by folds at episode.shots={shots}; it uses {others}.")
    needs_names = None
    if not shots:
        needs_names = _NO_SHOTS
    elif largest == 1 and not facts["validation"]:
        needs_names = _ONE_EXAMPLE
    return Prepared(path, notes, shots, cross_validates, needs_names)


def with_names(data: Prepared, config: DataConfig, setting: bool | str | None) -> Prepared:
    """Return the corpus with the texts that `model.label_names` asks for, or refuse one that cannot do without."""
    if not setting:
        if data.needs_names:
            raise Refusal(f"{data.needs_names}: set model.label_names=true, or to a file of descriptions.")
        return data
    file = label_names.file_of(setting)

    def build() -> tuple[Corpus, Facts]:
        corpus, notes = label_names.add_to(load(str(data.path)), file, config.encoding)
        return corpus, {"notes": notes, "nameless": sorted(set(corpus.classes) - set(corpus.name_texts()))[:1]}

    path, facts = _cached(config, [data.path, file] if file else [data.path], ["names"], build)
    if data.needs_names and facts["nameless"]:
        raise Refusal(
            f'{data.needs_names}, but "{facts["nameless"][0]}" says nothing. Describe the classes in a file: '
            "model.label_names=FILE."
        )
    return replace(data, path=path, notes=[*data.notes, *facts["notes"]])


def classification_corpus(config: DataConfig) -> tuple[Corpus, list[str]]:
    """Read the data and its test file, and return the corpus of `episode.kind=classify` with notes for the user."""
    if config.task != "labels":
        raise Refusal(f"episode.kind=classify needs labelled texts, not data.task={config.task}.")
    reading = sources.read_rows(config)
    notes = [*reading.understood, *reading.notes]
    rows, test_rows = reading.rows, None
    if config.test:
        test = user_data.read_rows(sources.test_path(config), config)
        test_rows = test.rows
        notes += [f"data.test: {note}" for note in (*test.understood, *test.notes)]
        if config.alike_labels == "merge":
            rows, test_rows = alike.merged(rows, test_rows), alike.merged(test_rows, rows)
    alike.refuse((label for row in rows for label in row.labels), config)
    corpus, split_notes = classify.arrange(rows, test_rows, config)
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
