"""Texts in classes, and classes in splits: the one form that every data source is brought to."""

import functools
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sweeper import codec, storage
from sweeper.errors import Refusal

SPLITS = ("train", "val", "test")
BACKGROUND_TEXTS = 16
NO_NAME = -1
Ints = NDArray[np.int64]


class Row(NamedTuple):
    """A text with its labels, and with its split where the source gives one."""

    text: str
    labels: list[str]
    split: str | None


@dataclass
class Labelled:
    """Labelled text as it was read, before classes are dropped or split."""

    members: dict[str, set[str]]
    """The texts of each class."""
    splits: dict[str, list[str]] = field(default_factory=dict)
    """The classes of each split, where the source gives them."""
    references: dict[str, set[str]] | None = None
    """The texts of each class that serve as references, where those are not its members."""
    carriers: dict[str, set[str]] | None = None
    """Further texts that carry each label. They are never drawn as negatives for it."""
    sources: dict[str, int] | None = None
    """Each blanked text of a missing word was made from the sentence with this number."""
    notes: list[str] = field(default_factory=list)
    """Sentences for the user on what was dropped or decided in reading."""
    columns: dict[str, str] = field(default_factory=dict)
    """The names of the columns that gave the "text" and the "label"."""
    understood: list[str] = field(default_factory=list)
    """Sentences that say how a user's file was read, with example rows."""

    def fingerprint(self) -> str:
        """Return a hash of the classes and splits that does not depend on the order of the rows."""
        pools = (self.members, self.references or {}, self.splits)
        return storage.digest([{name: sorted(items) for name, items in pool.items()} for pool in pools])


@dataclass(frozen=True)
class Pools:
    """The indices of each class's texts, end to end: class c holds `items[starts[c]:starts[c + 1]]`."""

    items: Ints
    starts: Ints

    @classmethod
    def of(cls, groups: Iterable[Collection[int]]) -> "Pools":
        """Return the pools that hold these groups of indices, each sorted."""
        arrays = [np.array(sorted(group), dtype=np.int64) for group in groups]
        return cls(np.concatenate(arrays), np.cumsum([0, *map(len, arrays)]))

    def __getitem__(self, index: int) -> Ints:
        """Return the indices of one class's texts."""
        return self.items[self.starts[index] : self.starts[index + 1]]

    @property
    def sizes(self) -> Ints:
        """The number of texts in each class."""
        return np.diff(self.starts)


@dataclass(frozen=True, eq=False)
class Corpus:
    """Data that episodes can be drawn from. Texts and classes are referred to by their index."""

    texts: list[str]
    """The texts are sorted within each split, so the order of the source's rows leaves no trace."""
    classes: list[str]
    splits: dict[str, Ints]
    """The classes of each split."""
    members: Pools
    """The texts of each class that support sets and queries are drawn from."""
    references: Pools
    """The texts of each class that the references of one-class episodes are drawn from."""
    carriers: Pools
    """All texts that carry each class's label."""
    sources: Ints
    """The sentence that each text was made from. No episode holds two texts with the same source."""
    names: Ints | None = None
    """Under `model.label_names`, each class has this text as its name, or `NO_NAME`. Names follow all other texts."""

    @classmethod
    def of(cls, data: Labelled, splits: Mapping[str, list[str]]) -> "Corpus":
        """Return the corpus of those classes that `splits` lists."""
        classes = [name for split in SPLITS for name in sorted(splits[split])]
        split_ends = np.cumsum([len(splits[split]) for split in SPLITS])
        reference_texts = data.references or data.members
        used_texts = {name: data.members[name] | reference_texts[name] for name in classes}
        index: dict[str, int] = {}
        for split in SPLITS:
            for text in sorted({text for name in splits[split] for text in used_texts[name]}):
                index.setdefault(text, len(index))

        def pools(texts_of: Mapping[str, set[str]]) -> Pools:
            return Pools.of([index[text] for text in texts_of[name] if text in index] for name in classes)

        members = pools(data.members)
        carriers = members
        if data.carriers:
            carriers = pools({name: used_texts[name] | data.carriers.get(name, set()) for name in classes})
        return cls(
            texts=list(index),
            classes=classes,
            splits=dict(zip(SPLITS, np.split(np.arange(len(classes)), split_ends[:-1]))),
            members=members,
            references=pools(data.references) if data.references else members,
            carriers=carriers,
            sources=np.array([data.sources[text] for text in index]) if data.sources else np.arange(len(index)),
        )

    def name_texts(self) -> dict[str, str]:
        """Return the text that stands for each class under `model.label_names`, for the classes that have one."""
        if self.names is None:
            return {}
        return {label: self.texts[text] for label, text in zip(self.classes, self.names) if text != NO_NAME}

    def texts_in(self, split: str) -> Ints:
        """Return the members of all of a split's classes."""
        return np.unique(np.concatenate([self.members[index] for index in self.splits[split]]))

    @property
    def background(self) -> Ints:
        """A few training texts, which stand in for the negatives that a one-class support set may lack."""
        texts = self.texts_in("train")
        return texts[:: math.ceil(len(texts) / BACKGROUND_TEXTS)]

    @functools.cached_property
    def unambiguous(self) -> Pools:
        """The members that carry no other label of their split, as N-way episodes need."""
        groups = []
        for split in SPLITS:
            carried = np.concatenate([self.carriers[index] for index in self.splits[split]])
            labels_per_text = np.bincount(carried, minlength=len(self.texts))
            for index in self.splits[split]:
                members = self.members[index]
                groups.append(members[labels_per_text[members] == 1])
        return Pools.of(groups)

    def only(self, split: str, besides: Iterable[int] = ()) -> "Corpus":
        """Return a copy whose texts are blank except the split's and `besides`. The split's episodes stay the same."""
        kept = set(besides)
        if self.names is not None:
            kept.update(self.names.tolist())
        for index in self.splits[split]:
            kept.update(self.members[index].tolist(), self.references[index].tolist())
        return replace(self, texts=[text if index in kept else "" for index, text in enumerate(self.texts)])

    def to_bytes(self) -> bytes:
        """Return the content of a corpus file, which `load` reads."""
        content = {}
        for item in fields(self):
            value = getattr(self, item.name)
            if value is not None:
                content[item.name] = (value.items, value.starts) if isinstance(value, Pools) else value
        return codec.pack(content)


@functools.lru_cache(maxsize=2)
def load(path: str) -> Corpus:
    """Return the corpus in a file that holds `Corpus.to_bytes()`."""
    content = codec.unpack(Path(path).read_bytes())
    for name in ("members", "references", "carriers"):
        content[name] = Pools(*content[name])
    return Corpus(**content)


def shuffled_names(names: Iterable[str], seed: int) -> list[str]:
    """Return the names in a random order, which adding or removing other names does not change."""
    return sorted(names, key=lambda name: storage.digest([seed, name]))


def split_classes(names: Collection[str], seed: int, least: int) -> dict[str, list[str]]:
    """Return the classes of each split: a fifth each to validate and to test, but no fewer than `least`."""
    if len(names) < 3 * least:
        raise Refusal(
            f"{3 * least} classes are needed ({least} each to train, validate and test), but {len(names)} are usable."
        )
    order = shuffled_names(names, seed)
    held_out = max(least, round(len(order) / 5))
    return {"test": order[:held_out], "val": order[held_out : 2 * held_out], "train": order[2 * held_out :]}
