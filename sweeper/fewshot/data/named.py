"""The papers' data sets: which files each needs, and how they are read."""

import json
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from sweeper.errors import Refusal
from sweeper.fewshot.config import DataConfig
from sweeper.fewshot.data import download, files, user_data
from sweeper.fewshot.data.corpus import SPLITS, Labelled
from sweeper.fewshot.defaults import entries

_ALTERNATIVES = {"acd/multi/train.json": "data.train_pool=single trains without this file."}
"""What a user can do instead, for the files that may fail to download."""


def is_named(config: DataConfig) -> bool:
    """Return whether `data=` gives the name of a data set, rather than a path."""
    return config.name in entries("data")


def fetch(config: DataConfig) -> list[Path]:
    """Return the data set's files, and download those that are missing."""
    sources = entries("data")[config.name]["files"]
    names = _acd_files(config) if config.name == "acd" else list(sources)
    return [download.fetch(name, sources[name], _ALTERNATIVES.get(name, "")) for name in names]


def read(config: DataConfig, paths: list[Path]) -> Labelled:
    """Return the labelled texts in the files that `fetch` gave."""
    reader = {"acd": _read_acd, "huffpost": _read_huffpost}.get(config.name)
    if reader is None:
        return user_data.read(paths[0], config)
    try:
        return reader(config, paths)
    except (ValueError, KeyError, TypeError, IndexError, AttributeError):
        raise Refusal(
            f"{paths[0].parent} does not hold data={config.name} as published; delete it to fetch it."
        ) from None


def _read_huffpost(config: DataConfig, paths: list[Path]) -> Labelled:
    """Read HuffPost's headlines, name their numbered classes, and split those as Bao et al. do."""
    names = entries("data")["huffpost"]["classes"]
    data = user_data.read(paths[0], replace(config, encoding=None))
    data.members = {names[int(label)]: texts for label, texts in data.members.items()}
    data.splits = {"train": names[:20], "val": names[20:25], "test": names[25:]}
    return data


def _acd_files(config: DataConfig) -> list[str]:
    """Return two of ACD's files for each split: that of its support sets and queries, then that of its references."""
    names = []
    for split in SPLITS:
        pools = ["multi", config.reference]
        if split == "train" and config.train_pool == "single":
            pools = ["single", "single"]
        names += [f"acd/{pool}/{split}.json" for pool in pools]
    return names


def _read_acd(config: DataConfig, paths: list[Path]) -> Labelled:
    """Read FewAsp's files, which hold `{aspect: [[tokens, all aspects of the sentence], …]}`."""
    carriers: dict[str, set[str]] = defaultdict(set)

    def read_pool(path: Path) -> dict[str, set[str]]:
        pool = defaultdict(set)
        for aspect, rows in json.loads(files.read_text(path)).items():
            for tokens, all_aspects in rows:
                text = " ".join(tokens)
                pool[aspect].add(text)
                for other in all_aspects:
                    carriers[other].add(text)
        return pool

    members: dict[str, set[str]] = {}
    references: dict[str, set[str]] = {}
    splits = {}
    for split, members_path, references_path in zip(SPLITS, paths[::2], paths[1::2]):
        pool = read_pool(members_path)
        members |= pool
        references |= read_pool(references_path)
        splits[split] = sorted(pool)
    notes = ["ACD here is FewAsp, which has the paper's source and split sizes but not its exact rows."]
    if config.train_pool == "single":
        notes.append(
            "data.train_pool=single: trained on the single-aspect pool, where the paper uses the multi-aspect one."
        )
    return Labelled(members, splits, references, carriers, notes=notes)
