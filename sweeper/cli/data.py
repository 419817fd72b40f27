"""`sweeper data` describes a data set as the trainer reads it."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any

from sweeper.cli.output import Outcome, say, table
from sweeper.config.overrides import Axis, Searched, parse
from sweeper.errors import Refusal, nearest
from sweeper.fewshot.config import KEYS
from sweeper.fewshot.data.describe import describe

MOST_CLASSES = 50


def data_command(arguments: Namespace) -> Outcome:
    """Print a data set's size, its largest classes, and how its file was understood."""
    name = arguments.data.removeprefix("data=")  # as a launch spells it
    description = describe({"data": name, **parse_data_settings(arguments.overrides)})
    _show_overview(description)
    say()
    _show_classes(description["classes"], description["splits"])
    say()
    for line in (*description["understood"], *description["notes"]):
        say(line)
    if description["credit"]:
        say(f"Credit: {description['credit']}")
    say(f"Fingerprint: {description['fingerprint']}")
    return 0, description


def parse_data_settings(overrides: Sequence[str], more_keys: tuple[str, ...] = ()) -> dict[str, Any]:
    """Return the settings in arguments such as `data.text=body`.

    Each must give one value, to a key of the data or to one that starts as one of `more_keys` does.
    """
    known = [key for key in KEYS if key.startswith(("data.", "episode.", *more_keys))]
    settings = {}
    for override in map(parse, overrides):
        is_learners_own = "learner" in more_keys and override.key.startswith("learner.")
        if override.key not in known and not is_learners_own:
            raise Refusal(f"Unknown key {override.key}. {nearest(override.key, known)}")
        if isinstance(override.value, Axis | Searched):
            raise Refusal(f"{override.key} takes one value here; quote a value that holds a comma.")
        settings[override.key] = override.value
    return settings


def _show_overview(description: Mapping[str, Any]) -> None:
    """Print the counts of examples and classes, the columns, the lengths of the texts, and the splits."""
    say(f"{description['data']}: {description['examples']:,} examples in {len(description['classes']):,} classes")
    if columns := description["columns"]:
        say(f'Columns: text from "{columns["text"]}", labels from "{columns["label"]}"')
    words = description["words"]
    say(f"Words a text: {words['least']} to {words['most']}, median {words['median']}")
    if splits := description["splits"]:
        say("Classes: " + ", ".join(f"{len(names):,} {split}" for split, names in splits.items()))


def _show_classes(sizes: Mapping[str, int], splits: Mapping[str, Sequence[str]]) -> None:
    """Print the largest classes, each with its split and its number of examples."""
    split_of = {name: split for split, names in splits.items() for name in names}
    largest = sorted(sizes, key=lambda name: -sizes[name])[:MOST_CLASSES]
    rows = [[name, split_of.get(name, "–"), f"{sizes[name]:,}"] for name in largest]
    table(["class", "split", "examples"], rows, numbers_from=2)
    if len(sizes) > MOST_CLASSES:
        say(f"… and {len(sizes) - MOST_CLASSES:,} more classes; --json lists all.")
