"""Texts in classes, and classes in splits: the one form that every data source is brought to."""

import functools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sweeper import codec, storage
from sweeper.errors import Refusal

SPLITS = ("train", "val", "test")
BACKGROUND_TEXTS = 16
Ints = NDArray[np.int64]


@dataclass
class Labelled:
    """Labelled text as it was read, before classes are dropped or split."""

    members: dict[str, set[str]]
    splits: dict[str, list[str]] = field(default_factory=dict)
    """Classes by split, where the source says."""
    references: dict[str, set[str]] | None = None
    """Where references come from another pool than support and queries."""
    carriers: dict[str, set[str]] | None = None
    """Texts that carry a label without being in its pool; never negatives for it."""
    sources: dict[str, int] | None = None
    """The sentence that each blanked text was made from."""
    notes: list[str] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)
    understood: list[str] = field(default_factory=list)
    """How a user's file was read, with example rows."""

    def fingerprint(self) -> str:
        pools = (self.members, self.references or {}, self.splits)
        return storage.digest([{name: sorted(items) for name, items in pool.items()} for pool in pools])


@dataclass(frozen=True)
class Pools:
    """For each class, the indices of its texts: class c holds `items[starts[c]:starts[c + 1]]`."""

    items: Ints
    starts: Ints

    @classmethod
    def of(cls, groups: Iterable[Collection[int]]) -> "Pools":
        arrays = [np.array(sorted(group), dtype=np.int64) for group in groups]
        return cls(np.concatenate(arrays), np.cumsum([0, *map(len, arrays)]))

    def __getitem__(self, index: int) -> Ints:
        return self.items[self.starts[index] : self.starts[index + 1]]

    @property
    def sizes(self) -> Ints:
        return np.diff(self.starts)


@dataclass(frozen=True, eq=False)
class Corpus:
    texts: list[str]
    """Sorted within train, then validation, then test: the order of the source's rows leaves no trace."""
    classes: list[str]
    splits: dict[str, Ints]
    members: Pools
    references: Pools
    carriers: Pools
    sources: Ints

    @classmethod
    def of(cls, data: Labelled, splits: Mapping[str, list[str]]) -> "Corpus":
        classes = [name for split in SPLITS for name in sorted(splits[split])]
        references = data.references or data.members
        index: dict[str, int] = {}
        for split in SPLITS:
            for text in sorted({text for name in splits[split] for text in data.members[name] | references[name]}):
                index.setdefault(text, len(index))
        ends = np.cumsum([len(splits[split]) for split in SPLITS])
        extra = data.carriers or {}

        def pools(texts_of: Mapping[str, set[str]]) -> Pools:
            return Pools.of([index[text] for text in texts_of[name] if text in index] for name in classes)

        members = pools(data.members)
        return cls(
            texts=list(index),
            classes=classes,
            splits=dict(zip(SPLITS, np.split(np.arange(len(classes)), ends[:-1]))),
            members=members,
            references=pools(references) if data.references else members,
            carriers=pools({n: data.members[n] | references[n] | extra.get(n, set()) for n in classes})
            if extra
            else members,
            sources=np.array([data.sources[text] for text in index]) if data.sources else np.arange(len(index)),
        )

    def texts_in(self, split: str) -> Ints:
        return np.unique(np.concatenate([self.members[c] for c in self.splits[split]]))

    @property
    def background(self) -> Ints:
        """Training texts that stand in for the negatives that a one-class support set may lack."""
        texts = self.texts_in("train")
        return texts[:: -(-len(texts) // BACKGROUND_TEXTS)]

    @functools.cached_property
    def unambiguous(self) -> Pools:
        """Members that carry no other label of their split, as N-way episodes need."""
        groups = []
        for split in SPLITS:
            carried = np.concatenate([self.carriers[c] for c in self.splits[split]])
            labels = np.bincount(carried, minlength=len(self.texts))
            groups += [self.members[c][labels[self.members[c]] == 1] for c in self.splits[split]]
        return Pools.of(groups)

    def only(self, split: str, besides: Iterable[int] = ()) -> "Corpus":
        """With every other split's texts blanked; that split's episodes stay the same."""
        pools = (pool[c] for pool in (self.members, self.references) for c in self.splits[split])
        kept = {*np.concatenate(list(pools)).tolist(), *besides}
        return replace(self, texts=[text if index in kept else "" for index, text in enumerate(self.texts)])

    def to_bytes(self) -> bytes:
        content = {item.name: getattr(self, item.name) for item in fields(self)}
        return codec.pack({k: (v.items, v.starts) if isinstance(v, Pools) else v for k, v in content.items()})


@functools.lru_cache(maxsize=2)
def load(path: str) -> Corpus:
    content = codec.unpack(Path(path).read_bytes())
    content |= {name: Pools(*value) for name, value in content.items() if isinstance(value, tuple)}
    return Corpus(**content)


def split_classes(names: Collection[str], seed: int, least: int) -> dict[str, list[str]]:
    """A fifth of the classes each to validate and test, but no fewer than an episode takes."""
    if len(names) < 3 * least:
        raise Refusal(
            f"{3 * least} classes are needed ({least} each to train, validate and test), but {len(names)} are usable."
        )
    order = sorted(names, key=lambda name: storage.digest([seed, name]))
    held = max(least, round(len(order) / 5))
    return {"test": order[:held], "val": order[held : 2 * held], "train": order[2 * held :]}


def shuffle_labels(data: Labelled, splits: Mapping[str, list[str]], seed: int) -> Labelled:
    """Deal each split's texts out at random: a control on which nothing should beat chance."""
    rng = np.random.default_rng(seed)
    members = {}
    for split in SPLITS:
        names = sorted(splits[split])
        texts = sorted({text for name in names for text in data.members[name]})
        for name, hand in zip(names, np.array_split(rng.permutation(len(texts)), len(names))):
            members[name] = {texts[i] for i in hand}
    return Labelled(members, dict(splits), sources=data.sources, notes=[*data.notes, "Labels are shuffled."])
