"""Dividing classes among training, validation and test, for episodes on classes that training never saw."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from sweeper.errors import Refusal, nearest
from sweeper.fewshot.config import DataConfig
from sweeper.fewshot.data import alike, named
from sweeper.fewshot.data.corpus import SPLITS, Corpus, Labelled, shuffled_names, split_classes

Splits = dict[str, list[str]]
_SHOWN_CLASSES = 5


def arrange(
    data: Labelled, config: DataConfig, per_class: int, least: int, single_label: bool
) -> tuple[Corpus, list[str]]:
    """Return the corpus with its classes split, and notes for the user.

    An episode takes `least` classes and `per_class` examples of each. With `single_label`, it cannot use a text that
    carries several labels. In the user's own data, classes that are too small for it are dropped.
    """
    usable = set(data.members)
    notes = []
    if not named.is_named(config) and config.task == "labels":
        sizes = _class_sizes(data, single_label)
        if small := {name: size for name, size in sorted(sizes.items()) if size < per_class}:
            usable -= small.keys()
            notes.append(
                f"Dropped {len(small)} of {len(sizes)} classes with fewer than {per_class} examples: {_listing(small)}."
            )
        alike.refuse(usable, config)  # one spelling could be trained on, and the other tested

    splits = {split: [name for name in names if name in usable] for split, names in data.splits.items()}
    if config.task == "labels" and (config.test_classes or config.val_classes):
        splits = _split_by_name(data, config, usable, splits, least)
    if set(splits) == {"train", "test"} and len(splits["train"]) >= 2 * least:
        order = shuffled_names(splits["train"], config.split_seed)
        held_out = max(least, len(order) // 4)
        splits |= {"val": order[:held_out], "train": order[held_out:]}
        notes.append(f"No validation classes were given; {held_out} of the training classes serve.")
    if set(splits) != set(SPLITS):
        if splits:
            notes.append("The given splits do not make training, validation and test classes; they are split anew.")
        splits = _split_at_random(usable, config, least, notes)
    _check_sizes(splits, config, least, notes)

    if config.shuffle_labels:
        data = _shuffle_labels(data, splits, config.split_seed)
    return Corpus.of(data, splits), [*data.notes, *notes]


def _class_sizes(data: Labelled, single_label: bool) -> dict[str, int]:
    """Return the number of texts of each class that an episode can use."""
    if not single_label:
        return {name: len(texts) for name, texts in data.members.items()}
    labels_per_text = Counter(text for texts in data.members.values() for text in texts)
    return {name: sum(labels_per_text[text] == 1 for text in texts) for name, texts in data.members.items()}


def _listing(sizes: dict[str, int]) -> str:
    """Return the first few classes with their sizes, for a note."""
    shown = [f'"{name}" ({size})' for name, size in list(sizes.items())[:_SHOWN_CLASSES]]
    if len(sizes) > _SHOWN_CLASSES:
        shown.append("…")
    return ", ".join(shown)


def _split_by_name(data: Labelled, config: DataConfig, usable: set[str], given: Splits, least: int) -> Splits:
    """Return the splits that `data.test_classes` and `data.val_classes` name. All other classes train.

    If only one of the two is named, the other is the data's own, or else a fifth of the classes.
    """
    splits = {"test": sorted(set(config.test_classes or ())), "val": sorted(set(config.val_classes or ()))}
    for split, names in splits.items():
        _check_named_classes(f"data.{split}_classes", names, data, config, usable, least)
    if both := set(splits["test"]) & set(splits["val"]):
        raise Refusal(f'Class "{min(both)}" is in both data.test_classes and data.val_classes.')

    others = shuffled_names(usable - {*splits["test"], *splits["val"]}, config.split_seed)
    for split in ("test", "val"):
        if splits[split]:
            continue
        splits[split] = [name for name in others if name in given.get(split, ())]
        if len(splits[split]) < least:
            fifth = min(round(len(usable) / 5), len(others) - least)
            splits[split] = others[: max(least, fifth)]
    held_out = {*splits["test"], *splits["val"]}
    return splits | {"train": [name for name in others if name not in held_out]}


def _check_named_classes(
    key: str, names: list[str], data: Labelled, config: DataConfig, usable: set[str], least: int
) -> None:
    """Refuse a list of classes that has an unknown or too small a class, or too few of them."""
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


def _split_at_random(usable: set[str], config: DataConfig, least: int, notes: list[str]) -> Splits:
    """Return a random split. Where there are too few classes, the refusal repeats the `notes` that explain why."""
    try:
        return split_classes(usable, config.split_seed, least)
    except Refusal as refusal:
        remedy = "Add classes or examples, use smaller episodes, or keep the classes: episode.kind=classify."
        raise Refusal(" ".join([f"data={config.name}: {refusal}", *notes, remedy])) from None


def _check_sizes(splits: Splits, config: DataConfig, least: int, notes: list[str]) -> None:
    """Refuse a split that has fewer classes than an episode takes."""
    for split in SPLITS:
        if len(splits[split]) < least:
            raise Refusal(
                f"An episode takes {least} classes, but the {split} split of data={config.name} has "
                f"{len(splits[split])}. {' '.join(notes)} Use fewer episode.ways, or more classes."
            )


def _shuffle_labels(data: Labelled, splits: Mapping[str, list[str]], seed: int) -> Labelled:
    """Deal each split's texts out to its classes at random: a control on which nothing should beat chance."""
    rng = np.random.default_rng(seed)
    members = {}
    for split in SPLITS:
        names = sorted(splits[split])
        texts = sorted({text for name in names for text in data.members[name]})
        for name, indices in zip(names, np.array_split(rng.permutation(len(texts)), len(names))):
            members[name] = {texts[index] for index in indices}
    return Labelled(members, dict(splits), sources=data.sources, notes=[*data.notes, "Labels are shuffled."])
