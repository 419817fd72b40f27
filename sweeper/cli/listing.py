"""`sweeper list` and `sweeper data`."""

import textwrap
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from sweeper import catalog
from sweeper.cli.output import Outcome, say, table
from sweeper.config.overrides import Axis, Searched, parse
from sweeper.config.spec import OWN_KEYS
from sweeper.errors import Refusal, nearest
from sweeper.fewshot import learners
from sweeper.fewshot.config import KEYS, METRICS
from sweeper.fewshot.data.describe import describe

MOST_CLASSES = 50


def list_command(arguments: Namespace) -> Outcome:
    offered: dict[str, Any] = {
        group: {
            name: str(catalog.read_yaml(path).get("description", "")) for name, path in catalog.entries(group).items()
        }
        for group in ("ablation", "search", "preset", "data", "model")
    }
    offered["learner"] = {name: learner.summary for name, learner in learners.built_in().items()}
    for group, names in offered.items():
        table([f"{group}=", ""], names.items())
        say()
    lists = {
        "model.metric": list(METRICS),
        "trainer keys": list(KEYS),
        "sweep keys": sorted(set(OWN_KEYS) - {"format"}),
    }
    for title, names in lists.items():
        say(textwrap.fill(f"{title}: {', '.join(names)}", 100, subsequent_indent="  "))
    return 0, offered | lists


def data_settings(overrides: Sequence[str]) -> dict[str, Any]:
    known = [key for key in KEYS if key.startswith(("data.", "episode."))]
    settings = {}
    for override in map(parse, overrides):
        if override.key not in known:
            raise Refusal(f"Unknown key {override.key}. {nearest(override.key, known)}")
        if isinstance(override.value, Axis | Searched):
            raise Refusal(f"{override.key} takes one value here; quote a value that holds a comma.")
        settings[override.key] = override.value
    return settings


def data_command(arguments: Namespace) -> Outcome:
    found = describe({"data": arguments.data.removeprefix("data="), **data_settings(arguments.overrides)})
    classes, words = found["classes"], found["words"]
    say(f"{found['data']}: {found['examples']:,} examples in {len(classes):,} classes")
    if found["columns"]:
        say(f'Columns: text from "{found["columns"]["text"]}", labels from "{found["columns"]["label"]}"')
    say(f"Words a text: {words['least']} to {words['most']}, median {words['median']}")
    if found["splits"]:
        say("Classes: " + ", ".join(f"{len(names):,} {split}" for split, names in found["splits"].items()))
    split_of = {name: split for split, names in found["splits"].items() for name in names}
    largest = sorted(classes, key=lambda name: -classes[name])[:MOST_CLASSES]
    say()
    table(
        ["class", "split", "examples"], ([name, split_of.get(name, "–"), f"{classes[name]:,}"] for name in largest), 2
    )
    if len(classes) > MOST_CLASSES:
        say(f"… and {len(classes) - MOST_CLASSES:,} more classes; --json lists all.")
    say()
    for line in [
        *found["understood"],
        *found["notes"],
        *([f"Credit: {found['credit']}"] * bool(found["credit"])),
        f"Fingerprint: {found['fingerprint']}",
    ]:
        say(line)
    return 0, found
