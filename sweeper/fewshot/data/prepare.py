"""From a `data` setting to a corpus file in the cache, checked against the episodes that will be drawn from it."""

import functools
import json
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from sweeper import codec, storage
from sweeper.errors import Refusal, nearest
from sweeper.fewshot.config import DataConfig, EpisodeConfig
from sweeper.fewshot.data import classify, docstrings, missing_words, named, own
from sweeper.fewshot.data.corpus import SPLITS, Corpus, Labelled, shuffle_labels, split_classes
from sweeper.fewshot.data.tables import read_text
from sweeper.fewshot.defaults import entries, tasks_of
from sweeper.storage import expanded

RECIPE = 2  # part of the cache key: raise it when preparation changes


@dataclass(frozen=True)
class Prepared:
    path: Path
    notes: list[str]
    shots: int = 0
    """For classifying: how many examples of a class are drawn."""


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
        data = missing_words.build(lines, config.split_seed)
        if not is_named(config):
            first = "; ".join(f'"{line.strip()[:70]}"' for line in [line for line in lines if line.strip()][:2])
            data.understood = [
                f"Read {paths[0].name} as {len(lines):,} lines of plain text, for missing words: {first}."
            ]
        return data
    if config.name == "docstrings":
        return docstrings.read(paths[0])
    return named.read(config, paths) if is_named(config) else own.read(paths[0], config)


def _by_name(
    data: Labelled, config: DataConfig, usable: set[str], given: dict[str, list[str]], least: int
) -> dict[str, list[str]]:
    """The named classes, and for a split that names none, the data's own or else a fifth. The others train."""
    splits = {"test": sorted(set(config.test_classes or ())), "val": sorted(set(config.val_classes or ()))}
    for split, names in splits.items():
        key = f"data.{split}_classes"
        for name in names:
            if name not in data.members:
                raise Refusal(
                    f'{key}: data={config.name} has no class "{name}". {nearest(name, data.members)} Write the list '
                    f"""as "{key}=[a,'b & c']"."""
                )
            if name not in usable:
                raise Refusal(f'{key}: class "{name}" has too few examples for an episode. Use smaller episodes.')
        if 0 < len(names) < least:
            raise Refusal(f"An episode takes {least} classes, but {key} names {len(names)}. Write it as {key}=[a,b,…].")
    if both := set(splits["test"]) & set(splits["val"]):
        raise Refusal(f'Class "{min(both)}" is in both data.test_classes and data.val_classes.')
    rest = sorted(
        usable - {*splits["test"], *splits["val"]}, key=lambda name: storage.digest([config.split_seed, name])
    )
    for split in [split for split, names in splits.items() if not names]:
        own = [name for name in rest if name in given.get(split, ())]
        splits[split] = own if len(own) >= least else rest[: max(least, min(round(len(usable) / 5), len(rest) - least))]
    return splits | {"train": [name for name in rest if name not in splits["test"] + splits["val"]]}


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
    if config.task == "labels" and (config.test_classes or config.val_classes):
        splits = _by_name(data, config, names, splits, least)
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
            remedy = "Add classes or examples, use smaller episodes, or keep the classes: episode.kind=classify."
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


def for_classes(config: DataConfig) -> tuple[Corpus, list[str]]:
    """The corpus of `episode.kind=classify`."""
    if config.task != "labels":
        raise Refusal(f"episode.kind=classify needs labelled texts, not data.task={config.task}.")
    if is_named(config):
        data = read(config)
        rows = [own.Row(text, [name], None) for name, texts in data.members.items() for text in texts]
    else:
        rows, data = own.read_rows(sources(config)[0], config)
    test, notes = None, [*data.understood, *data.notes]
    if config.test:
        test, about = own.read_rows(_test_file(config), config)
        notes = [*notes, *(f"data.test: {note}" for note in (*about.understood, *about.notes))]
    corpus, more = classify.arrange(rows, test, config)
    return corpus, [*notes, *more]


def _test_file(config: DataConfig) -> Path:
    if not (path := expanded(str(config.test)).resolve()).is_file():
        raise Refusal(f"data.test={config.test}: there is no file {path}.")
    own.check_size(path)
    return path


def for_classifying(config: DataConfig, shots: int, chosen: bool) -> Prepared:
    """Unless the user has `chosen` the number of shots, it is cut to what the smallest class has."""

    def build() -> tuple[Corpus, dict[str, Any]]:
        corpus, notes = for_classes(config)
        train, val = (corpus.members.sizes[corpus.splits[split]] for split in ("train", "val"))
        sizes = {"smallest": [corpus.classes[train.argmin()], int(train.min())], "largest": int(train.max())}
        return corpus, {"notes": notes, "validation": int(val.sum()), **sizes}

    files = [*sources(config), *([_test_file(config)] if config.test else [])]
    path, facts = _cached(config, files, ["classify"], build)
    (name, size), notes = facts["smallest"], list(facts["notes"])
    if size < shots and chosen:
        raise Refusal(f'episode.shots={shots}, but class "{name}" has {size} training examples; use {size} or fewer.')
    shots = min(shots, size)
    if facts["largest"] == 1 and not facts["validation"]:
        raise Refusal("With one example a class, none is left to validate on. Add some, or use `sweeper predict`.")
    if not chosen:
        notes.append(f"Each seed draws episode.shots={shots} examples of each class.")
    if shots == facts["largest"]:
        notes.append(
            f"With episode.shots={shots} every seed has the same examples, so intervals and comparisons do not cover "
            "the luck of their choice. Fewer shots would."
        )
    return Prepared(path, notes, shots)


def prepare(config: DataConfig, episode: EpisodeConfig, per_class: int, least: int) -> Prepared:
    """`per_class` and `least` are the examples a class, and the classes, of the sweep's largest episode."""
    nway, per_class = episode.kind == "nway", 0 if is_named(config) else per_class

    def build() -> tuple[Corpus, dict[str, Any]]:
        corpus, notes = arrange(data := read(config), config, per_class, least, nway)
        notes = [*data.understood, *notes]
        sizes = (corpus.unambiguous if nway else corpus.members).sizes
        return corpus, {"notes": notes, "smallest": [corpus.classes[sizes.argmin()], int(sizes.min())]}

    path, facts = _cached(replace(config, test=None), sources(config), [per_class, least, nway], build)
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


def _cached(
    config: DataConfig, files: list[Path], shape: list[Any], build: Callable[[], tuple[Corpus, dict[str, Any]]]
) -> tuple[Path, dict[str, Any]]:
    """The corpus file, and the facts that `build` gave with it."""
    key = storage.digest([RECIPE, asdict(config), [storage.content_digest(file) for file in files], *shape])
    path = storage.cache_dir() / "prepared" / f"{key}.corpus"
    try:
        return path, _facts(path, path.stat().st_mtime_ns)
    except (OSError, ValueError):
        corpus, facts = build()
    storage.write(path, corpus.to_bytes())
    storage.write(path.with_suffix(".json"), json.dumps(facts))
    return path, facts


@functools.lru_cache(maxsize=64)
def _facts(path: Path, _modified: int) -> dict[str, Any]:
    if not codec.intact(path.read_bytes()):
        raise codec.Damaged
    return dict(json.loads(path.with_suffix(".json").read_text()))
