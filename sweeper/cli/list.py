"""`sweeper list` shows the names and keys that a launch accepts."""

import textwrap
from argparse import Namespace

from sweeper import catalog
from sweeper.cli.output import Outcome, say, table
from sweeper.config.spec import OWN_KEYS
from sweeper.fewshot import learners
from sweeper.fewshot.config import KEYS, METRICS

CATALOG_GROUPS = ("ablation", "search", "preset", "data", "model")


def list_command(arguments: Namespace) -> Outcome:
    """Print a table of names and descriptions for each group, and then the metrics and the keys."""
    groups = {group: _descriptions(group) for group in CATALOG_GROUPS}
    groups["learner"] = {name: learner.summary for name, learner in learners.built_in().items()}
    for group, descriptions in groups.items():
        table([f"{group}=", ""], descriptions.items())
        say()

    lists = {
        "model.metric": list(METRICS),
        "trainer keys": list(KEYS),
        "sweep keys": sorted(set(OWN_KEYS) - {"format"}),
    }
    for title, names in lists.items():
        say(textwrap.fill(f"{title}: {', '.join(names)}", width=100, subsequent_indent="  "))
    return 0, groups | lists


def _descriptions(group: str) -> dict[str, str]:
    """Return the description of each of the catalog's files in `group`, by name."""
    return {name: str(catalog.read_yaml(path).get("description", "")) for name, path in catalog.entries(group).items()}
