"""The papers' data sets: which files each needs, and how they are read."""

import json
from collections import defaultdict
from pathlib import Path

from sweeper.errors import Refusal
from sweeper.fewshot.config import DataConfig
from sweeper.fewshot.data import download, own
from sweeper.fewshot.data.corpus import SPLITS, Labelled
from sweeper.fewshot.data.tables import read_text
from sweeper.fewshot.defaults import entries


def _acd_pools(config: DataConfig) -> list[tuple[str, str, str]]:
    """For each split, the pool of its support and queries and the pool of its references."""
    single = config.train_pool == "single"
    return [(s, "single", "single") if s == "train" and single else (s, "multi", config.reference) for s in SPLITS]


def fetch(config: DataConfig) -> list[Path]:
    files = entries("data")[config.name]["files"]
    names = list(files)
    if config.name == "acd":
        names = [f"acd/{pool}/{split}.json" for split, *pools in _acd_pools(config) for pool in pools]
    hints = {"acd/multi/train.json": "data.train_pool=single trains without this file."}
    return [download.fetch(name, files[name], hints.get(name, "")) for name in names]


def read(config: DataConfig, paths: list[Path]) -> Labelled:
    if config.name not in ("acd", "huffpost"):
        return own.read(paths[0], config)
    try:
        return _read_acd(config, paths) if config.name == "acd" else _read_huffpost(config, paths[0])
    except (ValueError, KeyError, TypeError, IndexError, AttributeError):
        raise Refusal(
            f"{paths[0].parent} does not hold data={config.name} as published; delete it to fetch it."
        ) from None


def _read_huffpost(config: DataConfig, path: Path) -> Labelled:
    names = entries("data")["huffpost"]["classes"]
    data = own.read(path, config)
    data.members = {names[int(label)]: texts for label, texts in data.members.items()}
    data.splits = {"train": names[:20], "val": names[20:25], "test": names[25:]}
    return data


def _read_acd(config: DataConfig, paths: list[Path]) -> Labelled:
    carriers: dict[str, set[str]] = defaultdict(set)

    def pool(path: Path) -> dict[str, set[str]]:
        members = defaultdict(set)
        for aspect, rows in json.loads(read_text(path)).items():
            for tokens, aspects in rows:
                members[aspect].add(text := " ".join(tokens))
                for other in aspects:
                    carriers[other].add(text)
        return members

    members: dict[str, set[str]] = {}
    references: dict[str, set[str]] = {}
    splits = {}
    for split, main, reference in zip(SPLITS, paths[::2], paths[1::2]):
        members |= (found := pool(main))
        references |= pool(reference)
        splits[split] = sorted(found)
    notes = ["ACD here is FewAsp, which has the paper's source and split sizes but not its exact rows."]
    if config.train_pool == "single":
        notes.append(
            "data.train_pool=single: trained on the single-aspect pool, where the paper uses the multi-aspect one."
        )
    return Labelled(members, splits, references, carriers, notes=notes)
