"""From a `data` setting to a corpus file in the cache, checked against the episodes that will be drawn from it."""

import functools
import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sweeper import codec, storage
from sweeper.errors import Refusal, nearest
from sweeper.fewshot.config import DataConfig, EpisodeConfig
from sweeper.fewshot.data import docstrings, missing_words, named, own
from sweeper.fewshot.data.corpus import SPLITS, Corpus, Labelled, shuffle_labels, split_classes
from sweeper.fewshot.data.tables import read_text
from sweeper.fewshot.defaults import entries, tasks_of
from sweeper.storage import expanded

RECIPE = 1  # part of the cache key: raise it when preparation changes


@dataclass(frozen=True)
class Prepared:
    path: Path
    notes: list[str]


def is_named(config: DataConfig) -> bool:
    return config.name in entries("data")


def sources(config: DataConfig) -> list[Path]:
    """The files that the data is read from, fetched if need be."""
    if is_named(config):
        if config.task not in tasks_of(config.name):
            raise Refusal(f"data={config.name} offers only data.task={tasks_of(config.name)[0]}.")
        return [docstrings.cached()] if config.name == "docstrings" else named.fetch(config)
    path = expanded(config.name).resolve()
    if not path.exists():
        if path.suffix or "/" in config.name:
            raise Refusal(f"data={config.name}: there is no file or folder {path}.")
        raise Refusal(f"data={config.name}: neither a known name nor a file. {nearest(config.name, entries('data'))}")
    own.check_size(path)
    return [path]


def read(config: DataConfig) -> Labelled:
    paths = sources(config)
    if config.task == "missing_word":
        if config.name == "docstrings":
            lines = [text for texts in docstrings.read(paths[0]).members.values() for text in texts]
        elif is_named(config) or tasks_of(config.name)[0] == "missing_word":
            lines = [line for path in paths for line in read_text(path).splitlines()]
        else:
            lines = own.read_texts(paths[0], config.text)
        return missing_words.build(lines, config.split_seed)
    if config.name == "docstrings":
        return docstrings.read(paths[0])
    return named.read(config, paths) if is_named(config) else own.read(paths[0], config)


def arrange(data: Labelled, config: DataConfig, per_class: int, least: int, nway: bool) -> tuple[Corpus, list[str]]:
    """Split the classes. In the user's own data, those too small for an episode are dropped first."""
    notes, names = [], set(data.members)
    if not is_named(config) and config.task == "labels":
        labels = Counter(text for texts in data.members.values() for text in texts) if nway else Counter()
        sizes = {name: sum(labels[text] <= 1 for text in texts) for name, texts in data.members.items()}
        small = sorted(name for name in names if sizes[name] < per_class)
        names -= set(small)
        if small:
            shown = ", ".join(f'"{name}" ({sizes[name]})' for name in small[:5]) + (", …" if len(small) > 5 else "")
            notes.append(f"Dropped {len(small)} of {len(sizes)} classes with fewer than {per_class} examples: {shown}.")
    splits = {split: [name for name in given if name in names] for split, given in data.splits.items()}
    if set(splits) == {"train", "test"} and len(splits["train"]) >= 2 * least:
        order = sorted(splits["train"], key=lambda name: storage.digest([config.split_seed, name]))
        held = max(least, len(order) // 4)
        splits |= {"val": order[:held], "train": order[held:]}
        notes.append(f"No validation classes were given; {held} of the training classes serve.")
    if set(splits) != set(SPLITS):
        if splits:
            notes.append("The given splits do not make training, validation and test classes; they are split anew.")
        try:
            splits = split_classes(names, config.split_seed, least)
        except Refusal as refusal:
            remedy = "Add classes or examples, or use smaller episodes."
            raise Refusal(" ".join([f"data={config.name}: {refusal}", *notes, remedy])) from None
    for split in SPLITS:
        if len(splits[split]) < least:
            raise Refusal(
                f"An episode takes {least} classes, but the {split} split of data={config.name} has "
                f"{len(splits[split])}. {' '.join(notes)} Use fewer episode.ways, or more classes."
            )
    if config.shuffle_labels:
        data = shuffle_labels(data, splits, config.split_seed)
    return Corpus.of(data, splits), [*data.notes, *notes]


def prepare(config: DataConfig, episode: EpisodeConfig, per_class: int, least: int) -> Prepared:
    """`per_class` and `least` are the examples a class, and the classes, of the sweep's largest episode."""
    content = tuple(storage.content_digest(path) for path in sources(config))
    nway = episode.kind == "nway"
    path, facts = _cached(storage.cache_dir(), config, content, 0 if is_named(config) else per_class, least, nway)
    if not path.exists():  # the cache was emptied under this process
        _cached.cache_clear()
        return prepare(config, episode, per_class, least)
    name, size = facts["smallest"]
    if size < episode.per_class:
        key, value = ("episode.shots", episode.shots) if nway else ("episode.support", episode.support)
        spare = size - episode.per_class
        most = value + spare if nway else value + 2 * spare
        remedy = f"use {most} or fewer" if most > 0 else "use a smaller episode.query"
        raise Refusal(
            f"{key}={value} with episode.query={episode.query} takes {episode.per_class} examples of a class, but "
            f'class "{name}" of data={config.name} has {size}; {remedy}.'
        )
    return Prepared(path, facts["notes"])


@functools.lru_cache(maxsize=64)
def _cached(
    cache: Path, config: DataConfig, content: tuple[str, ...], per_class: int, least: int, nway: bool
) -> tuple[Path, dict[str, Any]]:
    key = storage.digest([RECIPE, config.model_dump(), content, per_class, least, nway])
    path, sidecar = (cache / "prepared" / f"{key}.{ending}" for ending in ("corpus", "json"))
    try:
        if codec.intact(path.read_bytes()):
            return path, json.loads(sidecar.read_text())
    except (OSError, ValueError):
        pass
    corpus, notes = arrange(read(config), config, per_class, least, nway)
    sizes = (corpus.unambiguous if nway else corpus.members).sizes
    facts = {"notes": notes, "smallest": [corpus.classes[sizes.argmin()], int(sizes.min())]}
    storage.write(path, corpus.to_bytes())
    storage.write(sidecar, json.dumps(facts))
    return path, facts
